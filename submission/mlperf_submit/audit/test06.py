"""TEST06: the tokens that a performance run counts are the tokens that it returns."""

from collections.abc import Set as AbstractSet
from pathlib import Path

from mlperf_check.logs.accuracy import Response, read_responses
from mlperf_submit.audit.verdict import Verdict

_FIRST_TOKEN, _EOS, _LENGTH = "First token", "EOS", "Sample length"


def verify(log: Path, scenario: str, end_tokens: AbstractSet[int]) -> Verdict:
    """Unlike the official script, it fails an empty log and knows the model's end tokens."""
    checks = [_EOS, _LENGTH] if scenario == "Offline" else [_FIRST_TOKEN, _EOS, _LENGTH]
    failed: dict[str, str] = {}
    empty = True
    for response in read_responses(log):
        empty = False
        for check in checks:
            if check not in failed and (fault := _fault(check, response, end_tokens)):
                failed[check] = f"the response to sample {response.index} {fault}"
    if empty:
        failed = dict.fromkeys(checks, "no response was logged")

    lines = [
        f"{check} check pass: {check not in failed if check in checks else 'Skipped'}"
        for check in (_FIRST_TOKEN, _EOS, _LENGTH)
    ]
    lines.append(f"TEST06 verification {'failed' if failed else 'complete'}")
    return Verdict("\n".join(lines) + "\n", tuple(dict.fromkeys(failed.values())))


def _fault(check: str, response: Response, end_tokens: AbstractSet[int]) -> str | None:
    ids, first = response.token_ids(), response.first_token
    if check == _FIRST_TOKEN and not (
        first and len(first) % 4 == 0 and response.data.startswith(first)
    ):
        return "does not begin with the token that was reported first"
    if check == _EOS and len(ids) > 1 and set(ids[-2:]) <= end_tokens:
        return "ends in two end tokens"
    if check == _LENGTH and len(response.data) / 4 != response.token_count:
        return f"has {len(response.data)} bytes but was counted as {response.token_count} tokens"
    return None
