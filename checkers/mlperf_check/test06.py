"""TEST06: the tokens that a performance run counts are the tokens that it returns."""

from collections.abc import Iterable

from mlperf_check.logs.responses import Response

FIRST_TOKEN, EOS, LENGTH = CHECKS = ("First token", "EOS", "Sample length")


def failures(
    responses: Iterable[Response],
    streamed: bool,
    end_tokens: Iterable[int],
    token_bytes: int | None,
) -> dict[str, str]:
    """Why each failed check failed. With no `token_bytes`, the first response shows the type.

    Unlike the official script, it fails an empty log and knows the model's end tokens.
    """
    failed: dict[str, str] = {}
    digits = 0
    ends = set()
    for response in responses:
        data, first, count = response.data, response.token_data, response.token_count
        if not digits:
            fitting = (size for size in (8, 2) if count and len(data) == count * size * 2)
            digits = 2 * (token_bytes or next(fitting, 4))
            ends = {token.to_bytes(8, "little").hex()[:digits] for token in end_tokens}
        sample = f"the response to sample {response.qsl_idx}"
        if streamed and not (first and len(first) % digits == 0 and data.startswith(first)):
            failed.setdefault(FIRST_TOKEN, f"{sample} does not begin with its first token")
        if data[-digits:].lower() in ends and data[-2 * digits : -digits].lower() in ends:
            failed.setdefault(EOS, f"{sample} ends in two end tokens")
        if count is None or len(data) != count * digits:
            failed.setdefault(LENGTH, f"{sample} has {len(data) // 2} bytes for {count} tokens")
    return failed if digits else dict.fromkeys(CHECKS[not streamed :], "no response was logged")
