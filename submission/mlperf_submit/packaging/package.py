"""From any trees to a checked tarball, with its checksum and its manifest."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from mlperf_check import Finding, Report, check, layout, manifest
from mlperf_check.engine import submitters
from mlperf_check.files import Files
from mlperf_check.recognise import recognise
from mlperf_check.rounds import Round
from mlperf_check.tarball import unpack
from mlperf_submit.errors import BadInput, RunFailed
from mlperf_submit.files import sync, write_atomically, write_record
from mlperf_submit.packaging import official
from mlperf_submit.packaging.archive import write_archive
from mlperf_submit.packaging.infer import infer_results
from mlperf_submit.packaging.secrets import find_secrets
from mlperf_submit.packaging.stage import Change, Stage

_ODD_ENCODING = "FILE004"


@dataclass(frozen=True)
class Options:
    round: Round | None = None  # recognised if None
    infer: bool = False
    allowed_secrets: Collection[str] = ()
    checkout: Path | None = None  # of mlcommons/inference
    planned: int | None = None  # how many results there must be, before any is inferred
    tolerated: Collection[str] = ()  # the codes that a rehearsal is bound to get
    scratch: Path | None = None


@dataclass(frozen=True)
class Package:
    report: Report
    findings: list[Finding]  # those of the report that are not tolerated
    changes: list[Change]
    tarball: Path | None = None  # None if one of them is an error
    second_opinion: official.SecondOpinion | None = None

    @property
    def is_ready(self) -> bool:
        other = self.second_opinion
        return bool(self.tarball) and (not other or other.accepts or bool(self.report.errors))


def package(trees: Sequence[Path], tarball: Path, options: Options) -> Package:
    """Only a tarball that passed, unpacked again, gets its name."""
    _require_usable(trees, tarball, options)
    with TemporaryDirectory(prefix="mlperf-package-", dir=options.scratch) as scratch:
        stage = Stage(Path(scratch, "tree"))
        draft = Path(scratch, "t")
        unpacked = Path(scratch, "u")
        round_, expected = _prepare(stage, trees, options)
        secrets = tuple(find_secrets(stage.root, options.allowed_secrets))
        write_archive(stage.root, draft)
        shutil.rmtree(stage.root)
        unpacked.mkdir()
        unpack(draft, unpacked)

        report = check(unpacked, round=round_)
        report = replace(report, findings=report.findings + secrets)
        findings = [finding for finding in report.findings if finding.code not in options.tolerated]
        result = Package(report, findings, stage.changes)
        if any(finding.severity == "error" for finding in findings):
            return result
        if len(report.results) != expected:
            message = (
                f"The tarball holds {len(report.results)} results, and {expected} are planned."
            )
            raise RunFailed(message, "This is a bug. Please report it.")
        _publish(draft, unpacked, tarball)
        log = tarball.with_name(f"{tarball.name}.official.log")
        log.unlink(missing_ok=True)
        other = official.ask(options.checkout, unpacked, report, log) if options.checkout else None
        return replace(result, tarball=tarball, second_opinion=other)


def _require_usable(trees: Sequence[Path], tarball: Path, options: Options) -> None:
    for tree in trees:
        if tarball.resolve().is_relative_to(tree.resolve()):
            message = f"This would change {tree}, which is being packaged."
            raise BadInput(message, "Write the tarball somewhere else.", tarball)
    if options.checkout:
        official.require_checker(options.checkout)


def _prepare(stage: Stage, trees: Sequence[Path], options: Options) -> tuple[Round, int]:
    """Also gives the number of results that the tarball must have."""
    stage.root.mkdir()
    for tree in trees:
        stage.add(tree)
    root = str(stage.root)
    round_ = options.round or recognise(root, submitters(Files(root), None))
    report = check(root, round=round_, select=[_ODD_ENCODING])
    for finding in report.findings:
        stage.re_encode(finding.path)
    inferred = list(infer_results(stage.root, round_)) if options.infer else []
    stage.changes += inferred
    return round_, (options.planned or len(report.results)) + len(inferred)


def _publish(draft: Path, unpacked: Path, tarball: Path) -> None:
    """At no moment does a tarball stand beside another one's manifest."""
    listing = manifest.describe(Files(str(unpacked)), manifest.sha256(draft))
    tarball.parent.mkdir(parents=True, exist_ok=True)
    near = tarball.with_name(f"{tarball.name}.new")
    try:
        shutil.move(draft, near)
        sync(near)
        for stale in (layout.manifest_of(tarball), layout.checksum_of(tarball)):
            stale.unlink(missing_ok=True)
        near.replace(tarball)
    finally:
        near.unlink(missing_ok=True)
    write_record(layout.manifest_of(tarball), listing)
    write_atomically(layout.checksum_of(tarball), f"{listing.sha256}  {tarball.name}\n".encode())
