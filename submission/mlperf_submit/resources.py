"""Where the product's own files are: those it ships, and those it caches."""

import os
import re
import shutil
from pathlib import Path

import mlperf_check

PACKAGE = Path(__file__).resolve().parent
REQUIREMENTS = "requirements/run.lock"
PROJECT_TEMPLATE = "templates/project"
DEMO_DATA = "systems/data/demo_articles.json"

_NOT_SOURCE = re.compile(r"__pycache__|_bundled|\..*|.*~|.*\.orig")
# Not all of systems/: in a checkout, users keep files there that are not for publishing.
_LOOSE_FILES = ("Containerfile", "LICENSE", REQUIREMENTS, "systems/demo.yaml", DEMO_DATA)


def bundled(name: str) -> Path:
    """A shipped file or folder: inside the package in a wheel, at the top of a checkout."""
    in_wheel = PACKAGE / "_bundled"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent.parent) / name


def cache_dir() -> Path:
    """Holds what is slow to make and safe to delete."""
    if chosen := os.environ.get("MLPERF_SUBMIT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlperf-submit"


def source_files() -> dict[str, Path]:
    """What it takes to run this code or to build its image, by its paths in a checkout."""
    folders = {
        "checkers/mlperf_check": Path(mlperf_check.__file__).parent,
        "submission/mlperf_submit": PACKAGE,
        "templates": bundled("templates"),
    }
    found = {
        f"{place}/{inner}": folder / inner
        for place, folder in folders.items()
        for inner in (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        if not any(map(_NOT_SOURCE.fullmatch, inner.parts))
        and not f"{place}/{inner}".startswith(PROJECT_TEMPLATE)  # a tree may not have its names
    }
    return dict(sorted(found.items())) | {name: bundled(name) for name in _LOOSE_FILES}


def copy_source(target: Path, requirements: str | None = None) -> None:
    """`requirements` takes the place of the shipped ones. The umask leaves no trace."""
    for name, source in source_files().items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target / name)
    if requirements:
        (target / REQUIREMENTS).write_text(requirements, encoding="utf-8")
    for path in target.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
