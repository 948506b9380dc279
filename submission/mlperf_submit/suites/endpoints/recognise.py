"""Tells an MLPerf Endpoints bundle from an Inference tree. `check` asks this of every path."""

import re
from pathlib import Path

from mlperf_check.layout import DIVISIONS

_POINT_FILES = ("point.yaml", "system_desc.json")
_IN_A_TARBALL = re.compile(r"(.*/)?results/[^/]+/[^/]+/r\d+/(point\.yaml|system_desc\.json)")
_LEVELS_ABOVE = 3  # such as a checkout, its organisations and their submissions
_LEVELS_BELOW = 4  # results/SYSTEM/MODEL/POINT


def is_a_bundle(path: Path) -> bool:
    return _holds_a_point(path) if path.is_file() else bool(roots_at(path))


def roots_at(folder: Path) -> list[Path]:
    """The bundles in a folder, or the one of which it is a part. A root holds results/."""
    real = folder.resolve()
    is_inference = {real.name, real.parent.name} & set(DIVISIONS)
    if not real.is_dir() or is_inference or any((real / name).is_dir() for name in DIVISIONS):
        return []
    for inner in (real, *real.parents)[:_LEVELS_BELOW]:
        if inner.name == "results" and _is_a_root(inner.parent):
            return [inner.parent]
    for depth in range(_LEVELS_ABOVE + 1):
        found = (results.parent for results in real.glob(f"{'*/' * depth}results"))
        if roots := sorted(filter(_is_a_root, found)):
            return roots
    return []


def _is_a_root(folder: Path) -> bool:
    return any(any(folder.glob(f"results/*/*/r[0-9]*/{name}")) for name in _POINT_FILES)


def _holds_a_point(tarball: Path) -> bool:
    """Reads only as far as the first name that tells."""
    from mlperf_check.tarball import names  # tarfile is slow to import

    for name in names(tarball):
        if name.removeprefix("./").partition("/")[0] in DIVISIONS:
            return False
        if _IN_A_TARBALL.fullmatch(name):
            return True
    return False
