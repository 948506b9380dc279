"""TEST06's verdict file."""

from collections.abc import Iterable
from pathlib import Path

from mlperf_check import test06
from mlperf_check.logs.responses import read_responses
from mlperf_submit.audit.verdict import Verdict


def verify(log: Path, scenario: str, end_tokens: Iterable[int]) -> Verdict:
    streamed = scenario != "Offline"
    failed = test06.failures(read_responses(log), streamed, end_tokens, token_bytes=4)
    outcomes: dict[str, object] = {check: check not in failed for check in test06.CHECKS}
    outcomes |= {} if streamed else {test06.FIRST_TOKEN: "Skipped"}
    lines = [f"{check} check pass: {outcome}" for check, outcome in outcomes.items()]
    lines.append(f"TEST06 verification {'failed' if failed else 'complete'}")
    return Verdict("\n".join(lines) + "\n", tuple(dict.fromkeys(failed.values())))
