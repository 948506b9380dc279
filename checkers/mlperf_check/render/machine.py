"""A report for programs: JSON, SARIF 2.1.0 and GitHub's workflow annotations."""

import os
from typing import Any
from urllib.parse import quote

from mlperf_check.findings import Figure, Finding, Report
from mlperf_check.render.text import printable
from mlperf_check.rules import RULES

Json = dict[str, Any]


def as_json(report: Report) -> Json:
    return {
        "round": report.round,
        "results": [
            {
                "path": result.path,
                "valid": result.valid,
                "score": result.score and figure_as_json(result.score),
                "figures": [figure_as_json(figure) for figure in result.figures],
            }
            for result in report.results
        ],
        "findings": [vars(finding) for finding in report.findings],
    }


def figure_as_json(figure: Figure) -> Json:
    fields = ("name", "value", "unit", "limit", "margin", "met")
    return {name: getattr(figure, name) for name in fields}


def as_sarif(report: Report, base: str) -> Json:
    """`base` is the tree's path from the root of the repository."""
    codes = sorted({finding.code for finding in report.findings})
    rules = [
        {
            "id": code,
            "shortDescription": {"text": RULES[code].summary},
            "fullDescription": {"text": RULES[code].explanation},
            "help": {"text": f"{RULES[code].fix} ({RULES[code].section})"},
        }
        for code in codes
    ]
    results = [
        {
            "ruleId": finding.code,
            "ruleIndex": codes.index(finding.code),
            "level": finding.severity,
            "message": {"text": f"{finding.message} {finding.fix}"},
            "locations": [{"physicalLocation": _location(finding, base)}],
            "properties": {"official": finding.official},
        }
        for finding in report.findings
    ]
    run = {"tool": {"driver": {"name": "mlperf-submit", "rules": rules}}, "results": results}
    return {"version": "2.1.0", "runs": [run]}


def _path(finding: Finding, base: str) -> str:
    return os.path.normpath(f"{base}/{finding.path}")


def _location(finding: Finding, base: str) -> Json:
    location: Json = {"artifactLocation": {"uri": quote(os.fsencode(_path(finding, base)))}}
    return location | ({"region": {"startLine": finding.line}} if finding.line else {})


def as_annotations(report: Report, base: str) -> str:
    def escaped(text: str, also: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%{also}" else c for c in printable(text))

    return "\n".join(
        f"::{f.severity} file={escaped(_path(f, base), ':,')},"
        + (f"line={f.line}," if f.line else "")
        + f"title={f.code}::{escaped(f'{f.message} {f.fix}')}"
        for f in report.findings
    )
