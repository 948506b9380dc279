"""The clients that the harness is compared with: `peer_clients.py NAME URL RATE SECONDS`.

Each sends streaming requests at Poisson times, as LoadGen does, and keeps each answer. This file
also runs in the environment of mlcommons/endpoints, and so imports nothing of ours.
"""

import asyncio
import json
import random
import sys
import time
from collections.abc import AsyncIterator

PROMPT = list(range(1000, 1256))
TOKENS = 128


async def _arrivals(rate: float, count: int) -> AsyncIterator[int]:
    chance, due = random.Random(0), time.monotonic()
    for number in range(count):
        due += chance.expovariate(rate)
        if (wait := due - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        yield number


async def _aiohttp(url: str, rate: float, count: int) -> None:
    import aiohttp

    async def ask() -> None:
        ids = []
        body = {"prompt": PROMPT, "max_tokens": TOKENS, "stream": True, "return_token_ids": True}
        async with session.post(f"{url}/v1/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    ids += json.loads(line[6:])["choices"][0]["token_ids"]
        assert len(ids) == TOKENS

    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as group:
        async for _ in _arrivals(rate, count):
            group.create_task(ask())


async def _endpoints(url: str, rate: float, count: int) -> None:
    from inference_endpoint.core.types import APIType, Query, QueryResult
    from inference_endpoint.endpoint_client.config import HTTPClientConfig
    from inference_endpoint.endpoint_client.http_client import HTTPEndpointClient

    async def receive() -> None:
        for _ in range(count):
            while not isinstance(result := await client.recv(), QueryResult):
                pass
            assert not result.error, result.error

    config = HTTPClientConfig(
        endpoint_urls=[f"{url}/v1/completions"], api_type=APIType.OPENAI_COMPLETIONS, num_workers=1
    )
    client = await HTTPEndpointClient.create(config, asyncio.get_running_loop())
    receiving = asyncio.create_task(receive())
    body = {"input_tokens": PROMPT, "model": "paced", "stream": True, "max_tokens": TOKENS}
    async for number in _arrivals(rate, count):
        client.issue(Query(id=str(number), data=body))
    await receiving
    await client.shutdown_async()


if __name__ == "__main__":
    name, url, rate, seconds = sys.argv[1:]
    load = url, float(rate), round(float(rate) * float(seconds))
    if name == "aiohttp":
        asyncio.run(_aiohttp(*load))
    else:
        import uvloop

        uvloop.run(_endpoints(*load))
