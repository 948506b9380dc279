"""Sends prompts to the servers. Nothing is retried: a retry would hide a failure in a latency."""

import io
import os
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import msgspec

from mlperf_submit import responses
from mlperf_submit.harness import beams
from mlperf_submit.harness.answers import Answer, BadAnswer, Broken, error_message
from mlperf_submit.harness.bodies import Prompts
from mlperf_submit.harness.forms import form_of
from mlperf_submit.harness.job import Job

# vLLM closes an idle connection after 5 s. A request sent just then would be lost.
_KEEP_ALIVE_SECONDS = 2


class Client:
    def __init__(self, job: Job) -> None:
        self.last_heard = time.monotonic()
        self._job, self._form = job, form_of(job)
        self._max_tokens: int = job.request["max_tokens"]
        self._prompts = Prompts(Path(job.prompts))
        self._open = dict.fromkeys(job.urls, 0)
        self._key = os.environ[job.api_key_env].strip() if job.api_key_env else None
        headers = {"Content-Type": self._form.content_type}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None),  # the run watches for a stall
            headers=headers,
        )

    @property
    def sample_count(self) -> int:
        return len(self._prompts)

    async def complete(
        self, index: int, on_first: Callable[[int], None] | None
    ) -> tuple[bytes, int]:
        """The response to sample `index`, and its tokens."""
        url = min(self._open, key=self._open.__getitem__)
        self._open[url] += 1
        try:
            return await self._request(url, index, on_first)
        except (BadAnswer, aiohttp.ClientError, OSError) as error:
            cause = (
                str(error) if isinstance(error, BadAnswer) else f"the connection failed: {error}"
            )
            cause = cause.replace(self._key, "***") if self._key else cause
            kind = type(error) if isinstance(error, BadAnswer) else Broken
            raise kind(f"Sample {index} failed at {url}: {cause.rstrip('.')}.") from None
        finally:
            self._open[url] -= 1

    async def _request(
        self, url: str, index: int, on_first: Callable[[int], None] | None
    ) -> tuple[bytes, int]:
        job, prompt = self._job, self._prompts[index]
        if job.protocol == "beams":
            lengths = range(job.request["min_tokens"], self._max_tokens + 1)
            step, ids = partial(self._step, url), msgspec.json.decode(prompt)
            best = await beams.search(step, ids, job.request["beams"], lengths, job.end_tokens)
            return responses.pack(best, 8), len(best)
        answer = Answer(self._max_tokens, as_text=job.protocol != "tokens")
        async with self._post(url, prompt) as response:
            if not self._form.is_streamed:
                answer.add_body(await response.read())
            async for data in response.content.iter_any():
                before = len(answer.ids)
                answer.add_stream_bytes(data)
                if len(answer.ids) > before:  # a proxy's keep-alive comments are not progress
                    self.last_heard = time.monotonic()
                    if on_first and not before:
                        on_first(answer.ids[0])
        count = answer.finish()
        if job.protocol != "tokens":
            return responses.text_response(job.protocol, answer.text), count
        ids = answer.ids[1:] if job.omits_first_token and on_first else answer.ids
        return responses.pack(ids, 4), len(ids)

    async def _step(self, url: str, texts: Sequence[Sequence[int]]) -> list[dict[int, float]]:
        async with self._post(url, msgspec.json.encode(texts)) as response:
            return beams.read_step(await response.read(), len(texts))

    @asynccontextmanager
    async def _post(self, url: str, prompt: bytes) -> AsyncIterator[aiohttp.ClientResponse]:
        body = io.BytesIO(self._form.before + prompt + self._form.after)
        async with self._session.post(
            url + self._form.path, data=body, allow_redirects=False
        ) as response:
            if response.status != 200:
                kind = Broken if response.status >= 500 else BadAnswer
                raise kind(f"HTTP {response.status}: {error_message(await response.read())}")
            yield response
        self.last_heard = time.monotonic()
