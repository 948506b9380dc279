"""TEST06's verdict file."""

from mlperf_check import test06
from mlperf_check.logs.responses import read_responses
from mlperf_submit.audit.verdict import Case, Verdict


def verify(case: Case) -> Verdict:
    log = case.responses
    streamed = case.scenario != "Offline"
    failed = test06.failures(read_responses(log), streamed, case.end_tokens, case.id_bytes)
    outcomes: dict[str, object] = {check: check not in failed for check in test06.CHECKS}
    outcomes |= {} if streamed else {test06.FIRST_TOKEN: "Skipped"}
    lines = [f"{check} check pass: {outcome}" for check, outcome in outcomes.items()]
    lines.append(f"TEST06 verification {'failed' if failed else 'complete'}")
    return Verdict(
        {"verify_accuracy.txt": "\n".join(lines) + "\n"}, tuple(dict.fromkeys(failed.values()))
    )
