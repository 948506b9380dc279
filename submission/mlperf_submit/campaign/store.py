"""The run store. Every attempt keeps its folder, and counts as finished once it has a run.json."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from mlperf_check import layout
from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.runs import Evidence, FinishedRun, Run

FORMAT = 1

_RECORD = "run.json"
_FILES = (layout.DETAIL_LOG, layout.SUMMARY_LOG, layout.ACCURACY_LOG, layout.USER_CONF)


class _Header(msgspec.Struct):
    format: int


class _Record(msgspec.Struct):
    fingerprint: str
    sizes: dict[str, int]
    evidence: Evidence


def fingerprint(*causes: object) -> str:
    return hashlib.sha256(msgspec.json.encode(causes, order="deterministic")).hexdigest()


@dataclass(frozen=True)
class Store:
    root: Path

    def scratch(self, name: str) -> Path:
        """A folder for what can be made again."""
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def find(self, run: Run, wanted: str) -> FinishedRun | None:
        for folder in self._attempts(run):
            try:
                record = msgspec.json.decode((folder / _RECORD).read_bytes(), type=_Record)
                if record.fingerprint == wanted and record.sizes == _sizes(folder):
                    return FinishedRun(run, folder, record.evidence)
            except (FileNotFoundError, msgspec.DecodeError):
                continue
        return None

    def new_attempt(self, run: Run) -> Path:
        latest = max((int(folder.name) for folder in self._attempts(run)), default=0)
        folder = self._folder(run) / str(latest + 1)
        folder.mkdir(parents=True)
        return folder

    def new_server_log(self) -> Path:
        folder = self.scratch("servers")
        latest = max((int(p.stem) for p in folder.glob("*.log") if p.stem.isdigit()), default=0)
        return folder / f"{latest + 1}.log"

    def commit(self, finished: FinishedRun, its_fingerprint: str) -> None:
        record = _Record(its_fingerprint, _sizes(finished.folder), finished.evidence)
        _write(finished.folder / _RECORD, record)

    def _folder(self, run: Run) -> Path:
        return self.root / "runs" / run.benchmark / run.scenario / run.kind

    def _attempts(self, run: Run) -> list[Path]:
        folders = [path for path in self._folder(run).glob("*") if path.name.isdigit()]
        return sorted(folders, key=lambda path: int(path.name), reverse=True)


@contextmanager
def open_store(workdir: Path) -> Iterator[Store]:
    root = workdir.absolute() / "store"
    header, fix = root / "store.json", "Choose another --workdir."
    root.mkdir(parents=True, exist_ok=True)
    if not header.exists() and any(
        not p.name.startswith(("lock", header.name)) for p in root.iterdir()
    ):
        raise BadInput("This folder holds other files, and is not a run store.", fix, root)
    try:
        lock = FileLock(root / "lock").acquire(timeout=0)
    except Timeout:
        raise NotReady(
            "Another campaign is using this store.", f"Wait for it. {fix}", root
        ) from None
    with lock:
        if not header.exists():
            _write(header, _Header(FORMAT))
        try:
            found = msgspec.json.decode(header.read_bytes(), type=_Header).format
        except msgspec.DecodeError as error:
            raise BadInput(f"This file is damaged: {error}.", fix, header) from None
        if found != FORMAT:
            message = f"This store has format {found}, and this version reads format {FORMAT}."
            raise BadInput(message, "Upgrade mlperf-submit.", header)
        yield Store(root)


def _sizes(folder: Path) -> dict[str, int]:
    """So that a run whose logs were lost or truncated in place is not taken as finished."""
    return {name: (folder / name).stat().st_size for name in _FILES}


def _write(path: Path, content: msgspec.Struct) -> None:
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
