"""Calls MLCommons' checker and writes what it says as JSON.

This runs in that checker's own environment, so it imports nothing of ours. It uses only the
`submission_checker` package, which has no network code and needs no token.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from submission_checker import SubmissionChecker, layout
from submission_checker.messages import catalog
from submission_checker.models.loader import load_result_summary


def catalogue() -> dict[str, Any]:
    return {
        name: {
            "title": rule.title,
            "section": rule.spec,
            "messages": [m.text for key, m in rule.messages.items() if not key.startswith("pass")],
            "fixes": [message.fix for message in rule.messages.values() if message.fix],
        }
        for name, rule in catalog().items()
        if not name.startswith("_")
    }


def figures(point: Path) -> dict[str, float | None]:
    summary, _ = load_result_summary(point / layout.RESULT_SUMMARY_JSON)
    names = ("system_tps", "tpot_p90_ms", "ttft_p90_ms")
    return {name: getattr(summary, name, None) for name in names}


def judge(root: Path, seed_sets: Path | None, drafters: Path | None) -> dict[str, Any]:
    report = SubmissionChecker(root, seed_sets, drafters).run()
    curves = layout.iter_curves(root / layout.RESULTS_DIR)
    points = [point for _, curve in curves for point in layout.iter_point_dirs(curve)]
    per_kw = {  # it works this out with its own defaults, and gives it only in a message
        found.path.parent: {"tps_per_kw": float(match[1])}
        for found in report.results
        if (match := re.match(r"system_tps_per_kw=([\d.]+)", found.message))
    }
    return {
        "findings": [found.model_dump(mode="json") for found in (*report.errors, *report.warnings)],
        "points": {str(point): figures(point) | per_kw.get(point, {}) for point in points},
    }


def main(request_file: str, answer_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    seed_sets, drafters = (Path(p) if p else None for p in request["data"])
    bundles = [judge(Path(root), seed_sets, drafters) for root in request["roots"]]
    Path(answer_file).write_text(json.dumps({"rules": catalogue(), "bundles": bundles}))


if __name__ == "__main__":
    main(*sys.argv[1:])
