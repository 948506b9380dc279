"""The main job, from a system to a checked tarball."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from mlperf_check import Finding, Report, check
from mlperf_submit.campaign import rehearsal
from mlperf_submit.campaign.gaps import as_one_error, find_gaps
from mlperf_submit.campaign.inputs import Inputs, load_inputs
from mlperf_submit.campaign.pins import pinned
from mlperf_submit.campaign.runner import Campaign, benchmark_runner
from mlperf_submit.campaign.store import Store, open_store
from mlperf_submit.campaign.survey import survey
from mlperf_submit.config import Mode, System
from mlperf_submit.engines import engine_kind
from mlperf_submit.harness import launch
from mlperf_submit.packaging.archive import write_archive
from mlperf_submit.packaging.contents import BenchmarkContents, Contents
from mlperf_submit.packaging.tree import assemble
from mlperf_submit.probe.description import describe
from mlperf_submit.progress import Progress
from mlperf_submit.workloads import WORKLOADS


@dataclass(frozen=True)
class Outcome:
    contents: Contents
    report: Report
    findings: list[Finding]  # those of the report that a rehearsal does not explain
    tarball: Path | None  # None if one of them is an error


def submit(system: System, workdir: Path, progress: Progress) -> Outcome:
    for name in (
        benchmark.name for benchmark in system.benchmarks if benchmark.name not in WORKLOADS
    ):
        fix = f"Use one of: {', '.join(WORKLOADS)}."
        raise system.document.error(("benchmarks", name), f"{name} cannot be run yet.", fix)
    with open_store(workdir) as store:
        if system.mode is Mode.SIMULATION:
            system = rehearsal.with_stand_ins(system, store.scratch("stand-ins"))

        with progress.step("Checking the data, the model and the system"):
            if not system.is_rehearsal:
                launch.require_seeds(system.round)
            hardware = survey(system)
            if system.engine.kind == "container":
                system = pinned(system, progress)
            benchmarks = [load_inputs(system, benchmark) for benchmark in system.benchmarks]
            gaps = list(find_gaps(system, describe(system, hardware, {}), benchmarks))
            if gaps and not system.is_rehearsal:
                raise as_one_error(gaps)

        engine = engine_kind(system.engine.kind).set_up(system, hardware.choice.devices, progress)
        if engine.is_stand_in and not system.is_rehearsal:
            message = "This is the stand-in server, whose answers cannot be submitted."
            raise system.document.error(("engine", "urls"), message, "Use vLLM, or --rehearse.")

        description = describe(system, hardware, engine.software)
        for contradiction in description.contradictions:
            progress.warn(contradiction)
        campaign = Campaign(system, engine, hardware, store, progress)
        reasons = rehearsal.reasons(system, benchmarks, gaps, engine.is_stand_in)
        contents = Contents(
            system=system,
            description=description.values,
            image=engine.image,
            benchmarks=tuple(_measure(campaign, inputs) for inputs in benchmarks),
            rehearsal_reasons=tuple(reasons) if system.is_rehearsal else (),
        )
        with progress.step("Packaging, then checking the unpacked tarball"):
            return _package(contents, store, workdir.absolute() / _tarball_name(system))


def _measure(campaign: Campaign, inputs: Inputs) -> BenchmarkContents:
    with benchmark_runner(campaign, inputs) as runner:
        results = tuple(map(runner.result, inputs.config.scenarios))
    return BenchmarkContents(
        config=inputs.config,
        data_checksum=inputs.data_checksum,
        data_is_official=inputs.data_is_official,
        sampling=inputs.request,
        calibration=inputs.calibration,
        is_quantized=inputs.is_quantized,
        results=results,
    )


def _package(contents: Contents, store: Store, tarball: Path) -> Outcome:
    """Only a tarball that passed gets its name."""
    system, tree, draft = contents.system, store.scratch("tree"), store.root / "unchecked.tar.gz"
    shutil.rmtree(tree)
    assemble(contents, tree)
    write_archive(tree, draft)
    report = check(draft, round=system.round)
    expected = rehearsal.EXPECTED_CODES if system.is_rehearsal else frozenset()
    findings = [finding for finding in report.findings if finding.code not in expected]
    if any(finding.severity == "error" for finding in findings):
        return Outcome(contents, report, findings, tarball=None)
    return Outcome(contents, report, findings, Path(shutil.move(draft, tarball)))


def _tarball_name(system: System) -> str:
    mark = f"-{system.mode.value}" if system.is_rehearsal else ""
    return f"{system.submitter}-{system.id}-{system.round.name}{mark}.tar.gz"
