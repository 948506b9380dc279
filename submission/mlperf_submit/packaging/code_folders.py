"""Keeps each system's record of how it was made, in the code folder of a joined tree.

A result's README names its recipe folder, `<system>-<digest>`, whose README names its harness
folder, `harness-<digest>`. Folders of those names never clash. Earlier releases put the same things
under fixed names, so a join first moves those into a recipe folder.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mlperf_check import layout, manifest
from mlperf_check.layout import ResultDir, SubmitterDir

_DIGEST = r"-[0-9a-f]{8}"
_EARLIER_HARNESS = re.compile(rf"`\.\./(harness(?:{_DIGEST})?)/`")
_EARLIER_POINTER = "`{}/README.md` in the code folder"
POINTER = "Each result's README names the folder, beside this one, that says how to repeat it.\n"


def move_earlier_code(
    root: Path, submitter: SubmitterDir, results: Sequence[ResultDir]
) -> set[str]:
    """Move each earlier release's code into a recipe folder for its system, and give their names.

    The files keep their places relative to each other, so their commands still work there.
    """
    src = root / submitter.src
    ours = [
        path.name.removesuffix(layout.RUN_RECORDS) for path in src.glob(f"*{layout.RUN_RECORDS}")
    ]
    systems = sorted(system for system in ours if (src / f"{system}.yaml").is_file())
    moved: set[Path] = set()
    folders = set()
    for system in systems:
        own = [result for result in results if result.system == system]
        paths = set(_earlier_code(src, system, {result.benchmark for result in own}, ours))
        moved |= paths
        folder = _copy_to_recipe(src, system, paths)
        for result in own:
            if (readme := root / result.config / layout.README).is_file():
                before = _EARLIER_POINTER.format(result.benchmark)
                after = _EARLIER_POINTER.format(f"{folder}/{result.benchmark}")
                readme.write_bytes(readme.read_bytes().replace(before.encode(), after.encode()))
        folders.add(folder)
    for path in moved:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return folders


def _earlier_code(src: Path, system: str, benchmarks: set[str], ours: list[str]) -> Iterator[Path]:
    paths = [src / f"{system}.yaml", src / f"{system}.lock"]
    paths += (path for path in src.glob("*.y*ml") if path.stem not in ours)  # a round file
    for benchmark in benchmarks:
        readme = src / benchmark / layout.README
        paths += (src / name for name in _EARLIER_HARNESS.findall(_text(readme)))
        paths += (readme, src / benchmark / system)
        manifests = (src / benchmark).glob("*.yaml")
        paths += (path for path in manifests if path.stem.rpartition("-")[0] == system)
    return (path for path in paths if path.exists())


def _copy_to_recipe(src: Path, system: str, paths: Iterable[Path]) -> str:
    inside = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    files = {file.relative_to(src).as_posix(): file for file in inside}
    digest = manifest.fingerprint({name: manifest.sha256(file) for name, file in files.items()})
    folder = f"{system}-{digest[:8]}"
    for name, file in files.items():
        (src / folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, src / folder / name)
    return folder


def folders_in_use(root: Path, submitter: SubmitterDir, results: Sequence[ResultDir]) -> set[str]:
    """Find the recipe folders that these results name, and the harness folders that those name."""
    src = root / submitter.src
    names = [path.name for path in src.glob("*/")]
    recipes = set()
    for result in results:
        readme = _text(root / result.config / layout.README)
        own = (name for name in names if re.fullmatch(re.escape(result.system) + _DIGEST, name))
        recipes |= {name for name in own if name in readme}
    readmes = "\n".join(_text(src / name / layout.README) for name in recipes)
    return recipes | {n for n in names if re.fullmatch(f"harness{_DIGEST}", n) and n in readmes}


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
