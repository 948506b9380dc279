"""LoadGen's system under test: turns its queries into requests, and answers into responses."""

import asyncio
import time
from array import array
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mlperf_submit.harness import loadgen
from mlperf_submit.harness.answers import BadAnswer, Broken
from mlperf_submit.harness.client import Client
from mlperf_submit.harness.job import LATENCIES, Job, Status

_TICK_SECONDS = 0.25


class SystemUnderTest:
    def __init__(self, job: Job, folder: Path) -> None:
        self._job = job
        self._folder = folder
        self._client = Client(job)
        self._status = Status()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._latencies = array("f")

    async def run(self) -> Status:
        """Returns when the test ends or first fails. After a failure LoadGen is still waiting."""
        count, status = self._client.sample_count, self._status
        test = self._loop.run_in_executor(
            None, loadgen.run_test, self._job, self._folder, count, self._issue
        )
        while not test.done() and not status.failure:
            await asyncio.wait([test], timeout=_TICK_SECONDS)
            is_waiting = status.issued > status.completed
            status.silence = time.monotonic() - self._client.last_heard if is_waiting else 0
            status.write(self._folder)
            with (self._folder / LATENCIES).open("ab") as file:
                self._latencies.tofile(file)
            del self._latencies[:]
        if test.done():
            test.result()
        return status

    def _issue(self, query: loadgen.Query) -> None:
        """LoadGen calls this on its own thread."""
        self._loop.call_soon_threadsafe(self._on_query, query)

    def _on_query(self, query: loadgen.Query) -> None:
        if self._status.issued == self._status.completed:
            self._client.last_heard = time.monotonic()  # silence while idle is no stall
        self._status.issued += len(query)
        # An Offline query can hold millions of samples, so a bounded set of senders shares it.
        senders = min(len(query), self._job.max_in_flight * len(self._job.urls))
        samples = iter(query)
        for _ in range(senders):
            task = self._loop.create_task(self._send(samples))
            self._tasks.add(task)
            task.add_done_callback(self._on_done)

    async def _send(self, samples: Iterator[Any]) -> None:
        streams = self._job.scenario != "Offline" and self._job.protocol == "tokens"
        for sample in samples:
            times = [time.monotonic()]
            on_first = partial(self._on_first, sample.id, times) if streams else None
            data, tokens = await self._client.complete(sample.index, on_first)
            loadgen.complete(sample.id, data, tokens * (self._job.protocol != "beams"))
            if streams:
                per_token = (time.monotonic() - times[1]) / max(1, tokens - 1)
                self._latencies.extend((times[1] - times[0], per_token))
            self._status.completed += 1
            self._status.tokens += tokens

    def _on_first(self, sample_id: int, times: list[float], token: int) -> None:
        loadgen.first_token(sample_id, token)
        times.append(time.monotonic())

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if error := task.exception():
            cause = str(error) if isinstance(error, BadAnswer) else f"{error!r} in the harness."
            self._fail(cause, is_breakdown=isinstance(error, Broken))

    def _fail(self, cause: str, *, is_breakdown: bool) -> None:
        if not self._status.failure:
            self._status.failure, self._status.is_breakdown = cause, is_breakdown
