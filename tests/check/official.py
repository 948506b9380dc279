"""Runs MLCommons' checker from a checkout that MLPERF_SUBMIT_OFFICIAL names."""

import csv
import subprocess
import sys
from dataclasses import dataclass


@dataclass
class Outcome:
    passed: bool
    rows: list[dict] | None  # None if it crashed


def run_official(checkout, root, round_name):
    summary = root.with_name(f"{root.name}.csv")
    options = ["--input", root, "--version", round_name, "--csv", summary]
    done = subprocess.run(
        [sys.executable, "-m", "submission_checker.main", *options],
        cwd=checkout / "tools/submission",
        capture_output=True,
    )
    rows = list(csv.DictReader(summary.read_text().splitlines())) if summary.exists() else None
    return Outcome(done.returncode == 0, rows)
