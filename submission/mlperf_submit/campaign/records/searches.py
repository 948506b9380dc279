"""The store's record of each rate search. One that went stale is kept, for going back to."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from mlperf_check import manifest
from mlperf_submit.campaign.planning.plan import Slot
from mlperf_submit.campaign.planning.rate_search import Ending, Trial
from mlperf_submit.campaign.records.store import Store
from mlperf_submit.config import Mode
from mlperf_submit.files import read_record, write_record

FORMAT = 1


class Search(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    mode: Mode
    rate: float | None = None  # once it has ended with one
    trials: list[Trial] = []
    ending: Ending | None = None
    minutes: float | None = None  # its budget, if the system file gave one
    offline: float  # the samples a second from which it started
    causes: dict[str, str]

    def rate_within(self, minutes: float | None) -> float | None:
        """A search that ran out of time goes on when it is given another budget."""
        return None if self.ending == "out of time" and minutes != self.minutes else self.rate

    @property
    def summary(self) -> str:
        kind = "trial(s)" if self.mode is Mode.FULL else "rehearsal trial(s), which prove no rate"
        told = f"{len(self.trials)} {kind}"
        if not self.rate:
            return f"no target_qps yet, after {told}"
        return f"target_qps {self.rate:g}, from {told}" + (
            " (out of time)" if self.ending == "out of time" else ""
        )


def stored(store: Store, slot: Slot) -> Iterator[Search]:
    for path in sorted(_folder(store, slot).glob("*.json")):
        if (search := read_record(path, Search)) and search.format == FORMAT:
            yield search


def save(store: Store, slot: Slot, search: Search) -> None:
    """Beside their folder is a copy of the one in use, for reports."""
    folder = _folder(store, slot)
    folder.mkdir(parents=True, exist_ok=True)
    write_record(folder / f"{manifest.fingerprint(search.causes)}.json", search)
    write_record(folder.with_suffix(".json"), search)


def _folder(store: Store, slot: Slot) -> Path:
    return store.root / "searches" / slot.benchmark.name / slot.scenario.name
