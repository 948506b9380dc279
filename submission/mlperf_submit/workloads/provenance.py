"""Whether a data file, or a folder of them, is the one that MLCommons names."""

from pathlib import Path

from mlperf_submit.digests import checksum, folder_checksum
from mlperf_submit.workloads.base import DataFile

_SHARDS = "*.parquet"


def locate(given: Path, file: DataFile) -> Path:
    """A folder stands for the file of the official name in it, however deep."""
    if file.revision or not given.is_dir():
        return given
    names = (file.name, file.name.removesuffix(".gz"))
    return next((p for name in names for p in sorted(given.rglob(name))), given / file.name)


def shards(folder: Path) -> list[Path]:
    """In the order of the benchmark's samples: the train split, and then the test split."""
    found = [folder] if folder.is_file() else sorted(folder.rglob(_SHARDS))
    return sorted(found, key=lambda path: path.name.startswith("test"))


def checksum_of(path: Path, like: str = "sha256") -> str:
    return folder_checksum(shards(path)) if path.is_dir() else checksum(path, like)


def verify(path: Path, file: DataFile) -> tuple[str, bool | None]:
    """Its checksum, and whether it is the official one. None if there is nothing to compare."""
    for official in file.checksums:
        if checksum_of(path, like=official) == official:
            return official, True
    found = checksum_of(path, *file.checksums[:1])
    if file.revision:
        parts = shards(path)
        return found, bool(parts) and all(_is_from(file.revision, path, part) for part in parts)
    return found, False if file.checksums else None


def _is_from(revision: str, folder: Path, shard: Path) -> bool:
    """The hub's client notes each file's commit and SHA-256: beside a download, or in its cache."""
    digest = checksum(shard, "sha256").partition(":")[2]
    if revision in shard.absolute().parts:
        return shard.resolve().name == digest
    note = folder / ".cache/huggingface/download" / f"{shard.relative_to(folder)}.metadata"
    return note.is_file() and note.read_text().split()[:2] == [revision, digest]
