"""qwen3-vl's hierarchical F1: the leading levels that a category shares with the truth."""

import json
from collections.abc import Sequence
from itertools import takewhile

from mlperf_submit.scoring.base import Answer, Needs, Scorer

_FIELDS = {"category", "brand", "is_secondhand"}
# What Pydantic, which the official scorer uses, takes for a boolean.
_BOOLEANS = {*"0 off f false n no 1 on t true y yes".split(), 0, 1}  # noqa: SIM905


def make_scorer(needs: Needs) -> Scorer:
    return Scorer(_report, counts_repeats=True)


def category_of(reply: str) -> str | None:
    """None unless the reply is a bare JSON object with exactly the three fields."""
    try:
        found = json.loads(reply)
    except (ValueError, RecursionError):
        return None
    if not isinstance(found, dict) or found.keys() != _FIELDS:
        return None
    flag = found["is_secondhand"]
    flag = flag.lower() if isinstance(flag, str) else flag
    is_valid = (
        isinstance(found["brand"], str) and not isinstance(flag, list | dict) and flag in _BOOLEANS
    )
    return found["category"] if is_valid and isinstance(found["category"], str) else None


def count_levels(reply: str, truth: str) -> tuple[int, int, int]:
    """Those shared, predicted and true. A reply that does not parse is wrong at the true depth."""
    true = _levels(truth)
    if (category := category_of(reply)) is None:
        return 0, len(true), len(true)
    pairs = zip(predicted := _levels(category), true, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), len(predicted), len(true)


def _levels(path: str) -> list[str]:
    return [level.strip() for level in path.split(" > ")]


def _report(answers: Sequence[Answer]) -> str:
    counts = (count_levels(answer.text, answer.reference.text) for answer in answers)
    shared, predicted, true = map(sum, zip(*counts, strict=True))
    precision, recall = shared / predicted, shared / true
    f1 = 2 * (precision * recall) / (precision + recall) if shared else 0.0
    return f"Results\n\n{json.dumps({'f1': f1})}\n"
