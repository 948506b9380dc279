"""The rules' own explanations: one for `explain`, or all as docs/rules.md."""

from itertools import groupby

from mlperf_check.rules import RULES
from mlperf_check.rules.registry import Rule

_FAMILIES = {
    "ACC": "Accuracy",
    "AUD": "Audit tests",
    "END": "The endpoints format",
    "FILE": "Files that cannot be used",
    "NET": "The network division",
    "PACK": "Packaging",
    "PERF": "Performance runs",
    "POW": "Power",
    "SYS": "The system description and measurements",
    "TREE": "The tree",
    "USE": "Preparing and serving the model",
}
_INTRODUCTION = """\
# Rules

`mlperf-submit explain --format markdown` writes this page from the rules themselves.
[Checking](checking.md) says what the severities mean. A rule's entry gives its usual severity; each
finding has its own.
"""


def explanation(rule: Rule) -> str:
    official = "also stops on this" if rule.official else "does not stop on this"
    return (
        f"{rule.explanation}\n\n"
        f"- Severity: {rule.severity}. MLCommons' checker {official}.\n"
        f"- Source: {rule.section}\n"
        f"- Fix: {rule.fix}"
    )


def index() -> str:
    return "\n".join(
        f"{code:8} {RULES[code].severity:8} {RULES[code].summary}" for code in sorted(RULES)
    )


def as_markdown() -> str:
    parts = [_INTRODUCTION]
    for family, codes in groupby(sorted(RULES), lambda code: code.rstrip("0123456789")):
        parts.append(f"## {_FAMILIES[family]}\n")
        for code in codes:
            text = explanation(RULES[code]).replace("<", "&lt;")
            parts.append(f"### {code}\n\n{text}\n")
    return "\n".join(parts).rstrip()
