"""A field of the system description, with where its value comes from."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Origin = Literal["detected", "looked up", "declared"]

NONE = "N/A"  # how published descriptions say that there is no such part


@dataclass(frozen=True)
class Fact:
    value: str
    origin: Origin


def detected(values: Mapping[str, str]) -> dict[str, Fact]:
    return {name: Fact(value, "detected") for name, value in values.items() if value}


def tally(kinds: Iterable[str]) -> str:
    return ", ".join(f"{count}x {kind}" for kind, count in sorted(Counter(kinds).items()))
