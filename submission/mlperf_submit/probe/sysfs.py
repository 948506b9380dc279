"""Reads the kernel's small files, any of which may be missing or closed to this user."""

from pathlib import Path

ROOT = Path("/")


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
