"""What a check gives back."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from mlperf_check.figures import Figure

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    official: bool  # whether MLCommons' checker would also stop on it
    path: PurePath
    line: int | None
    message: str
    fix: str


@dataclass(frozen=True)
class Verdict:
    path: PurePath
    valid: bool
    figures: tuple[Figure, ...]


@dataclass(frozen=True)
class Report:
    round: str
    results: tuple[Verdict, ...]
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]
