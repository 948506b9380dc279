"""The `mlperf-submit` command. This is the one place where errors become exit codes."""

import gc
import os
import signal
import sys
from types import FrameType

import click

from mlperf_submit import __version__
from mlperf_submit.cli.audit import audit
from mlperf_submit.cli.build import build
from mlperf_submit.cli.check import check
from mlperf_submit.cli.describe import describe
from mlperf_submit.cli.doctor import doctor
from mlperf_submit.cli.explain import explain
from mlperf_submit.cli.import_ import import_
from mlperf_submit.cli.package import package
from mlperf_submit.cli.plan import plan
from mlperf_submit.cli.run import run
from mlperf_submit.cli.score import score
from mlperf_submit.cli.status import status
from mlperf_submit.cli.submit import submit
from mlperf_submit.errors import BadInput, Error, NotReady, RunFailed

_EXIT_CODES = {BadInput: 2, NotReady: 3, RunFailed: 4}
_TRACEBACK_VARIABLE = "MLPERF_SUBMIT_TRACEBACK"


class _Stopped(BaseException):
    """A signal, as an exception, so that every `with` block stops what it started."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@click.group(
    commands=[
        audit,
        build,
        check,
        describe,
        doctor,
        explain,
        import_,
        package,
        plan,
        run,
        score,
        status,
        submit,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def cli() -> None:
    """From one YAML file to a checked MLPerf Inference submission."""


def main() -> None:
    gc.freeze()  # the collector would walk the imported modules again and again, and at exit
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    try:
        cli(prog_name="mlperf-submit")
    except _Stopped as stopped:
        click.echo(f"\nStopped by {stopped.signal.name}.", err=True)
        sys.exit(128 + stopped.signal)
    except Exception as caught:
        if os.environ.get(_TRACEBACK_VARIABLE):
            raise
        error = _explained(caught)
        click.echo(f"error: {error}\nfix: {error.fix}", err=True)
        sys.exit(next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)))


def _stop(number: int, frame: FrameType | None) -> None:
    raise _Stopped(number)


def _explained(error: Exception) -> Error:
    if isinstance(error, Error):
        return error
    if isinstance(error, ModuleNotFoundError):
        fix = "In the mlperf-submit checkout, run: pip install '.[all]'"
        return NotReady(f"This command needs the module {error.name}.", fix)
    if isinstance(error, OSError):
        return NotReady(f"{error}.", "Check the path, its permissions and the free disk space.")
    fix = f"This is a bug. Run again with {_TRACEBACK_VARIABLE}=1 and report the output."
    return RunFailed(f"{type(error).__name__}: {error}", fix)
