"""Applies the rules to a tree, a submitter's folder or a tarball, one result at a time."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlperf_check import layout
from mlperf_check.audits import SPEED_TESTS
from mlperf_check.endpoints import EndpointsRun
from mlperf_check.errors import BadInput
from mlperf_check.files import Files
from mlperf_check.findings import Finding, Report, Verdict
from mlperf_check.layout import SubmitterDir
from mlperf_check.power import PowerRun
from mlperf_check.rounds import Round, load_round
from mlperf_check.rules import RULES
from mlperf_check.rules import registry as books
from mlperf_check.rules.integrity import rule_for, stops_official
from mlperf_check.rules.registry import Check, Problem, Rule, RuleBook, Subject
from mlperf_check.subjects import (
    Packed,
    Place,
    Result,
    Root,
    Submitter,
    System,
    Trace,
    opened,
    recognise,
    results_of,
    submitters,
)
from mlperf_check.verdict import verdict
from mlperf_check.waivers import Waiver, read_waivers, with_waivers

_MAX_MESSAGE = 400  # a message can quote a value from the tree


@dataclass
class _RuleRunner:
    """Applies a book of rules to a subject, and keeps one finding for each cause."""

    select: tuple[str, ...]  # codes, or their beginnings
    ignore: tuple[str, ...]
    _found: dict[tuple[object, ...], Finding] = field(default_factory=dict)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._found.values())

    def passes(self, book: RuleBook[Subject], subject: Subject) -> bool:
        """Whether the subject has no error, among the rules that the user wants."""
        passed = True
        for gate in book.gates:
            if found := list(_findings(*gate, subject)):
                return self._record(found)
        for rule, check in book.others:
            passed &= self._record(_findings(rule, check, subject))
        return passed

    def _record(self, found: Iterable[tuple[str, Finding]]) -> bool:
        passed = True
        for origin, finding in found:
            codes = (origin, finding.code)
            if any(code.startswith(self.ignore) for code in codes):
                continue
            if self.select and not any(code.startswith(self.select) for code in codes):
                continue
            passed &= finding.severity != "error"
            # Many rules can come upon one damaged file. The gravest of them speaks for it.
            cause = finding.code, finding.path, finding.line, finding.message
            self._found[cause] = max(self._found.get(cause, finding), finding, key=_gravity)
        return passed


def _gravity(finding: Finding) -> tuple[bool, bool]:
    return finding.severity == "error", finding.official


def _findings(rule: Rule, check: Check[Subject], subject: Subject) -> Iterator[tuple[str, Finding]]:
    try:
        for problem in check(subject):
            yield rule.code, _finding(rule, problem)
    except BadInput as bad:
        official = rule.official and stops_official(bad)
        problem = Problem(bad.message, bad.path or ".", bad.line, bad.fix, rule.severity, official)
        yield rule.code, _finding(rule_for(bad), problem)


def _finding(rule: Rule, problem: Problem) -> Finding:
    message = problem.message
    return Finding(
        code=rule.code,
        severity=problem.severity or rule.severity,
        official=rule.official if problem.official is None else problem.official,
        path=str(problem.path),
        line=problem.line,
        message=message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...",
        fix=problem.fix or rule.fix,
        section=rule.section,
    )


def _known_codes(codes: Iterable[str]) -> tuple[str, ...]:
    """Read codes or their beginnings, in any case and with commas between them."""
    codes = [codes] if isinstance(codes, str) else codes
    wanted = tuple(part.upper() for code in codes for part in code.replace(",", " ").split())
    for code in wanted:
        if not any(known.startswith(code) for known in RULES):
            raise BadInput(f"No rule has the code {code}.", "See: mlperf-submit explain")
    return wanted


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
    runner = _RuleRunner(_known_codes(select), _known_codes(ignore))
    round_ = round if round is None or isinstance(round, Round) else load_round(round)
    with opened(Path(path)) as (root, only):
        files = Files(root)
        chosen = [one for one in submitters(files, only) if submitter in (None, one.name)]
        round_ = round_ or recognise(root, chosen)
        verdicts: list[Verdict] = []
        waivers: list[Waiver] = []
        for one in chosen:
            with suppress(BadInput):  # then its errors show without their waivers
                waivers += read_waivers(files, one)
            folder = SubmitterDir(one.division, one.name, split=round_.layout == "split")
            verdicts += _check_submitter(runner, Submitter(Files(root), folder, round_))
        if not verdicts or not (only or submitter):
            runner.passes(books.root_rule, Root(files, has_results=bool(verdicts)))
        if listing := _manifest(Path(path), manifest):
            runner.passes(books.packed_rule, Packed(files, Path(path), listing))
    return Report(round_.name, tuple(verdicts), with_waivers(runner.findings, waivers))


def verify_manifest(root: Path, given: Path, manifest: Path | None) -> tuple[Finding, ...]:
    """Hold the files at `root` to a manifest: the one named, or one beside the `given` tarball."""
    runner = _RuleRunner((), ())
    if listing := _manifest(given, manifest):
        runner.passes(books.packed_rule, Packed(Files(str(root)), given, listing))
    return runner.findings


def _manifest(path: Path, named: str | os.PathLike[str] | None) -> Path | None:
    if named is not None:
        return Path(named)
    return beside if path.is_file() and (beside := layout.manifest_of(path)).exists() else None


def _check_submitter(runner: _RuleRunner, submitter: Submitter) -> Iterator[Verdict]:
    for name in submitter.files.folders(submitter.dir.results):
        system = System(submitter, name)
        described = runner.passes(books.system_rule, system)
        for folder in results_of(submitter.files, submitter.dir, name):
            yield _check_place(runner, Place(system, folder), described)
    runner.passes(books.submitter_rule, submitter)


def _check_place(runner: _RuleRunner, place: Place, valid: bool) -> Verdict:
    valid &= runner.passes(books.place_rule, place)
    name = None
    scenario = place.scenario_of(place.dir.scenario)
    with suppress(BadInput):
        name = place.benchmark_name()
    if not (name and scenario):
        return Verdict(place.dir.path, valid=False)

    result = Result(place.system, place.dir, name, scenario)
    endpoints = EndpointsRun(result) if result.is_endpoints else None
    power = PowerRun(result) if result.files.folder(result.dir.power) else None
    valid &= runner.passes(books.result_rule, result)
    if endpoints:
        valid &= runner.passes(books.endpoints_rule, endpoints)
        valid &= runner.passes(books.endpoints_accuracy_rule, endpoints)
    else:
        audited = (run for test, run in result.audit_runs.items() if test in SPEED_TESTS)
        for run in (result.scored, *audited):
            valid &= runner.passes(books.run_rule, run)
        valid &= runner.passes(books.loadgen_rule, result)
    if power:
        valid &= runner.passes(books.power_rule, power)

    place.system.submitter.traces.append(_trace(result, endpoints))
    outcome = verdict(result, endpoints, power, valid)
    vars(result).clear()  # its runs point back at it, which would keep their logs in memory
    return outcome


def _trace(result: Result, endpoints: EndpointsRun | None) -> Trace:
    runs: dict[str, tuple[str, ...]] = {}
    quantized = False
    with suppress(BadInput):
        if endpoints and (total := endpoints.summary.get("latency", "total")):  # to the nanosecond
            runs[endpoints.summary.path] = (str(total), str(endpoints.summary.get("duration_ns")))
    with suppress(BadInput):
        for log in (result.scored.log, result.accuracy):
            if "power_begin" in log:  # the time, to the millisecond
                runs[str(log.path)] = tuple(str(log.get(key)) for key in _RUN_IDENTITY)
    with suppress(BadInput):
        types = str(result.measurements.get("weight_data_types") or "")
        quantized = bool(_QUANTIZED.search(types))
    may_speculate = result.scenario in result.benchmark.speculative_scenarios
    return Trace(result.dir, runs, quantized, may_speculate)
