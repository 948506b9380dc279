"""Runs that another harness made, once they are in the store."""

import json
from collections.abc import Sequence
from pathlib import Path

from mlperf_submit.campaign.planning.plan import Slot, slots_of
from mlperf_submit.campaign.records.store import Attempt, Store
from mlperf_submit.config import System
from mlperf_submit.errors import NotReady
from mlperf_submit.runs import ACCURACY, ENDPOINTS_FILES, MODE, PERFORMANCE, SCORED_KINDS

VERDICTS = "verdicts"  # the folder of the scores and verdicts that came with a run
MEASUREMENTS = "measurements.json"


def scope(system: System) -> dict[str, str]:
    """An imported run stands while these do. What else made it is not known."""
    return {MODE: system.mode.value, "round": system.round.name}


def find(system: System, store: Store, slot: Slot) -> Attempt | None:
    imported = (a for a in store.attempts(slot) if a.is_imported and a.is_finished)
    return next((a for a in imported if scope(system).items() <= a.record.causes.items()), None)


def is_endpoints(folder: Path) -> bool:
    return (folder / ENDPOINTS_FILES).is_dir()


def needed(system: System, store: Store) -> list[Slot]:
    """A result in the format of mlcommons/endpoints brings its own audit."""

    def brings_its_audit(slot: Slot) -> bool:
        scored = find(system, store, slot.sibling(PERFORMANCE))
        return bool(scored and is_endpoints(scored.folder))

    scored_kinds = (PERFORMANCE, ACCURACY)
    return [s for s in slots_of(system) if s.kind in scored_kinds or not brings_its_audit(s)]


def need_scoring(system: System, store: Store, slots: Sequence[Slot]) -> bool:
    """Whether the data and the tokenizer are needed to judge what was imported."""
    found = (find(system, store, s) for s in slots if s.kind in SCORED_KINDS)
    return any(a and not verdicts(a.folder) and not is_endpoints(a.folder) for a in found)


def verdicts(folder: Path) -> dict[str, str]:
    files = (path for path in sorted((folder / VERDICTS).rglob("*")) if path.is_file())
    return {str(path.relative_to(folder / VERDICTS)): path.read_text("utf-8") for path in files}


def measurements(system: System, store: Store, slot: Slot) -> dict[str, str]:
    attempt = find(system, store, slot)
    if not attempt or not (path := attempt.folder / MEASUREMENTS).exists():
        return {}
    return dict(json.loads(path.read_bytes()))


def missing(slots: Sequence[Slot]) -> NotReady:
    return NotReady(
        f"These runs are not imported yet: {', '.join(slot.name for slot in slots)}.",
        "Give `import` the folders with their logs, or use an engine that runs them.",
    )
