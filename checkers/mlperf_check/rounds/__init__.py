"""Each round's figures. A round is one YAML file in this folder."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from mlperf_check.errors import BadInput

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Target:
    """An accuracy metric's bounds, as the rules give them: shares of a reference score."""

    reference: float
    min_factor: float
    max_factor: float | None = None

    @property
    def low(self) -> float:
        return self.reference * self.min_factor

    @property
    def high(self) -> float | None:
        return None if self.max_factor is None else self.reference * self.max_factor


@dataclass(frozen=True)
class TokenLimits:
    """Time to first token and time per output token, at the 99th percentile."""

    ttft_ms: int
    tpot_ms: int


@dataclass(frozen=True)
class Benchmark:
    loadgen_name: str
    aliases: tuple[str, ...]
    samples: int
    required_scenarios: tuple[tuple[str, ...], ...]  # the closed division needs one of each group
    token_limits: dict[str, TokenLimits]
    accuracy: dict[str, Target]
    audits: tuple[str, ...]

    @property
    def scenarios(self) -> tuple[str, ...]:
        return tuple(name for group in self.required_scenarios for name in group)

    def missing_scenarios(self, present: set[str]) -> list[str]:
        return [" or ".join(group) for group in self.required_scenarios if not present & {*group}]


@dataclass(frozen=True)
class Round:
    format: Literal[1]
    name: str
    loadgen_wheel: str
    min_duration_ms: int
    seeds: dict[str, int]
    benchmarks: dict[str, Benchmark]
    audit_settings: dict[str, dict[str, int]]

    def find_benchmark(self, name: str) -> Benchmark | None:
        known = self.benchmarks.items()
        return next((found for key, found in known if name in (key, *found.aliases)), None)


def round_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


@cache
def load_round(name: str) -> Round:
    """The built-in round `name`, with or without its leading v."""
    canonical = "v" + name.lower().removeprefix("v")
    if canonical not in round_names():
        raise BadInput(f"Round {name} is not built in.", f"Use one of: {', '.join(round_names())}.")
    return msgspec.yaml.decode((_FOLDER / f"{canonical}.yaml").read_bytes(), type=Round)
