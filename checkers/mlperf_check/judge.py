"""Applies a book of rules to a subject, and keeps one finding for each cause."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mlperf_check.errors import BadInput
from mlperf_check.findings import Finding
from mlperf_check.rules import RULES
from mlperf_check.rules.reading import rule_for
from mlperf_check.rules.registry import Check, Problem, Rule, RuleBook, Subject

_MAX_MESSAGE = 400  # a message can quote a value from the tree


@dataclass
class Judge:
    select: tuple[str, ...]  # codes, or their beginnings
    ignore: tuple[str, ...]
    _found: dict[tuple[object, ...], Finding] = field(default_factory=dict)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._found.values())

    def passes(self, book: RuleBook[Subject], subject: Subject) -> bool:
        """Whether the subject has no error, among the rules that the user wants."""
        passed = True
        for gate in book.gates:
            if found := list(_findings(*gate, subject)):
                return self._record(found)
        for rule, check in book.others:
            passed &= self._record(_findings(rule, check, subject))
        return passed

    def _record(self, found: Iterable[tuple[str, Finding]]) -> bool:
        passed = True
        for origin, finding in found:
            codes = (origin, finding.code)
            if any(code.startswith(self.ignore) for code in codes):
                continue
            if self.select and not any(code.startswith(self.select) for code in codes):
                continue
            passed &= finding.severity != "error"
            # Many rules can come upon one damaged file. The gravest of them speaks for it.
            cause = finding.code, finding.path, finding.line, finding.message
            self._found[cause] = max(self._found.get(cause, finding), finding, key=_gravity)
        return passed


def _gravity(finding: Finding) -> tuple[bool, bool]:
    return finding.severity == "error", finding.official


def _findings(rule: Rule, check: Check[Subject], subject: Subject) -> Iterator[tuple[str, Finding]]:
    try:
        for problem in check(subject):
            yield rule.code, _finding(rule, problem)
    except BadInput as bad:
        problem = Problem(
            bad.message, bad.path or ".", bad.line, bad.fix, rule.severity, rule.official
        )
        yield rule.code, _finding(rule_for(bad), problem)


def _finding(rule: Rule, problem: Problem) -> Finding:
    message = problem.message
    return Finding(
        code=rule.code,
        severity=problem.severity or rule.severity,
        official=rule.official if problem.official is None else problem.official,
        path=str(problem.path),
        line=problem.line,
        message=message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...",
        fix=problem.fix or rule.fix,
        section=rule.section,
    )


def known_codes(codes: Iterable[str]) -> tuple[str, ...]:
    """Codes or their beginnings, in any case and with commas between them."""
    codes = [codes] if isinstance(codes, str) else codes
    wanted = tuple(part.upper() for code in codes for part in code.replace(",", " ").split())
    for code in wanted:
        if not any(known.startswith(code) for known in RULES):
            raise BadInput(f"No rule has the code {code}.", "See: mlperf-submit explain")
    return wanted
