"""A loopback server that costs little and writes as a decoding engine does, in vLLM's own forms.

A stream gets its first chunk at once, and one more at each step. Any other answer comes whole at
once. A GET tells how many tokens have gone out, and how many streams are open.
"""

import argparse
import asyncio
import functools
import itertools
import socket
import time
from typing import cast

import msgspec
import uvloop
from httptools import HttpRequestParser

_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class _Asked(msgspec.Struct):
    max_tokens: int = 0
    stream: bool = False


def _completion(prompts: int, tokens: int, reason: str | None) -> bytes:
    ids = [4000 + 37 * number for number in range(tokens)]
    choice = {"text": " word" * tokens, "logprobs": None, "finish_reason": reason}
    rest = {"stop_reason": None, "prompt_token_ids": None, "token_ids": ids}
    choices = [{"index": index, **choice, **rest} for index in range(prompts)]
    head = {"id": "cmpl-8f5b7c1e9a2d4e60", "object": "text_completion", "created": 1798185600}
    return msgspec.json.encode({**head, "model": "paced", "choices": choices, "usage": None})


def _chunk(event: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(event) + len(b"data: \n\n"), event)


class _Engine:
    def __init__(self, chunk_tokens: int, phases: int) -> None:
        self.chunk_tokens, self.tokens = chunk_tokens, 0
        self.phases: list[dict[asyncio.Transport, int]] = [{} for _ in range(phases)]
        self.turns = itertools.cycle(self.phases)
        self.middle = _chunk(_completion(1, chunk_tokens, None))
        last = _chunk(_completion(1, chunk_tokens, "length"))
        self.last = last + _chunk(b"[DONE]") + b"0\r\n\r\n"
        self.whole = functools.cache(functools.partial(_completion, reason="length"))

    async def decode(self, step_seconds: float) -> None:
        due = time.monotonic()
        for streams in itertools.cycle(self.phases):
            due = max(due + step_seconds / len(self.phases), time.monotonic())
            await asyncio.sleep(due - time.monotonic())
            self.tokens += self.chunk_tokens * len(streams)
            for transport, left in list(streams.items()):
                transport.write(self.middle if left > 1 else self.last)
                streams[transport] -= 1
                if left == 1 or transport.is_closing():
                    del streams[transport]


class _Connection(asyncio.Protocol):
    def __init__(self, engine: _Engine) -> None:
        self._engine, self._body = engine, bytearray()
        self.on_body = self._body.extend
        self._parser = HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        engine, asked = self._engine, msgspec.json.decode(self._body or b"{}", type=_Asked)
        prompts = max(1, self._body.count(b"[") - 1)
        self._body.clear()
        if asked.stream:
            engine.tokens += engine.chunk_tokens
            next(engine.turns)[self._transport] = asked.max_tokens // engine.chunk_tokens - 1
            return self._transport.write(_STREAM + engine.middle)
        engine.tokens += prompts * asked.max_tokens
        if asked.max_tokens:
            body = engine.whole(prompts, asked.max_tokens)
        else:
            body = msgspec.json.encode([engine.tokens, sum(map(len, engine.phases))])
        return self._transport.write(_WHOLE % (len(body), body))


async def _serve(options: argparse.Namespace) -> None:
    engine = _Engine(options.chunk_tokens, options.phases)
    listener = socket.socket(fileno=options.socket)
    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: _Connection(engine), sock=listener, backlog=4096)
    await engine.decode(options.step_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("socket", type=int, help="the number of an inherited, listening socket")
    parser.add_argument("chunk_tokens", type=int)
    parser.add_argument("step_seconds", type=float)
    parser.add_argument("phases", type=int, help="into how many groups a step is spread")
    uvloop.run(_serve(parser.parse_args()))
