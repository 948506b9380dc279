"""Shows what is going on: a live line on a terminal, plain lines anywhere else."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from mlperf_submit.errors import Error

_HEARTBEAT_SECONDS = 15


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


@dataclass
class Step:
    """Work under way. Set `detail` as it goes, and `outcome` when it is done."""

    title: str
    detail: str = ""
    outcome: str = "done"
    started: float = field(default_factory=time.monotonic)

    def line(self, text: str) -> str:
        elapsed = duration(time.monotonic() - self.started)
        return f"{self.title} [{elapsed}]" + (f": {text}" if text else "")

    def __rich__(self) -> Text:
        return Text(self.line(self.detail), no_wrap=True, overflow="ellipsis")


class Progress:
    """Writes to standard error, so that standard output holds only results."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)

    def note(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def warn(self, problem: Error) -> None:
        self.note(f"warning: {problem}\nfix: {problem.fix}")

    @contextmanager
    def step(self, title: str) -> Iterator[Step]:
        step = Step(title)
        with self._live(step) if self._console.is_interactive else self._heartbeat(step):
            yield step
        self.note(step.line(step.outcome))

    @contextmanager
    def _live(self, step: Step) -> Iterator[None]:
        with Live(Spinner("dots", step), console=self._console, transient=True):
            yield

    @contextmanager
    def _heartbeat(self, step: Step) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            wait = 2  # a quick step gets only its closing line
            while not done.wait(wait):
                self.note("  " + step.line(step.detail[:160]))
                wait = _HEARTBEAT_SECONDS

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
