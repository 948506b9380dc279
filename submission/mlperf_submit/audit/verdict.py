"""What an audit test is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from mlperf_check.rounds import Benchmark
from mlperf_check.rounds.types import Scenario

Score = Callable[[Path, Collection[int] | None], str]  # accuracy.txt of a log, or of some samples


@dataclass(frozen=True)
class Case:
    test: str
    folders: Mapping[str, Path]  # of the test's run and of those it is judged against, by kind
    responses: Path  # the accuracy log of the test's run
    name: str  # the benchmark's
    rules: Benchmark
    scenario: Scenario
    settings: Mapping[str, float]  # its audit.config
    end_tokens: Collection[int]
    score: Score
    id_bytes: int | None = 4


@dataclass(frozen=True)
class Verdict:
    files: Mapping[str, str]  # in the words that the official checker looks for
    failures: tuple[str, ...] = ()
    misses: tuple[str, ...] = ()  # failures by a figure, which means little in a rehearsal


@dataclass(frozen=True)
class Audit:
    verify: Callable[[Case], Verdict]
    against: tuple[str, ...] = ()  # kinds of run


def report(lines: Mapping[str, object], *, passed: bool, joint: str = ": ") -> str:
    figures = "".join(f"{name}{joint}{value}\n" for name, value in lines.items())
    return f"{figures}TEST {'PASS' if passed else 'FAIL'}\n"
