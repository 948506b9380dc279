"""Reads token ids out of vLLM's answers. Whatever is not a whole answer is a `BadAnswer`."""

from typing import Annotated, Any

import msgspec

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class BadAnswer(Exception):
    """The server gave a wrong answer, and would give it again."""


class Broken(BadAnswer):
    """The server or the connection broke."""


class _Choice(msgspec.Struct):
    token_ids: list[_TokenId] | None = None
    finish_reason: str | None = None


class _Body(msgspec.Struct):
    choices: tuple[_Choice, ...] = ()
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

    def __init__(self, max_tokens: int) -> None:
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
        for choice in parsed.choices:
            if choice.token_ids is None and not self.ids:
                raise BadAnswer("the server ignores return_token_ids, which needs a later vLLM")
            self.ids += choice.token_ids or ()
            self._finish_reason = choice.finish_reason or self._finish_reason

    def finish(self) -> list[int]:
        count, reason = len(self.ids), self._finish_reason
        if reason is None:
            raise Broken(f"the answer ended after {count} tokens with no finish_reason")
        if reason not in ("stop", "length"):
            raise Broken(f"the answer ended with finish_reason {reason!r}")
        if reason == "length" and count < self._max_tokens:
            raise BadAnswer(f"the server cut the answer at {count} of {self._max_tokens} tokens")
        if not 0 < count <= self._max_tokens:
            raise BadAnswer(f"the answer has {count} tokens; the limit is 1 to {self._max_tokens}")
        return self.ids
