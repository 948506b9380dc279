"""The outcome of an audit test."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    text: str  # the verdict file, in the words that the official checker looks for
    failures: tuple[str, ...]
