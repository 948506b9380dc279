"""Options and forms of output that several commands share."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mlperf_submit.errors import Error

if TYPE_CHECKING:
    from mlperf_submit.config import System

F = TypeVar("F", bound=Callable[..., Any])

system = click.argument("name", metavar="[SYSTEM]", default="demo")
workdir = click.option(
    "--workdir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the runs and the tarball go.  [default: work/SYSTEM]",
)
retry_failed = click.option(
    "--retry-failed",
    is_flag=True,
    help="Repeat a run that missed its accuracy or failed its audit.",
)


def output_format(*more: str) -> Callable[[F], F]:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", *more]),
        default="text",
        show_default=True,
        help="The form of the standard output.",
    )


def campaign(command: F) -> F:
    rehearse = click.option(
        "--rehearse", is_flag=True, help="Use the real engine, with a few samples."
    )
    simulate = click.option(
        "--simulate", is_flag=True, help="Rehearse with a stand-in server and data."
    )
    return rehearse(simulate(workdir(command)))


def load(name: str, folder: Path | None, **modes: bool) -> tuple["System", Path]:
    """The system that SYSTEM names, and its working folder."""
    from mlperf_submit.config import find_system_file, load_system

    path = find_system_file(name)
    return load_system(path, **modes), folder or default_workdir(path)


def default_workdir(system_file: Path) -> Path:
    return Path("work", system_file.stem)


def packing(command: F) -> F:
    for option in (
        click.option(
            "--reference-checkout",
            type=click.Path(path_type=Path),
            metavar="DIR",
            help="Your checkout of mlcommons/inference, whose checker then runs too.",
        ),
        click.option(
            "--allow-secret",
            multiple=True,
            metavar="PATTERN",
            help="Files in the tree, such as '*/README.md', that only seem to hold a secret.",
        ),
        click.option(
            "--infer", is_flag=True, help="Add the results that the rules allow to be inferred."
        ),
    ):
        command = option(command)
    return command


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def error_as_json(error: Error) -> dict[str, object]:
    path = error.path and str(error.path)
    return {"path": path, "line": error.line, "message": error.message, "fix": error.fix}
