"""What a metric is given, and what it provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlperf_submit.runs import Reference


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    reference: Reference


@dataclass(frozen=True)
class Needs:
    """From this a metric finds what it depends on, or refuses to be made."""

    references: Sequence[Reference] = ()
    exact: bool = True  # otherwise it may make do, and say so in its shortfall
    checkout: Path | None = None  # of mlcommons/inference
    code_tests: Path | None = None  # LiveCodeBench's


@dataclass(frozen=True)
class Scorer:
    report: Callable[[Sequence[Answer]], str]  # the text of accuracy.txt
    shortfall: str | None = None  # how its scores differ from the official ones, if they do
    counts_repeats: bool = False  # otherwise a sample's first response is the one that counts
    keeps_special_tokens: bool = False


def results(values: Mapping[str, object]) -> str:
    return f"\nResults\n\n{dict(values)}\n"
