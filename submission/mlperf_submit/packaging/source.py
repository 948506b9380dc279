"""The tree's src/ folder: the code that made the runs, in a form that runs again."""

import hashlib
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from mlperf_submit.resources import REQUIREMENTS, bundled, copy_source
from mlperf_submit.runs import Image


def copy_harness(src: Path, image: Image | None) -> str:
    """Returns the name of the copy, which is also the image's build context.

    A lock with older requirements gets a copy of its own, since systems can share one tree.
    """
    locked = image.lock.requirements if image else None
    is_usual = locked in (None, bundled(REQUIREMENTS).read_text())
    own = hashlib.sha256(str(locked).encode()).hexdigest()[:8]
    copy_source(target := src / ("harness" if is_usual else f"harness-{own}"), locked)
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(_installed().items()))
    (target / "requirements.txt").write_text(pins)
    return target.name


def _installed() -> dict[str, str]:
    """The version of everything that the harness depends on, and nothing else that is installed."""
    found: dict[str, str] = {}
    waiting = [("mlperf-submit", "all")]
    seen = set()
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
