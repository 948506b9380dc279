"""A report as text or as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from mlperf_check.findings import Finding, Report


def as_json(report: Report) -> dict[str, Any]:
    return {
        "round": report.round,
        "results": [
            {
                "path": str(result.path),
                "valid": result.valid,
                "figures": [
                    {"name": f.name, "value": f.value, "unit": f.unit, "met": f.met}
                    for f in result.figures
                ],
            }
            for result in report.results
        ],
        "findings": [asdict(finding) | {"path": str(finding.path)} for finding in report.findings],
    }


def results_table(report: Report) -> str:
    rows = [("Result", "Figure", "Measured", "Limit", "")]
    for result in report.results:
        name = "/".join(result.path.parts[-3:])
        rows.append((name, "Verdict", "valid" if result.valid else "not valid", "", ""))
        for figure in result.figures:
            met = "" if not figure.limit else "met" if figure.met else "MISSED"
            rows.append(("", figure.name, figure.show(figure.value), figure.limit, met))
    return _columns(rows)


def findings_list(findings: Iterable[Finding]) -> str:
    return "\n".join(
        f"{f.path}{f':{f.line}' if f.line else ''}\n"
        f"  {f.severity} {f.code}: {f.message}\n  fix: {f.fix}"
        for f in findings
    )


def as_text(report: Report) -> str:
    valid, errors = sum(result.valid for result in report.results), len(report.errors)
    total = (
        f"Round {report.round}: {valid} of {len(report.results)} results valid, "
        f"{errors} error(s), {len(report.findings) - errors} warning(s)."
    )
    table = results_table(report) if report.results else ""
    return "\n\n".join(filter(None, (table, findings_list(report.findings), total)))


def _columns(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
