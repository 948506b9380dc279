"""`mlperf-submit status`"""

from contextlib import suppress
from pathlib import Path

import click

from mlperf_submit.cli import in_cluster, options, runs, show
from mlperf_submit.errors import BadInput


@click.command(short_help="Show where a campaign stands.")
@options.system
@options.workdir
@options.output_format()
def status(name: str, workdir: Path | None, output_format: str) -> None:
    """Show where the campaign of SYSTEM stands, also while it runs in another shell.

    \b
    Example:
      watch mlperf-submit status demo
    """
    from mlperf_submit.campaign.records.board import read_board
    from mlperf_submit.config import find_system_file

    if not workdir:
        with suppress(BadInput):  # a file that is being edited does not hide the campaign
            in_cluster.ask(options.load(name, None)[0])
    board = read_board(workdir or options.default_workdir(find_system_file(name)))
    if output_format == "json":
        about = {"state": board.state, "now": board.now}
        show.print_json(about | runs.as_json(board.runs))
    else:
        click.echo(board.state.capitalize() + (f": {board.now}" if board.now else "."))
        if board.runs:
            click.echo(runs.as_text(board.runs))
