"""Applies every rule to a tree, a submitter's folder or a tarball."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from mlperf_check import figures, layout
from mlperf_check.errors import BadInput
from mlperf_check.findings import Finding, Report, Verdict
from mlperf_check.layout import ResultDir
from mlperf_check.rounds import Round, load_round, round_names
from mlperf_check.rules import result_rule, submitter_rule
from mlperf_check.rules.registry import RuleBook, Subject
from mlperf_check.tarball import unpack
from mlperf_check.tree import Result, Submitter, Tree

NO_RESULTS = "TREE001"
UNREADABLE = "TREE002"
UNKNOWN_RESULT = "TREE003"


def check(path: Path, round_: Round | None = None, submitter: str | None = None) -> Report:
    if path.is_file():
        with TemporaryDirectory(prefix="mlperf-check-") as scratch:
            unpack(path, Path(scratch))
            return _check_tree(Tree(Path(scratch)), round_, submitter)
    if not path.is_dir():
        raise BadInput("There is no such file or folder.", "Name a tree or a tarball.", path)
    path = path.resolve()
    if path.parent.name in layout.DIVISIONS and (path / "results").is_dir():
        return _check_tree(Tree(path.parent.parent), round_, path.name, path.parent.name)
    return _check_tree(Tree(path), round_, submitter)


def _check_tree(
    tree: Tree, round_: Round | None, name: str | None, division: str | None = None
) -> Report:
    chosen = [
        submitter
        for submitter in tree.submitters()
        if name in (None, submitter.name) and division in (None, submitter.division)
    ]
    places = [place for submitter in chosen for place in tree.results(submitter)]
    round_ = round_ or _recognise(tree, places)
    if not places:
        return Report(round_.name, (), (_no_results(tree),))

    shared = {s: list(_apply(submitter_rule, Submitter(tree, s))) for s in chosen}
    findings = [finding for found in shared.values() for finding in found]
    verdicts = []
    for place in places:
        own, measured = _check_result(tree, place, round_)
        valid = all(finding.severity != "error" for finding in own + shared[place.submitter])
        verdicts.append(Verdict(place.path, valid, measured))
        findings += own
    # A file that several results or rules share is reported once.
    return Report(round_.name, tuple(verdicts), tuple(dict.fromkeys(findings)))


def _check_result(
    tree: Tree, place: ResultDir, round_: Round
) -> tuple[list[Finding], tuple[figures.Figure, ...]]:
    benchmark = round_.find_benchmark(place.benchmark)
    spellings = (
        {s: name for name in benchmark.scenarios for s in (name, name.lower())} if benchmark else {}
    )
    if not benchmark or place.scenario not in spellings:
        known = ", ".join(f"{k} ({', '.join(b.scenarios)})" for k, b in round_.benchmarks.items())
        message = f"{place.benchmark}/{place.scenario} cannot be judged. Known here: {known}."
        fix = "Correct the name, or check this result with MLCommons' checker."
        return [Finding(UNKNOWN_RESULT, "error", False, place.path, None, message, fix)], ()

    result = Result(tree, place, round_, benchmark, spellings[place.scenario])
    measured: list[figures.Figure] = []
    with suppress(BadInput):  # a rule reports the damaged file
        measured.append(figures.throughput(result.performance))
        measured += figures.latencies(result.performance, benchmark, result.scenario)
    with suppress(BadInput):
        measured += figures.accuracy(result.scores, benchmark, result.division)
    return list(_apply(result_rule, result)), tuple(measured)


def _apply(book: RuleBook[Subject], subject: Subject) -> Iterator[Finding]:
    for rule in book.rules:
        try:
            for p in rule.check(subject):
                yield Finding(
                    rule.code, rule.severity, rule.official, p.path, p.line, p.message, p.fix
                )
        except BadInput as bad:
            path = bad.path or PurePosixPath()
            yield Finding(UNREADABLE, "error", True, path, bad.line, bad.message, bad.fix)


def _recognise(tree: Tree, places: Iterable[ResultDir]) -> Round:
    """The round whose seeds the logs carry; the latest, if no log can be read."""
    rounds = {r.seeds["qsl_rng_seed"]: r for r in map(load_round, round_names())}
    seeds = []
    for place in places:
        with suppress(BadInput):
            seeds.append(int(tree.detail(place.performance).number("effective_qsl_rng_seed")))
            if seeds[-1] in rounds:
                return rounds[seeds[-1]]
    if seeds:
        raise BadInput(
            f"The logs' qsl_rng_seed, {seeds[0]}, belongs to no built-in round.",
            f"Name the round with --round. Built in: {', '.join(round_names())}.",
        )
    return load_round(round_names()[-1])


def _no_results(tree: Tree) -> Finding:
    found = [str(s.path) for s in tree.submitters()] or tree.folders(PurePosixPath())
    message = f"There are no results. Folders found: {', '.join(found[:20]) or 'none'}."
    fix = "Name the folder that holds closed/ or open/, and check the submitter's spelling."
    return Finding(NO_RESULTS, "error", False, PurePosixPath(), None, message, fix)
