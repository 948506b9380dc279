"""Options and forms of output that several commands share."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click

from mlperf_submit.errors import Error

F = TypeVar("F", bound=Callable[..., Any])

system = click.argument("name", metavar="[SYSTEM]", default="demo")


def output_format(*more: str) -> Callable[[F], F]:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json", *more]),
        default="text",
        show_default=True,
        help="The form of the standard output.",
    )


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def error_as_json(error: Error) -> dict[str, object]:
    path = error.path and str(error.path)
    return {"path": path, "line": error.line, "message": error.message, "fix": error.fix}
