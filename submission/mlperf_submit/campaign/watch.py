"""Shows a run's counters, and ends a run that stalls. None of it is in the measured process."""

import time
from array import array
from pathlib import Path

from mlperf_check import Figure
from mlperf_check.rounds.types import TokenLimits
from mlperf_submit.campaign.telemetry import ClientLoad
from mlperf_submit.engines.metrics import generated_tokens
from mlperf_submit.errors import Breakdown
from mlperf_submit.harness.job import LATENCIES, Status
from mlperf_submit.harness.launch import RUN_AGAIN
from mlperf_submit.progress import Step, duration
from mlperf_submit.runs import Run, Service

_SORT_EVERY_SECONDS = 5


class Watch:
    def __init__(
        self,
        run: Run,
        folder: Path,
        limits: TokenLimits | None,
        service: Service,
        patience: float,
        step: Step,
    ) -> None:
        self._service, self._patience, self._step = service, patience, step
        self._generated: tuple[float, float] | None = None  # the servers' count, and since when
        self.status, self.client = Status(), ClientLoad(folder)
        self._run = run
        self._file = folder / LATENCIES
        self._limits = limits
        self._started = time.monotonic()
        self._seconds = array("f")  # each sample's time to first token, then its time per token
        self._margins = ""
        self._sorted_at = 0.0

    def observe(self, status: Status, pid: int) -> None:
        self.status = status
        self.client.read(status, pid)
        self._step.detail = self._line(status)
        self._step.outcome = f"{status.completed:,} samples, {status.tokens:,} tokens"
        if self._has_stalled(status):
            cause = (
                f"The server stalled: nothing came for {status.silence:.0f} s "
                f"(engine.stall_seconds) with {status.issued - status.completed} unanswered."
            )
            message = f"{self._run.name} failed. {cause}\n{self._service.diagnosis()}"
            raise Breakdown(message, RUN_AGAIN)

    def _has_stalled(self, status: Status) -> bool:
        """A long answer that is not streamed is silent for minutes, so the servers are asked."""
        if status.silence < self._patience / 2:
            self._generated = None
            return False
        count, now = generated_tokens(self._service) or 0, time.monotonic()
        if not self._generated or count > self._generated[0]:
            self._generated = count, now
        return status.silence > self._patience and now - self._generated[1] > self._patience / 2

    def _line(self, status: Status) -> str:
        elapsed, total = time.monotonic() - self._started, max(self._run.issues, status.issued)
        parts = [f"{status.completed:,} of {total:,} samples"]
        if status.completed:
            left = (total - status.completed) * elapsed / status.completed
            parts += [f"{status.tokens / elapsed:,.0f} tokens/s", self._latencies()]
            parts.append(f"about {duration(left)} left")
        return ", ".join(filter(None, parts))

    def _latencies(self) -> str:
        """Ours, and only a guide: LoadGen's own come when the run ends."""
        is_due = not self._margins or time.monotonic() - self._sorted_at > _SORT_EVERY_SECONDS
        if self._limits and is_due and self._read():
            limits = {"TTFT": self._limits.ttft_ms, "TPOT": self._limits.tpot_ms}
            figures = (
                Figure(name, _p99(self._seconds[column::2]) * 1000, below=limit)
                for column, (name, limit) in enumerate(limits.items())
            )
            self._margins = ", ".join(
                f"{f.name} p99 {f.value:,.0f} ms ({f.margin:+.0%} margin)" for f in figures
            )
            self._sorted_at = time.monotonic()
        return self._margins

    def _read(self) -> bool:
        if self._file.exists():
            with self._file.open("rb") as file:
                file.seek(len(self._seconds) * self._seconds.itemsize)
                new = file.read()
            self._seconds.frombytes(new[: len(new) - len(new) % (2 * self._seconds.itemsize)])
        return bool(self._seconds)


def _p99(values: "array[float]") -> float:
    return sorted(values)[int(len(values) * 0.99)]
