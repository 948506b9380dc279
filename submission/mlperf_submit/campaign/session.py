"""Opens a system's campaign for one command, and keeps a summary of it for the report."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from mlperf_check.files import read_text
from mlperf_submit.audit import AUDITS, judged_against
from mlperf_submit.campaign import checks, machines
from mlperf_submit.campaign.execute import Executor
from mlperf_submit.campaign.plan import Plan
from mlperf_submit.campaign.resolve import resolve
from mlperf_submit.campaign.runner import Runner, Servers
from mlperf_submit.campaign.runs import choose
from mlperf_submit.checklist import Checklist, parts_of
from mlperf_submit.config import Mode, System
from mlperf_submit.errors import BadInput, Error
from mlperf_submit.packaging.tree import write_judged
from mlperf_submit.progress import Progress
from mlperf_submit.store.records import Judgement
from mlperf_submit.store.runs import open_store, read_store
from mlperf_submit.store.status import Summary, posting_status

_FLAGS = {Mode.REHEARSAL: ["--rehearse"], Mode.SIMULATION: ["--simulate"]}
_MAX_ROUND_MIB = 10


@contextmanager
def open_campaign(
    system: System, workdir: Path, progress: Progress, *, this_machine: bool = False
) -> Iterator[Executor]:
    """Lock a system's store, and resolve its campaign."""
    with open_store(workdir) as store, posting_status(store.root, progress) as status:
        with progress.step(f"Checking the data, the model and the system of {system.id}"):
            snapshot, stand_ins = store.snapshot(), store.root / "stand-ins"
            campaign = resolve(system, snapshot, stand_ins, progress, this_machine=this_machine)
        runner = Runner(Plan(campaign, snapshot), store, Servers(), progress)
        yield Executor(runner, status, this_machine)


def preview(
    system: System, workdir: Path, progress: Progress, *, this_machine: bool = False
) -> tuple[Plan, Checklist]:
    """Plan a campaign, and find what stands in its way. The store is only read."""
    store = read_store(workdir)
    snapshot = store.snapshot()
    with TemporaryDirectory(prefix="mlperf-plan-") as stand_ins:
        campaign = resolve(system, snapshot, Path(stand_ins), progress, this_machine=this_machine)
    plan = Plan(campaign, snapshot)
    problems = checks.for_packaging(plan)
    if missing := plan.missing(plan.runs):
        problems += checks.for_running(plan, missing, store, None)
    return plan, problems


def make_audits(
    executor: Executor, only: tuple[str | None, ...], folder: Path, *, retry_failed: bool
) -> dict[Path, Judgement]:
    """Make some audit tests and the runs that they are judged against, and write their folders."""
    plan = executor.plan
    tests = choose(plan.campaign.system, [run for run in plan.runs if run.kind in AUDITS], *only)
    others = {r.name: r for test in tests for r in map(test.sibling, judged_against(test.kind))}
    executor.complete([*others.values(), *tests], retry_failed=retry_failed)
    written = {}
    for test in tests:
        attempt = executor.plan.finished(test)
        assert attempt and attempt.judgement
        target = folder.joinpath(*test.place)
        write_judged(attempt.folder, target, test.kind, attempt.judgement.files)
        written[target] = attempt.judgement
    executor.status.outcome = "the audit tests are made"
    return written


@contextmanager
def summarising(executor: Executor) -> Iterator[None]:
    """Save a summary now, in case the campaign is killed, and again with how the block ended."""
    store, before = executor.runner.store, None
    with suppress(BadInput):
        before = store.summary()
    store.save_summary(_summary(executor))
    problems: tuple[tuple[str, str], ...] = ()
    try:
        yield
    except BaseException as error:
        problems = tuple(map(_problem, parts_of(error)))
        raise
    finally:
        with suppress(Error, OSError):  # a full disk is for the run to report
            now = replace(
                _summary(executor), process=None, problems=problems, packed=executor.packed
            )
            if before and not now.packed and _still_stands(before, now, executor.plan):
                now = before
            store.save_summary(now)


def _summary(executor: Executor) -> Summary:
    plan = executor.plan
    system, description = plan.campaign.system, machines.description_of(plan)
    file = Path(system.document.path)
    return Summary(
        division=system.division,
        submitter=system.submitter,
        system=system.id,
        description=description.values,
        origins=description.origins,
        files={file.name: system.document.text},
        round=system.round.name,
        round_file=read_text(system.round_file, _MAX_ROUND_MIB) if system.round_file else None,
        mode=system.mode.value,
        official={benchmark.name: benchmark.official for benchmark in system.benchmarks},
        command=_command(file, system.mode, executor.runner.store.root.parent),
        runs=[plan.row(run) for run in plan.runs],
        process=executor.status.process,
    )


def _still_stands(before: Summary, now: Summary, plan: Plan) -> bool:
    """Whether an earlier tarball is still the last word, as it is after a mistyped `run`."""
    is_same = (before.mode, before.files, before.runs) == (now.mode, now.files, now.runs)
    has_tarball = bool(before.packed and before.packed.tarball)
    return has_tarball and is_same and not checks.for_packaging(plan).errors


def _problem(error: BaseException) -> tuple[str, str]:
    """A problem's first line and its fix. The rest can be a server's log, and pages are shared."""
    if isinstance(error, Error):
        text = str(error) if isinstance(error, BadInput) else error.message
        return text.partition("\n")[0], error.fix
    return str(error) if isinstance(error, OSError) else "It was interrupted.", ""


def _command(system_file: Path, mode: Mode, workdir: Path) -> str:
    is_named = system_file.parent.name == "systems"
    words = ["mlperf-submit", "submit", system_file.stem if is_named else str(system_file)]
    if (folder := os.path.relpath(workdir)) != f"work/{system_file.stem}":
        words += ["--workdir", str(workdir) if folder.startswith("..") else folder]
    return shlex.join([*words, *_FLAGS.get(mode, ())])
