"""Turns an accuracy log into the text of accuracy.txt. A metric is one module and one entry."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from mlperf_check.logs.responses import read_responses
from mlperf_submit.errors import RunFailed
from mlperf_submit.scoring import rouge


class Scorer(Protocol):
    @property
    def shortfall(self) -> str | None:
        """How its scores differ from the official scorer's, if they do."""

    def report(self, predictions: Sequence[str], references: Sequence[str]) -> str: ...


# Given exact=True, a scorer gives the official values or refuses to be made.
SCORERS: dict[str, Callable[[bool], Scorer]] = {"rouge": rouge.make_scorer}


def score_log(
    log: Path, references: Sequence[str], decode: Callable[[Sequence[int]], str], scorer: Scorer
) -> str:
    """As in the official scripts, a sample's first response is the one that counts."""
    predictions: dict[int, str] = {}
    for response in read_responses(log):
        if response.qsl_idx not in predictions:
            predictions[response.qsl_idx] = decode(response.token_ids())
    if predictions.keys() != set(range(len(references))):
        message = f"It answers {len(predictions)} samples, not the data's {len(references)}."
        raise RunFailed(message, "Delete that run's folder, and run again.", log)
    return scorer.report([predictions[i] for i in range(len(references))], references)
