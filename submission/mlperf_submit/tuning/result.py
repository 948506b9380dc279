"""What a study has come to. It is the output of `tune`, and the snapshot in the store."""

import statistics
from typing import Any

import msgspec

from mlperf_submit.config import Mode
from mlperf_submit.tuning.study import Trial

# Whose turn it is, in the comparison: True for the winner's. A steady drift favours neither much.
TURNS = (False, True, True, False, True, False)


class Comparison(msgspec.Struct, frozen=True):
    """Trial 1 and the winner, measured afresh. None is a measurement that failed."""

    own: list[float | None]
    best: list[float | None]
    gain: float | None  # of the medians, as a share of trial 1's
    is_real: bool


class Change(msgspec.Struct, frozen=True):
    settings: dict[str, Any]
    diff: str
    stale: list[str]  # finished runs that would have to be made again
    affected: list[str]  # those, and the runs that are not made yet
    is_applied: bool


class Result(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    mode: Mode
    benchmark: str
    scenario: str
    study: str
    unit: str
    best: int | None
    trials: list[Trial]
    comparison: Comparison | None = None
    change: Change | None = None


def compare(scores: list[float | None], *, lowest_wins: bool) -> Comparison:
    """A gain is real if the winner's three all beat trial 1's, as noise does once in 20 times."""
    own, best = (
        [score for score, turn in zip(scores, TURNS, strict=True) if turn == whose]
        for whose in (False, True)
    )
    sign = -1 if lowest_wins else 1
    ours, theirs = ([sign * s for s in side if s is not None] for side in (own, best))
    is_real = None not in best and all(score < min(theirs) for score in ours)
    if not (ours and theirs):
        return Comparison(own, best, None, is_real)
    before = statistics.median(ours)
    after = statistics.median(theirs)
    return Comparison(own, best, round((after - before) / abs(before), 4), is_real)
