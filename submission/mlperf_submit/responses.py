"""The four kinds of request, and the bytes that each hands to LoadGen as its response."""

from array import array
from collections.abc import Sequence
from typing import Literal

Protocol = Literal[
    "tokens",  # token ids in; ids out, as int32
    "beams",  # token ids in; the best beam's ids out, as int64
    "speech",  # audio in; the text's characters out, each as its int64 place in ALPHABET
    "chat",  # messages in; the text out, as UTF-8
]

ALPHABET = " abcdefghijklmnopqrstuvwxyz'0123456789$%+-"
ID_BYTES: dict[Protocol, int] = {"tokens": 4, "beams": 8, "speech": 8, "chat": 1}

_TYPE_CODES = {4: "i", 8: "q"}  # in this machine's byte order, as the official scorers read them


def pack(ids: Sequence[int], id_bytes: int) -> bytes:
    return array(_TYPE_CODES[id_bytes], ids).tobytes()


def unpack(data: bytes, id_bytes: int) -> Sequence[int]:
    """Less any bytes left over."""
    return array(_TYPE_CODES[id_bytes], data[: len(data) - len(data) % id_bytes])


def spell(text: str) -> list[int]:
    return [ALPHABET.index(character) for character in text if character in ALPHABET]


def text_response(protocol: Protocol, text: str) -> bytes:
    return pack(spell(text.lower().strip()), 8) if protocol == "speech" else text.encode()
