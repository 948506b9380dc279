"""Writes that a crash or a full disk cannot leave half done."""

import os
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """`durable` also waits for the disk, so that it outlasts a power cut."""
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.write_bytes(content)
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def write_record(path: Path, record: object, *, durable: bool = True) -> None:
    write_atomically(
        path, msgspec.json.format(msgspec.json.encode(record)) + b"\n", durable=durable
    )


def read_record(path: Path, shape: type[T]) -> T | None:
    """None if it is not there, or not whole."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
