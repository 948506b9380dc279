"""A rule is a function that yields problems. The decorators here give it its code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Generic, TypeVar

from mlperf_check.findings import Severity
from mlperf_check.tree import Result, Submitter

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Problem:
    message: str
    fix: str
    path: PurePath
    line: int | None = None


Check = Callable[[Subject], Iterator[Problem]]


@dataclass(frozen=True)
class Rule(Generic[Subject]):
    code: str
    severity: Severity
    official: bool
    check: Check[Subject]


@dataclass(frozen=True)
class RuleBook(Generic[Subject]):
    rules: list[Rule[Subject]] = field(default_factory=list)

    def __call__(
        self, code: str, *, official: bool, severity: Severity = "error"
    ) -> Callable[[Check[Subject]], Check[Subject]]:
        def register(check: Check[Subject]) -> Check[Subject]:
            self.rules.append(Rule(code, severity, official, check))
            return check

        return register


result_rule = RuleBook[Result]()
submitter_rule = RuleBook[Submitter]()
