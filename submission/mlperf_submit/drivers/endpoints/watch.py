"""Follows the client's log, shows how far it is, and notices when its run is lost."""

import re
import time
from functools import partial
from pathlib import Path

from mlperf_submit.drivers.endpoints.spec import ClientRun, Pattern
from mlperf_submit.drivers.loadgen.job import Status
from mlperf_submit.drivers.loadgen.watch import StallClock
from mlperf_submit.engines.base import Service
from mlperf_submit.engines.counters import generated_tokens
from mlperf_submit.progress import Step, duration

# Its progress bar drops the total once repeated trajectories take the count past it.
_BAR = re.compile(r"\(Streaming: \w+\):.*?(\d+)(?:/(\d+)|it) \[([^]]*)\]")
_ERRORS = re.compile(r"errors=(\d+)")
_PHASE = re.compile(r"Starting phase: (.*) \(\w+\)|Phase .* complete: ")
_WARM_UP = "warmup"
_TOOL_SECONDS = 900  # for which an agent may rightly wait between two turns


class Watch:
    def __init__(self, run: ClientRun, service: Service, log: Path, step: Step) -> None:
        self._run, self._log, self._step = run, log, step
        sets = filter(None, (run.performance, *run.accuracy_sets))
        limits = (run.generation, *(dataset.generation for dataset in sets))
        longest = max(int(str(one.get("max_new_tokens", 0))) for one in limits)
        waits = _TOOL_SECONDS if run.load.pattern is Pattern.AGENTIC else 0
        patience = service.patience + waits
        self._stall = StallClock(patience, longest, partial(generated_tokens, service))
        self._bytes_read = 0
        self._began = self._heard_at = 0.0
        self.phase: str | None = None  # while requests are being sent
        self.completed = self.total = self.errors = 0

    @property
    def has_begun(self) -> bool:
        return bool(self._began)

    def observe(self, now: float | None = None) -> str | None:
        """Read what is new in the log, and say how the run has stalled. None if it has not."""
        now = time.monotonic() if now is None else now
        with self._log.open("rb") as file:
            file.seek(self._bytes_read)
            new = file.read()
        # A bar has no line end, so the last line is read again next time.
        self._bytes_read += max(new.rfind(b"\n"), new.rfind(b"\r")) + 1
        for line in re.split(r"[\r\n]", new.decode(errors="replace")):
            self._note(line, now)
        self._step.detail = self._line(now)
        self._step.outcome = f"{self.completed:,} samples"
        if not self.phase:
            return None
        waiting = self._run.load.concurrency or max(1, self.total - self.completed)
        if self._run.warm_up and self.phase == _WARM_UP:  # of whose answers the bar shows none
            waiting = self._run.warm_up.requests
        status = Status(
            issued=self.completed + waiting,
            completed=self.completed,
            in_flight=waiting,
            silence=now - self._heard_at,
        )
        return self._stall.cause(status)

    def _note(self, line: str, now: float) -> None:
        if bar := _BAR.search(line):
            if int(bar[1]) > self.completed:
                self.completed, self._heard_at = int(bar[1]), now
            if bar[2]:
                self.total = int(bar[2])
            if errors := _ERRORS.search(bar[3]):
                self.errors = int(errors[1])
        if phase := _PHASE.search(line):
            self.phase, self._heard_at = phase[1], now
            if not self.completed:
                self._began = now

    def _line(self, now: float) -> str:
        if not self.phase:
            return "the client is counting and scoring" if self._began else "the client is starting"
        if self.phase == _WARM_UP:
            return "warming up"
        if not 0 < self.completed <= self.total:
            return f"{self.phase}: {self.completed:,} samples"
        left = (self.total - self.completed) * (now - self._began) / self.completed
        counts = f"{self.completed:,} of {self.total:,} samples"
        return f"{self.phase}: {counts}, about {duration(left)} left"
