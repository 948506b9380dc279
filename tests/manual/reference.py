"""The reference of the commands, in Markdown."""

import inspect
import re
import textwrap
from pathlib import Path

import click

from mlperf_submit.cli import cli

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/commands.md"

_OPENING = """\
# Commands

Each is `mlperf-submit COMMAND`, and in a checkout also `./nox -s COMMAND -- ARGUMENTS`. This page
has what `--help` shows, and `./nox -s references` writes it.

`SYSTEM` is a name in `systems/` or a path, and is `demo` where it can be left out. Progress goes to
standard error, and results to standard output. [A campaign](campaign.md) has the exit codes.
"""


def commands():
    context = click.Context(cli, info_name="mlperf-submit")
    found = {name: cli.get_command(context, name) for name in cli.list_commands(context)}
    return {name: command for name, command in found.items() if not command.hidden}


def help_of(command):
    """Its prose, and its example."""
    prose, *example = re.split(r"\x08\n *Examples?:\n", inspect.cleandoc(command.help))
    return prose.replace("\b\n", "").strip(), textwrap.dedent("".join(example)).strip()


def as_markdown():
    index = ["| Command | Does |", "|---|---|"]
    for name, command in commands().items():
        index.append(f"| [`{name}`](#{name}) | {_cell(command.get_short_help_str(200))} |")
    sections = (_section(name, command) for name, command in commands().items())
    return "\n".join([_OPENING, *index, "", *sections])


def _section(name, command):
    context, (prose, example) = click.Context(command), help_of(command)
    usage = " ".join([name, *command.collect_usage_pieces(context)])
    rows = [
        f"| `{_cell(record[0])}` | {_cell(record[1])} |\n"
        for option in command.params
        if isinstance(option, click.Option) and (record := option.get_help_record(context))
    ]
    table = "".join(["\n| Option | Effect |\n|---|---|\n", *rows]) if rows else ""
    return f"## {name}\n\n`{usage}`\n\n{_literal(prose)}\n\n```sh\n{example}\n```\n{table}"


def _cell(text):
    return " ".join(_literal(text).split()).replace("|", "\\|")


def _literal(text):
    return text.replace("*", "\\*").replace("<", "&lt;")
