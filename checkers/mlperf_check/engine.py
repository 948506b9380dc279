"""Walks a tree, a submitter's folder or a tarball, one result at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlperf_check import layout
from mlperf_check.endpoints import EndpointsRun
from mlperf_check.errors import BadInput
from mlperf_check.files import Files
from mlperf_check.findings import Report, Verdict
from mlperf_check.judge import Judge, known_codes
from mlperf_check.layout import SubmitterDir
from mlperf_check.power import PowerRun
from mlperf_check.recognise import recognise
from mlperf_check.rounds import Round, load_round
from mlperf_check.rules import registry as books
from mlperf_check.rules.audit import SPEED_TESTS
from mlperf_check.subjects import Packed, Place, Result, Root, Submitter, System, Trace, results_of
from mlperf_check.verdict import verdict

_QUANTIZED = re.compile(r"(int|fp|float|nf|w)[2-8](?!\d)", re.IGNORECASE)
_RUN_IDENTITY = ("test_datetime", "power_begin", "power_end", "generated_query_duration")


def check(
    path: str | os.PathLike[str],
    *,
    round: str | os.PathLike[str] | Round | None = None,
    submitter: str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    manifest: str | os.PathLike[str] | None = None,
) -> Report:
    """Check a submission tree, a submitter's folder in one, or a tarball. Nothing is written to it.

    `round` is a built-in round's name or a round file's path, and is recognised when left out.
    `select` and `ignore` take rule codes or their beginnings, such as "PERF". `manifest` is one
    that `package` wrote, and by default the one beside a tarball.

    Whatever is wrong inside the tree is a finding. `BadInput` is raised only when there is no tree
    to read, or an argument is wrong.
    """
    judge = Judge(known_codes(select), known_codes(ignore))
    round_ = round if round is None or isinstance(round, Round) else load_round(round)
    with opened(Path(path)) as (root, only):
        files = Files(root)
        chosen = [one for one in submitters(files, only) if submitter in (None, one.name)]
        round_ = round_ or recognise(root, chosen)
        verdicts: list[Verdict] = []
        for one in chosen:
            folder = SubmitterDir(one.division, one.name, split=round_.layout == "split")
            verdicts += _check_submitter(judge, Submitter(Files(root), folder, round_))
        if not verdicts or not (only or submitter):
            judge.passes(books.root_rule, Root(files, has_results=bool(verdicts)))
        if listing := _manifest(Path(path), manifest):
            judge.passes(books.packed_rule, Packed(files, Path(path), listing))
    return Report(round_.name, tuple(verdicts), judge.findings)


def submitters(files: Files, only: str | None) -> list[SubmitterDir]:
    return [
        SubmitterDir(division, name)
        for division in layout.DIVISIONS
        for name in files.folders(division)
        if only in (None, division, f"{division}/{name}")
    ]


def _manifest(path: Path, named: str | os.PathLike[str] | None) -> Path | None:
    if named is not None:
        return Path(named)
    return beside if path.is_file() and (beside := layout.manifest_of(path)).exists() else None


@contextmanager
def opened(path: Path) -> Iterator[tuple[str, str | None]]:
    """The root of the tree, and the division or submitter's folder in it that was named, if any."""
    if path.is_file():
        from mlperf_check.tarball import unpacked  # tarfile is slow to import

        with unpacked(path) as root:
            yield str(root), None
    elif not path.is_dir():
        raise BadInput("There is no such file or folder.", "Name a tree or a tarball.", path)
    elif (real := path.resolve()).parent.name in layout.DIVISIONS and (real / "results").is_dir():
        yield str(real.parent.parent), f"{real.parent.name}/{real.name}"
    elif real.name in layout.DIVISIONS and not any((real / d).is_dir() for d in layout.DIVISIONS):
        yield str(real.parent), real.name
    else:
        _refuse_near_misses(path, real)
        yield str(real), None


def _refuse_near_misses(path: Path, real: Path) -> None:
    if any((real / division).is_dir() for division in layout.DIVISIONS):
        return
    if any((real / name).is_file() for name in ("store.json", "store/store.json")):
        found = " or ".join(str(tarball) for tarball in sorted(path.glob("*.tar.gz")))
        fix = f"Name its tarball: {found}" if found else "Name the tarball that `submit` writes."
        raise BadInput("This is a campaign's working folder, not a tree.", fix, path)
    for above in (real, *real.parents):
        if above.name == "results" and above.parent.parent.name in layout.DIVISIONS:
            message = "This is only a part of a submitter's folder."
            raise BadInput(message, f"Name the whole: {above.parent}", path)


def _check_submitter(judge: Judge, submitter: Submitter) -> Iterator[Verdict]:
    for name in submitter.files.folders(submitter.dir.results):
        system = System(submitter, name)
        described = judge.passes(books.system_rule, system)
        for folder in results_of(submitter.files, submitter.dir, name):
            yield _check_place(judge, Place(system, folder), described)
    judge.passes(books.submitter_rule, submitter)


def _check_place(judge: Judge, place: Place, valid: bool) -> Verdict:
    valid &= judge.passes(books.place_rule, place)
    name = None
    scenario = place.scenario_of(place.dir.scenario)
    with suppress(BadInput):
        name = place.benchmark_name()
    if not (name and scenario):
        return Verdict(place.dir.path, valid=False)

    result = Result(place.system, place.dir, name, scenario)
    endpoints = EndpointsRun(result) if result.is_endpoints else None
    power = PowerRun(result) if result.files.folder(result.dir.power) else None
    valid &= judge.passes(books.result_rule, result)
    if endpoints:
        valid &= judge.passes(books.endpoints_rule, endpoints)
    else:
        audited = (run for test, run in result.audit_runs.items() if test in SPEED_TESTS)
        for run in (result.scored, *audited):
            valid &= judge.passes(books.run_rule, run)
        valid &= judge.passes(books.loadgen_rule, result)
    if power:
        valid &= judge.passes(books.power_rule, power)

    place.system.submitter.traces.append(_trace(result))
    outcome = verdict(result, endpoints, power, valid)
    vars(result).clear()  # its runs point back at it, which would keep their logs in memory
    return outcome


def _trace(result: Result) -> Trace:
    runs, quantized = {}, False
    with suppress(BadInput):
        for log in (result.scored.log, result.accuracy):
            if "power_begin" in log:  # the time, to the millisecond
                runs[str(log.path)] = tuple(str(log.get(key)) for key in _RUN_IDENTITY)
    with suppress(BadInput):
        types = str(result.measurements.get("weight_data_types") or "")
        quantized = bool(_QUANTIZED.search(types))
    may_speculate = result.scenario in result.benchmark.speculative_scenarios
    return Trace(result.dir, runs, quantized, may_speculate)
