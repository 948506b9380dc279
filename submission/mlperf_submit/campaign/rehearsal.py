"""What sets a rehearsal apart: its stand-ins, and the reasons why it cannot be submitted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mlperf_submit.campaign.inputs import Inputs, workload_of
from mlperf_submit.config import BenchmarkConfig, EngineConfig, Mode, Model, System
from mlperf_submit.errors import BadInput
from mlperf_submit.runs import PERFORMANCE

# The errors that a rehearsal is bound to get. Any other means that a real campaign would fail too.
EXPECTED_CODES = frozenset(
    {
        "TREE009",  # it is marked as a rehearsal
        *("PERF001", "PERF003", "PERF005", "PERF006", "PERF010"),  # too few queries to judge by
        "AUD004",  # nor to log as many responses as the audit asks
        *("ACC001", "ACC004"),  # the targets hold only for the whole data set
        *("SYS001", "SYS004"),  # fields still to declare, which the reasons list
    }
)

_SIMULATED_QPS = 50.0  # a real system's Server rate could make a simulation take minutes


def with_stand_ins(system: System, folder: Path) -> System:
    """Swap the engine, the models and the data, and keep everything else that the file says."""

    def swap(benchmark: BenchmarkConfig) -> BenchmarkConfig:
        write = workload_of(system, benchmark).write_stand_in
        model, data = write(folder / benchmark.name, system.rehearsal_samples)
        scenarios = tuple(
            replace(
                s, target_qps=None if s.name == "Offline" and not s.target_qps else _SIMULATED_QPS
            )
            for s in benchmark.scenarios
        )
        return replace(
            benchmark, model=Model(str(model)), data=data, data_checksum=None, scenarios=scenarios
        )

    engine = system.engine if system.engine.kind == "simulated" else EngineConfig("simulated")
    return replace(system, engine=engine, benchmarks=tuple(map(swap, system.benchmarks)))


def reasons(
    system: System, benchmarks: Iterable[Inputs], gaps: Sequence[BadInput], stand_in: bool
) -> Iterator[str]:
    if stand_in:
        yield "No model ran. A stand-in server gave the answers, so no figure measures this system."
    if system.engine.kind == "imported":
        yield "Its runs were imported as a rehearsal's, so their length was not checked."
    for inputs in benchmarks:
        feed = inputs.feed(PERFORMANCE)
        name, minutes = inputs.config.name, system.round.min_duration_ms // 60_000
        yield (
            f"The {name} runs have {len(feed.samples):,} samples and no minimum duration. The "
            f"rules ask for {inputs.config.rules.samples:,} samples and {minutes} minutes, and "
            "their latency and accuracy limits are meant for such runs of the benchmark's model."
        )
        if not feed.is_official:
            kind = "stand-in data" if system.mode is Mode.SIMULATION else feed.name
            yield f"It used {kind}, not MLCommons' data set."
        if inputs.scorer.shortfall:
            yield inputs.scorer.shortfall
    yield from (gap.message for gap in gaps)
