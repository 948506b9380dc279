"""Shortens an accuracy log as the rules ask, byte for byte as MLCommons' tool does."""

import hashlib
import os
import shutil
from pathlib import Path

_KEPT_BYTES = 4096


def copy_truncated(log: Path, target: Path) -> str:
    """Copy the two ends of `log`, and return what to append to accuracy.txt."""
    with log.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        if file.tell() < _KEPT_BYTES:
            shutil.copyfile(log, target)
        else:
            file.seek(0)
            head = file.read(_KEPT_BYTES)
            file.seek(-_KEPT_BYTES, os.SEEK_END)
            target.write_bytes(head + b"\n\n...\n\n" + file.read())
    return f"\nhash={digest}\n"
