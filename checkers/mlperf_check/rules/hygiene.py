"""Rules that keep a tree fit to publish. MLCommons' checker made them up to v5.1."""

import re
from collections.abc import Collection, Iterator

from mlperf_check import layout
from mlperf_check.files import Files, Folder
from mlperf_check.rules.registry import Problem, loadgen_rule, root_rule, submitter_rule
from mlperf_check.rules.structure import misnamed_divisions
from mlperf_check.subjects import Result, Root, Submitter

_LAYOUT = "Submission Rules 5.6.3"
_MAX_FILE_BYTES = 50 * 2**20
_TOLERATED = (layout.TRACE_LOG, "results.json", ".gitkeep")
_CLUTTER = ("__pycache__", "Thumbs.db", "desktop.ini")
# The folders in which the official checker stops on any file that it does not expect.
_EXACT_FOLDERS = re.compile(r".*/(TEST0[14]/performance/run_1|performance/(power|ranging))")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def unexpected(files: Files, folder: str, expected: Collection[str]) -> Iterator[Problem]:
    for name in files.names(folder):
        if name not in expected and name not in _TOLERATED and not is_clutter(name):
            yield Problem("This file does not belong here.", f"{folder}/{name}", fix="Remove it.")


@submitter_rule("TREE008", _LAYOUT, "Remove or rename it.", severity="warning")
def publishable(submitter: Submitter) -> Iterator[Problem]:
    """There is no link, hidden file, name with a space, empty folder or file over 50 MiB.

    Results are published in a Git repository. A link that leaves the tree is never followed.
    """
    explained = {submitter.dir.src, *submitter.files.found_lacking}
    for path, folder in submitter.files.walk(submitter.dir.path):
        if folder.error:
            message = f"This folder cannot be read: {folder.error}."
            yield Problem(message, path, fix="Check its permissions.", severity="error")
        elif not (folder.files or folder.folders or folder.links or path in explained):
            yield Problem("This folder is empty.", path)
        yield from _links(path, folder)
        for name in (*folder.folders, *folder.files):
            if is_clutter(name) and name != ".gitkeep":
                has_power = path.endswith("run_1") and layout.POWER_SAMPLES in folder.files
                trips = name in folder.files and bool(has_power or _EXACT_FOLDERS.fullmatch(path))
                yield Problem(
                    "This is a hidden or generated file.", f"{path}/{name}", official=trips
                )
            elif " " in name:
                yield Problem("This name has a space.", f"{path}/{name}")
            elif (size := folder.files.get(name, 0)) > _MAX_FILE_BYTES:
                yield Problem(f"It has {size >> 20} MiB; the limit is 50.", f"{path}/{name}")


def _links(path: str, folder: Folder) -> Iterator[Problem]:
    for name, inside in folder.links.items():
        message = (
            "This is a symbolic link." if inside else "This link is broken or leaves the tree."
        )
        yield Problem(message, f"{path}/{name}".lstrip("/"), fix="Put the real file in its place.")


@root_rule("TREE010", _LAYOUT, "Remove it.", severity="warning")
def tidy_root(root: Root) -> Iterator[Problem]:
    """Beside the divisions there are only Markdown and PDF files, and in them only submitters."""
    files = root.files
    for path in ("", *layout.DIVISIONS):
        if folder := files.folder(path):
            yield from _links(path, folder)
    if not root.has_results:
        return
    known = (*layout.DIVISIONS, ".git", *misnamed_divisions(files))
    strays = [name for name in files.folders("") if name not in known]
    strays += [name for name in files.names("") if not name.endswith((".md", ".pdf"))]
    strays += [f"{d}/{name}" for d in layout.DIVISIONS for name in files.names(d)]
    for path in strays:
        yield Problem("This is not part of a submission.", path)


@submitter_rule("TREE011", _LAYOUT, "Move it into the code folder.", severity="warning")
def standard_folders(submitter: Submitter) -> Iterator[Problem]:
    """A submitter's folder holds only the standard folders."""
    for name in submitter.files.folders(submitter.dir.path):
        path = f"{submitter.dir.path}/{name}"
        if path not in submitter.dir.standard_folders and not is_clutter(name):
            yield Problem(f"{submitter.round.name} has no folder of this name.", path)


@loadgen_rule("TREE012", _LAYOUT, "Remove it.", severity="warning")
def only_the_logs(result: Result) -> Iterator[Problem]:
    """The folders of the performance and accuracy runs hold their logs and nothing else."""
    if result.name.startswith("e2e-rag"):  # which has logs of its own
        return
    logs = (*layout.RUN_LOGS, layout.ACCURACY_LOG)
    yield from unexpected(result.files, result.dir.accuracy, (*logs, layout.ACCURACY_TXT))
    if not result.files.folder(result.dir.power):  # the power rules are stricter
        yield from unexpected(result.files, result.dir.performance, logs)
