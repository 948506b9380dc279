"""A report for a terminal."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from mlperf_check.findings import Figure, Finding, Report
from mlperf_check.rules import RULES

_SHOWN = {"error": 10, "warning": 2}
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Names and values come from the tree, and must not steer the terminal or break a line."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def as_text(report: Report, *, verbose: bool = False) -> str:
    valid = sum(result.valid for result in report.results)
    errors = len(report.errors)
    total = (
        f"Round {report.round}: {valid} of {len(report.results)} results valid, "
        f"{errors} error(s), {len(report.findings) - errors} warning(s)."
    )
    table = (figures_table if verbose else _margins_table)(report) if report.results else ""
    return "\n\n".join(filter(None, (table, findings_list(report.findings, every=verbose), total)))


def _margin(figure: Figure) -> str:
    return "" if figure.margin is None else f"{figure.margin:+.2%}"


def _margins_table(report: Report) -> str:
    tables = []
    for system, results in groupby(report.results, lambda result: result.path.rsplit("/", 2)[0]):
        rows = [
            (
                "  " + result.path.removeprefix(f"{system}/"),
                "valid" if result.valid else "NOT VALID",
                result.score.show(result.score.value) if result.score else "",
                ", ".join(f"{f.name} {_margin(f) or f.show(f.value)}" for f in result.figures),
            )
            for result in results
        ]
        tables.append(f"{printable(system)}\n{columns(rows)}")
    return "\n".join(["Results, with the margin to each limit:", *tables])


def figures_table(report: Report) -> str:
    rows = [("Result", "Figure", "Measured", "Limit", "Margin")]
    for result in report.results:
        name = "/".join(result.path.split("/")[-3:])
        rows.append((name, "Verdict", "valid" if result.valid else "not valid", "", ""))
        for figure in filter(None, (result.score, *result.figures)):
            margin = _margin(figure) + ("" if figure.met else " MISSED")
            rows.append(("", figure.name, figure.show(figure.value), figure.limit, margin))
    return columns(rows)


def findings_list(findings: Iterable[Finding], *, every: bool = True) -> str:
    """By rule, with the errors last, where the eye ends up."""

    def group(finding: Finding) -> tuple[bool, str]:
        return finding.severity == "error", finding.code

    blocks = []
    for (_, code), found in groupby(sorted(findings, key=group), group):
        same = list(found)
        shown = same if every else same[: _SHOWN[same[0].severity]]
        rule = RULES[code]
        lines = [f"{same[0].severity} {code} ({rule.section}). Required: {rule.summary}"]
        for fix, sharing in groupby(shown, lambda finding: finding.fix):
            for f in sharing:
                lines += [f"  {f.path}{f':{f.line}' if f.line else ''}", f"    {f.message}"]
            lines.append(f"  fix: {fix}")
        if len(same) > len(shown):
            lines.append(f"  ... and {len(same) - len(shown)} more. --verbose shows them all.")
        blocks.append("\n".join(map(printable, lines)))
    return "\n\n".join(blocks)


def columns(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
