"""`mlperf-submit submit`"""

import json
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mlperf_check.render import machine, text
from mlperf_submit.cli import options

if TYPE_CHECKING:
    from mlperf_submit.campaign.submit import Outcome


@click.command()
@options.system
@click.option("--rehearse", is_flag=True, help="Use the real engine, with a few samples.")
@click.option("--simulate", is_flag=True, help="Rehearse with a stand-in server and data.")
@click.option(
    "--workdir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the runs and the tarball go.  [default: work/SYSTEM]",
)
@options.output_format()
def submit(
    name: str, rehearse: bool, simulate: bool, workdir: Path | None, output_format: str
) -> None:
    """Make the runs that SYSTEM needs, and write the checked tarball.

    SYSTEM is a name in systems/ or a path, and is demo when left out. Runs that are already
    finished are kept. The last line of output is the tarball's path.

    \b
    Example:
      mlperf-submit submit demo --simulate
    """
    # Imported late, so that `check` starts quickly and works without the `all` extra.
    from mlperf_submit.config import find_system_file, load_system

    path = find_system_file(name)
    system = load_system(path, rehearse=rehearse, simulate=simulate)

    from mlperf_submit.campaign import submit as campaign
    from mlperf_submit.progress import Progress

    outcome = campaign.submit(system, workdir or Path("work", path.stem), Progress())
    click.echo(_as_json(outcome) if output_format == "json" else _as_text(outcome))
    sys.exit(0 if outcome.tarball else 1)


def _as_json(outcome: "Outcome") -> str:
    ending = {
        "mode": outcome.contents.system.mode.value,
        "rehearsal_reasons": outcome.contents.rehearsal_reasons,
        "tarball": outcome.tarball and str(outcome.tarball),
    }
    return json.dumps(machine.as_json(outcome.report) | ending, indent=2)


def _as_text(outcome: "Outcome") -> str:
    contents = outcome.contents
    parts = [text.figures_table(outcome.report), text.findings_list(outcome.findings)]
    if audits := [
        f"{result.scenario} {test}"
        for benchmark in contents.benchmarks
        for result in benchmark.results
        for test in result.audits
    ]:
        parts.append(f"Audit tests passed: {', '.join(audits)}.")
    if reasons := contents.rehearsal_reasons:
        items = (textwrap.fill(r, 96, initial_indent="- ", subsequent_indent="  ") for r in reasons)
        parts.append("\n".join(["This is a rehearsal, and it cannot be submitted:", *items]))
    elif own := [b.config.name for b in contents.benchmarks if not b.data_is_official]:
        parts.append(
            f"warning: the data of {', '.join(own)} is not MLCommons' file. The READMEs say so."
        )
    parts.append(str(outcome.tarball or "The tree has errors, so no tarball was written."))
    return "\n" + "\n\n".join(filter(None, parts))
