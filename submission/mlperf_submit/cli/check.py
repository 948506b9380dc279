"""`mlperf-submit check`"""

import json
import sys
from pathlib import Path

import click

from mlperf_check import engine, render
from mlperf_check.rounds import load_round
from mlperf_submit.cli import options


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--round", "round_name", help="The round. By default, the one whose seeds were used.")
@click.option("--submitter", help="Check only this submitter.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@options.output_format
def check(
    path: Path, round_name: str | None, submitter: str | None, strict: bool, output_format: str
) -> None:
    """Check a submission tree, a submitter's folder or a tarball.

    \b
    Example:
      mlperf-submit check Acme-1xL40S-v6.1.tar.gz
    """
    report = engine.check(path, load_round(round_name) if round_name else None, submitter)
    as_json = output_format == "json"
    click.echo(json.dumps(render.as_json(report), indent=2) if as_json else render.as_text(report))
    sys.exit(1 if report.errors or (strict and report.findings) else 0)
