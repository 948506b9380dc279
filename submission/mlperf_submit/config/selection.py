"""The part of a system that --benchmark and --scenario select."""

from collections.abc import Callable
from dataclasses import replace

from mlperf_submit.config import BenchmarkConfig, ScenarioConfig, System
from mlperf_submit.errors import BadInput


def selected(system: System, benchmark: str | None, scenario: str | None) -> list[System]:
    """Give each set-up that has a selected scenario, with only those. None selects all."""
    if parts := _parts(system, lambda b, s: _matches(b, s, benchmark, scenario)):
        return parts
    names = ", ".join(f"{b.name} {s.name}" for b in system.benchmarks for s in b.scenarios)
    raise BadInput(f"{system.id} has no such scenario.", f"It has: {names}.")


def not_selected(system: System, benchmark: str | None, scenario: str | None) -> list[System]:
    return _parts(system, lambda b, s: not _matches(b, s, benchmark, scenario))


def _matches(
    config: BenchmarkConfig, own: ScenarioConfig, benchmark: str | None, scenario: str | None
) -> bool:
    return benchmark in (None, config.name) and (scenario or own.name).lower() == own.name.lower()


def _parts(
    system: System, is_wanted: Callable[[BenchmarkConfig, ScenarioConfig], bool]
) -> list[System]:
    parts = []
    for setup in system.setups.values():
        benchmarks = tuple(
            replace(benchmark, scenarios=scenarios)
            for benchmark in setup.benchmarks
            if (scenarios := tuple(s for s in benchmark.scenarios if is_wanted(benchmark, s)))
        )
        if benchmarks:
            parts.append(replace(setup, benchmarks=benchmarks))
    return parts
