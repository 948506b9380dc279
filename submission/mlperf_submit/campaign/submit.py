"""The main job, from systems to one checked tarball."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from mlperf_check import layout, manifest
from mlperf_submit.campaign import rehearsal
from mlperf_submit.campaign.contents import contents_of
from mlperf_submit.campaign.reporting import of_campaigns
from mlperf_submit.campaign.session import open_campaign, summarising
from mlperf_submit.checklist import Checklist
from mlperf_submit.config import System
from mlperf_submit.config.secrets import variables_of
from mlperf_submit.packaging.package import Options, Package, package, require_checker
from mlperf_submit.packaging.tree import Contents, assemble
from mlperf_submit.progress import Progress
from mlperf_submit.report.page import write_page
from mlperf_submit.store.status import Packed

_SHARED = ("round", "submitter", "mode")  # by the systems of one tarball


@dataclass(frozen=True)
class Submission:
    contents: list[Contents]  # one for each system
    package: Package
    page: Path  # the report


def submit(
    systems: Mapping[Path, System],
    folder: Path,
    options: Options,
    progress: Progress,
    *,
    retry_failed: bool = False,
    this_machine: bool = False,
) -> Submission:
    """Make what is missing, and write the tarball into `folder`. `systems` are by workdir."""
    first = _require_compatible(list(systems.values()))
    if options.checkout:
        require_checker(options.checkout)  # a simulation would pass over one that is not there
        systems = {w: replace(s, reference_checkout=options.checkout) for w, s in systems.items()}
    with ExitStack() as stack:
        executors = [
            stack.enter_context(open_campaign(system, workdir, progress, this_machine=this_machine))
            for workdir, system in systems.items()
        ]
        for executor in executors:
            stack.enter_context(summarising(executor))
        if len(executors) > 1:  # a fault in the last must not wait for the runs of the first
            sum((e.problems(e.plan.runs) for e in executors), Checklist()).require_none()
        for executor in executors:
            executor.complete(executor.plan.runs, retry_failed=retry_failed)

        with progress.step("Packaging, then checking the unpacked tarball"):
            contents = list(map(contents_of, executors))
            stores = [executor.runner.store for executor in executors]
            options = replace(
                options,
                round=first.round,
                checkout=_checkout(contents, progress),
                planned=sum(len(b.scenarios) for s in systems.values() for b in s.benchmarks),
                tolerated=rehearsal.EXPECTED_CODES if first.is_rehearsal else (),
                scratch=_emptied(stores[0].scratch("packaging")),
                secret_variables=[
                    v for s in systems.values() for e in s.engines for v in variables_of(e)
                ],
            )
            for own, store in zip(contents, stores, strict=True):
                assemble(own, _emptied(store.tree))
            tarball = folder.absolute() / _tarball_name(first, len(systems))
            done = package([store.tree for store in stores], tarball, options)
        for executor in executors:
            executor.packed = _packed(done, executor.runner.store.root.parent)
            outcome = done.tarball or "the tree has errors, and there is no tarball"
            executor.status.outcome = str(outcome)
    write_page(of_campaigns(list(systems)), page := layout.report_of(tarball))
    return Submission(contents, done, page)


def _checkout(contents: list[Contents], progress: Progress) -> Path | None:
    """The checkout with MLCommons' checker. One that stayed on the runs' machine is passed over."""
    for checkout in filter(None, (own.system.reference_checkout for own in contents)):
        if checkout.exists():
            return checkout
        progress.note(f"warning: MLCommons' checker does not run, since {checkout} is not there.")
    return None


def _packed(done: Package, workdir: Path) -> Packed:
    if not done.tarball:
        return Packed(tarball=None, findings=done.report.findings)
    objections: tuple[str, ...] = ()
    if done.second_opinion and not done.is_ready:
        objections = done.second_opinion.disagreements or ("It rejects it.",)
    place = os.path.relpath(done.tarball, workdir)
    return Packed(tarball=place, sha256=manifest.sha256(done.tarball), objections=objections)


def _require_compatible(systems: list[System]) -> System:
    first = systems[0]
    seen = set()
    for system in systems:
        if any(getattr(system, key) != getattr(first, key) for key in _SHARED):
            message = (
                f"Its round, submitter or kind of rehearsal differs from {first.document.path}."
            )
            raise system.document.error((), message, "Make them agree, or submit each alone.")
        if (place := (system.division, system.id)) in seen:
            raise system.document.error(("system", "id"), "Another file has this id.", "Change it.")
        seen.add(place)
    return first


def _emptied(folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    return folder


def _tarball_name(system: System, count: int) -> str:
    mark = f"-{system.mode.value}" if system.is_rehearsal else ""
    about = system.id if count == 1 else f"{count}-systems"
    submitter = re.sub(r"[^\w.+-]+", "_", system.submitter)  # so that no command must quote it
    return f"{submitter}-{about}-{system.round.name}{mark}.tar.gz"
