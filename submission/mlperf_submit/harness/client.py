"""Sends prompts to the servers. Nothing is retried: a retry would hide a failure in a latency."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp
import msgspec

from mlperf_submit.harness.answers import Answer, BadAnswer, Broken, error_message
from mlperf_submit.harness.job import Job

# vLLM closes an idle connection after 5 s. A request sent just then would be lost.
_KEEP_ALIVE_SECONDS = 2


class Client:
    def __init__(self, job: Job) -> None:
        self.last_heard = time.monotonic()
        self._max_tokens: int = job.request["max_tokens"]
        self._prompts = Path(job.prompts).read_bytes().splitlines()
        fields = job.request | {"return_token_ids": True, "stream": job.scenario != "Offline"}
        self._after_prompt = b"," + msgspec.json.encode(fields).removeprefix(b"{")
        self._open = dict.fromkeys(job.urls, 0)
        self._key = os.environ[job.api_key_env].strip() if job.api_key_env else None
        headers = {"Content-Type": "application/json"}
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

    async def complete(self, index: int, on_first: Callable[[int], None] | None) -> list[int]:
        """The ids that answer sample `index`. With `on_first`, they come as a stream."""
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
    ) -> list[int]:
        body = b'{"prompt":' + self._prompts[index] + self._after_prompt
        answer = Answer(self._max_tokens)
        post = self._session.post(f"{url}/v1/completions", data=body, allow_redirects=False)
        async with post as response:
            if response.status != 200:
                kind = Broken if response.status >= 500 else BadAnswer
                raise kind(f"HTTP {response.status}: {error_message(await response.read())}")
            if on_first is None:
                answer.add_body(await response.read())
            else:
                async for data in response.content.iter_any():
                    before = len(answer.ids)
                    answer.add_stream_bytes(data)
                    if len(answer.ids) > before:  # a proxy's keep-alive comments are not progress
                        self.last_heard = time.monotonic()
                        if not before:
                            on_first(answer.ids[0])
        self.last_heard = time.monotonic()
        return answer.finish()
