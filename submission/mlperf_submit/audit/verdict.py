"""What an audit test is given, and what it gives back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    folders: Mapping[str, Path]  # of the test's run and of those it is judged against, by kind
    scenario: str
    end_tokens: Collection[int]


@dataclass(frozen=True)
class Verdict:
    files: Mapping[str, str]  # in the words that the official checker looks for
    failures: tuple[str, ...]


@dataclass(frozen=True)
class Audit:
    verify: Callable[[Case], Verdict]
    against: tuple[str, ...] = ()  # kinds of run
