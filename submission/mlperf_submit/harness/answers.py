"""Reads token ids or text out of vLLM's answers. What is not whole is a `BadAnswer`."""

from typing import Annotated, Any

import msgspec

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class BadAnswer(Exception):
    """The server gave a wrong answer, and would give it again."""


class Broken(BadAnswer):
    """The server or the connection broke."""


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    token_ids: list[_TokenId] | None = None
    finish_reason: str | None = None
    message: _Message | None = None
    delta: _Message | None = None


class _Usage(msgspec.Struct):
    completion_tokens: int = 0


class _Body(msgspec.Struct):
    choices: tuple[_Choice, ...] = ()
    usage: _Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Body).decode


def error_message(body: bytes) -> str:
    """The message in an error's body, or else the start of the body."""
    try:
        return str(msgspec.json.decode(body)["error"]["message"])
    except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip()


class Answer:
    """Gathers one answer. Ids are counted, never text: a chunk can hold several ids and no text."""

    def __init__(self, max_tokens: int, *, as_text: bool = False) -> None:
        self.text = ""
        self._as_text = as_text
        self._counted = 0
        self.ids: list[int] = []
        self._max_tokens = max_tokens
        self._finish_reason: str | None = None
        self._unended_line = b""

    def add_stream_bytes(self, data: bytes) -> None:
        """Take the next bytes of a stream of server-sent events, cut anywhere."""
        *lines, self._unended_line = (self._unended_line + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (event := line[5:].strip()) != b"[DONE]":
                self.add_body(event)

    def add_body(self, body: bytes) -> None:
        try:
            parsed = _decode(body)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadAnswer(
                f"the server sent something that is not a completion: {error}"
            ) from None
        if parsed.error is not None:  # in a stream, this comes under HTTP 200
            code = parsed.error.get("code") if isinstance(parsed.error, dict) else None
            kind = BadAnswer if isinstance(code, int) and code < 500 else Broken
            raise kind(f"the server sent an error: {error_message(body)}")
        if parsed.usage:
            self._counted = parsed.usage.completion_tokens
        for choice in parsed.choices:
            if message := choice.message or choice.delta:
                self.text += message.content or ""
            elif choice.token_ids is None and not self.ids:
                raise BadAnswer("the server ignores return_token_ids, which needs a later vLLM")
            self.ids += choice.token_ids or ()
            self._finish_reason = choice.finish_reason or self._finish_reason

    def finish(self) -> int:
        """How many tokens it had."""
        count, reason = self._counted if self._as_text else len(self.ids), self._finish_reason
        if reason is None:
            raise Broken(f"the answer ended after {count} tokens with no finish_reason")
        if reason not in ("stop", "length"):
            raise Broken(f"the answer ended with finish_reason {reason!r}")
        if reason == "length" and count < self._max_tokens:
            raise BadAnswer(f"the server cut the answer at {count} of {self._max_tokens} tokens")
        if not 0 < count <= self._max_tokens:
            raise BadAnswer(f"the answer has {count} tokens; the limit is 1 to {self._max_tokens}")
        return count
