"""The tree's src/ folder: the code that made the runs, in a form that runs again."""

import shutil
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import mlperf_check
from mlperf_submit.resources import PACKAGE, bundled

_NOT_CODE = shutil.ignore_patterns("__pycache__", ".*", "_bundled", "*~", "*.orig")
# Not all of systems/: in a checkout, users keep files there that are not for publishing.
_BUNDLED = ("templates/tree", "systems/data/demo_articles.json")


def copy_harness(target: Path) -> None:
    for package in (PACKAGE, Path(mlperf_check.__file__).parent):
        shutil.copytree(
            package, target / package.name, ignore=_NOT_CODE, copy_function=shutil.copyfile
        )
    for name in _BUNDLED:
        source, copy = bundled(name), target / PACKAGE.name / "_bundled" / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, copy, ignore=_NOT_CODE, copy_function=shutil.copyfile)
        else:
            shutil.copyfile(source, copy)
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(_installed().items()))
    (target / "requirements.txt").write_text(pins)


def _installed() -> dict[str, str]:
    """The version of everything that the harness depends on, and nothing else that is installed."""
    found: dict[str, str] = {}
    waiting, seen = [("mlperf-submit", "all")], set()
    while waiting:
        name, extra = waiting.pop()
        seen.add((name, extra))
        try:
            package = distribution(name)
        except PackageNotFoundError:  # as when it runs from another submission's src/
            continue
        found[name] = package.version
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                wanted = {(canonicalize_name(needed.name), e) for e in needed.extras or ("",)}
                waiting += wanted - seen
    found.pop("mlperf-submit", None)
    return found
