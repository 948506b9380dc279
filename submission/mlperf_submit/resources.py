"""Where the product's own files are: those it ships, and those it caches."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent


def bundled(name: str) -> Path:
    """A shipped file or folder: inside the package in a wheel, at the top of a checkout."""
    in_wheel = PACKAGE / "_bundled"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent.parent) / name


def cache_dir() -> Path:
    """Holds what is slow to make and safe to delete."""
    if chosen := os.environ.get("MLPERF_SUBMIT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlperf-submit"
