"""The curves that were planned for MLPerf Endpoints. A campaign that resumes keeps its own."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from mlperf_submit.files import format_of, read_record, write_record
from mlperf_submit.store.key import Key
from mlperf_submit.store.runs import Store

_FIX = "Restore it from a copy. Or delete it, and the curve is planned again from its probes."


class SizedPoint(Struct, frozen=True):
    concurrency: int
    passes: int
    seconds: float  # an estimate, with its accuracy run


class StoredCurve(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    mode: str
    choices: str  # what the system file fixed of it
    keys: dict[str, Key]  # of its probes, by the system file's scenarios
    highest: int
    points: dict[str, SizedPoint]  # by scenario
    summary: str
    notes: tuple[str, ...] = ()


def so_far_in(store: Store) -> Path:
    """The file with what a report needs of the finished points."""
    return store.root / "points.json"


def read_curves(store: Store, benchmark: str, mode: str) -> tuple[StoredCurve, ...]:
    """The latest first."""
    paths = sorted((store.root / "curves" / benchmark).glob("*.json"), reverse=True)
    found = (read_record(path, StoredCurve, _FIX) for path in paths if format_of(path, 1, _FIX))
    return tuple(curve for curve in found if curve and curve.mode == mode)


def save_curve(store: Store, benchmark: str, curve: StoredCurve) -> None:
    folder = store.scratch(f"curves/{benchmark}")
    numbers = (int(path.stem) for path in folder.glob("*.json") if path.stem.isdecimal())
    write_record(folder / f"{max(numbers, default=0) + 1:04}.json", curve)
