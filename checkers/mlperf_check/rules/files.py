"""Rules on which files and folders the tree holds."""

from collections.abc import Iterator

from mlperf_check import layout
from mlperf_check.rules.registry import Problem, result_rule, submitter_rule
from mlperf_check.tree import Result, Submitter

_MAX_FILE_BYTES = 50 * 2**20


@result_rule("TREE004", official=True)
def required_scenarios(result: Result) -> Iterator[Problem]:
    """A benchmark has every scenario that it needs (not in the open division)."""
    folder = result.dir.path.parent
    present = {name.capitalize() for name in result.tree.folders(folder)}
    if result.division != "open":
        for missing in result.benchmark.missing_scenarios(present):
            yield Problem(f"There is no {missing} result.", "Run that scenario too.", folder)


@result_rule("TREE005", official=True)
def readme(result: Result) -> Iterator[Problem]:
    """Each result has a README."""
    path = result.dir.path / layout.README
    if not result.tree.text(path).strip():
        yield Problem("The README is blank.", "Say how to reproduce the result.", path)


@result_rule("TREE006", official=False)
def summaries(result: Result) -> Iterator[Problem]:
    """Both runs have their summary log."""
    for folder in (result.dir.performance, result.dir.accuracy):
        if not (result.tree.root / folder / layout.SUMMARY_LOG).is_file():
            yield Problem("This file is missing.", "Add it.", folder / layout.SUMMARY_LOG)


@submitter_rule("TREE007", official=True)
def source_code(submitter: Submitter) -> Iterator[Problem]:
    """The submitter has a src folder."""
    if not (submitter.tree.root / submitter.dir.src).is_dir():
        yield Problem("This folder is missing.", "Put the harness in it.", submitter.dir.src)


@submitter_rule("TREE008", official=False, severity="warning")
def publishable(submitter: Submitter) -> Iterator[Problem]:
    """No link, hidden file, name with a space, or file over 50 MiB: results go on GitHub."""
    root = submitter.tree.root
    for path in sorted((root / submitter.dir.path).rglob("*")):
        if path.is_symlink():
            message = "This is a symbolic link."
        elif path.name.startswith(".") or " " in path.name or path.name == "__pycache__":
            message = "This name is not allowed in the published repository."
        elif path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
            message = "This file is over 50 MiB."
        else:
            continue
        yield Problem(message, "Remove or replace it.", path.relative_to(root))


@result_rule("TREE009", official=False)
def not_a_rehearsal(result: Result) -> Iterator[Problem]:
    """The tree is not marked as a rehearsal."""
    notice = result.dir.submitter.rehearsal_notice
    message, fix = "This is a rehearsal, which cannot be submitted.", "Make the full runs."
    if (result.tree.root / notice).exists():
        yield Problem(message, fix, notice)
    elif str(result.system.get("sw_notes")).startswith(layout.REHEARSAL_MARK):
        yield Problem(message, fix, result.dir.system_json)
