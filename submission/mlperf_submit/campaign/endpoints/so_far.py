"""Keeps a curve's finished points in a bundle's terms, for `report`, which has no system file."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec

from mlperf_submit.campaign.endpoints import contents
from mlperf_submit.campaign.endpoints.plan import CurvePlan
from mlperf_submit.errors import BadInput
from mlperf_submit.files import format_of, write_atomically
from mlperf_submit.store.curves import so_far_in
from mlperf_submit.store.runs import Store
from mlperf_submit.store.status import REWRITE
from mlperf_submit.suites.endpoints.measured import Submission
from mlperf_submit.suites.endpoints.regions import Regions


class SoFar(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    submission: Submission
    regions: dict[str, Regions] = {}  # by model


def save(plan: CurvePlan, store: Store) -> None:
    """Paths are kept from the store's root, so that the store can be moved."""
    kept = SoFar(submission=contents.submission_of(plan))
    if plan.curve and (attempts := contents.attempts_of(plan)):
        submission = replace(kept.submission, curves=(contents.curve_of(plan, attempts),))
        kept = SoFar(submission=submission, regions={plan.config.model: plan.curve.regions})
    text = msgspec.json.encode(kept, enc_hook=lambda path: str(path.relative_to(store.root)))
    write_atomically(so_far_in(store), text, durable=False)


def read(store: Store) -> SoFar | None:
    def in_the_store(kind: type, written: Any) -> Path:
        return store.root / str(written)

    if not format_of(path := so_far_in(store), 1, REWRITE):
        return None
    try:
        return msgspec.json.decode(path.read_bytes(), type=SoFar, dec_hook=in_the_store)
    except msgspec.DecodeError as error:
        raise BadInput(f"This record is damaged: {error}.", REWRITE, path) from None
