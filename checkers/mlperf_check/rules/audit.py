"""Rules on the audit tests, which the open division does not need."""

from collections.abc import Iterator

from mlperf_check import layout
from mlperf_check.rules.registry import Problem, result_rule
from mlperf_check.tree import Result


@result_rule("AUD001", official=True)
def test06_passed(result: Result) -> Iterator[Problem]:
    """TEST06's verdict file records a pass of all three of its checks."""
    if result.division == "open" or "TEST06" not in result.benchmark.audits:
        return
    path = result.dir.audit("TEST06") / layout.AUDIT_VERDICT
    lines = {line.strip() for line in result.tree.text(path).splitlines()}
    passes = {"First token": ("True", "Skipped"), "EOS": ("True",), "Sample length": ("True",)}
    for check, outcomes in passes.items():
        if not any(f"{check} check pass: {outcome}" in lines for outcome in outcomes):
            message = f"TEST06's {check} check did not pass."
            yield Problem(message, "Mend the harness and run TEST06 again.", path)
