"""The run store. Every attempt keeps its folder, and counts as finished once it has a run.json."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from mlperf_check import manifest
from mlperf_submit.campaign.planning.plan import Slot
from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.files import read_record, sync, write_record
from mlperf_submit.processes import stop_leftovers
from mlperf_submit.runs import Evidence, FinishedRun

FORMAT = 1

_FINISHED = "run.json"
_FAILED = "failed.json"


class _Header(msgspec.Struct):
    format: int


class Record(msgspec.Struct, frozen=True, kw_only=True):
    causes: dict[str, str]
    fingerprint: str = ""
    sizes: dict[str, int] = {}  # so that logs which were lost or cut in place are noticed
    evidence: Evidence | None = None  # None for a run that was imported
    rate: float | None = None  # the samples a second that it reached
    failure: str | None = None


@dataclass(frozen=True)
class Attempt:
    folder: Path
    record: Record

    @property
    def is_finished(self) -> bool:
        return not self.record.failure and self.is_whole

    @property
    def is_whole(self) -> bool:
        found = ((self.folder / name, size) for name, size in self.record.sizes.items())
        return all(path.is_file() and path.stat().st_size == size for path, size in found)

    @property
    def is_imported(self) -> bool:
        return not self.record.failure and self.record.evidence is None

    def as_run(self) -> FinishedRun:
        return FinishedRun(self.folder, self.record.evidence, self.record.causes)


@dataclass(frozen=True)
class Store:
    root: Path
    shelf: str = "runs"

    def scratch(self, name: str) -> Path:
        """A folder for what can be made again."""
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def attempts(self, slot: Slot) -> Iterator[Attempt]:
        """The latest first. One that was killed has no record, and is passed over."""
        for folder in self._numbered(slot):
            for name in (_FAILED, _FINISHED):
                if record := read_record(folder / name, Record):
                    yield Attempt(folder, record)
                    break

    def new_attempt(self, slot: Slot) -> Path:
        latest = max((int(folder.name) for folder in self._numbered(slot)), default=0)
        folder = self._folder(slot) / str(latest + 1)
        folder.mkdir(parents=True)
        return folder

    def new_server_log(self) -> Path:
        folder = self.scratch("servers")
        latest = max((int(p.stem) for p in folder.glob("*.log") if p.stem.isdigit()), default=0)
        return folder / f"{latest + 1}.log"

    def commit(self, folder: Path, record: Record) -> Attempt:
        """The logs reach the disk before the record that vouches for them."""
        files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
        for path in files:
            sync(path)
        sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
        fingerprint = manifest.fingerprint(record.causes)
        record = msgspec.structs.replace(record, sizes=sizes, fingerprint=fingerprint)
        write_record(folder / _FINISHED, record)
        return Attempt(folder, record)

    def reject(self, folder: Path, record: Record, why: str) -> None:
        write_record(folder / _FAILED, msgspec.structs.replace(record, failure=why))

    def _folder(self, slot: Slot) -> Path:
        return self.root / self.shelf / slot.benchmark.name / slot.scenario.name / slot.kind

    def _numbered(self, slot: Slot) -> list[Path]:
        folders = [path for path in self._folder(slot).glob("*") if path.name.isdecimal()]
        return sorted(folders, key=lambda path: int(path.name), reverse=True)


def read_store(workdir: Path) -> Store:
    """To look at, even while a campaign runs. It need not exist."""
    root = workdir.absolute() / "store"
    fix = "Choose another --workdir."
    if (header := root / "store.json").exists():
        if not (found := read_record(header, _Header)):
            raise BadInput("This file is damaged.", f'Make it {{"format": {FORMAT}}}.', header)
        if found.format != FORMAT:
            message = f"This store has format {found.format}, and this version reads {FORMAT}."
            raise BadInput(message, "Upgrade mlperf-submit.", header)
    elif any(not path.name.startswith(("lock", header.name)) for path in root.glob("*")):
        raise BadInput("This folder holds other files, and is not a run store.", fix, root)
    return Store(root)


@contextmanager
def open_store(workdir: Path) -> Iterator[Store]:
    """Locked against a second campaign, and rid of whatever a dead one left running."""
    store = read_store(workdir)
    store.root.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(store.root / "lock").acquire(timeout=0)
    except Timeout:
        fix = "Wait for it, as `status` shows, or choose another --workdir."
        raise NotReady("Another campaign is using this store.", fix, store.root) from None
    with lock:
        if not (header := store.root / "store.json").exists():
            write_record(header, _Header(FORMAT))
        stop_leftovers([store.root / name for name in ("servers", "runs", "trials", "tuning")])
        yield store
