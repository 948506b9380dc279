"""mlperf_log_accuracy.json, and the accuracy.txt that a scorer makes from it."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mlperf_check.errors import BadInput

_SCORE = re.compile(r"'(\w+)': '?(\d+(?:\.\d+)?)(?=['},\s]|$)")
_HASH = re.compile(r"hash=(\w+)")


class _Line(msgspec.Struct):
    qsl_idx: int
    data: str
    token_data: str | None = None
    token_count: int | None = None


_decode = msgspec.json.Decoder(_Line).decode


@dataclass(frozen=True)
class Response:
    index: int
    data: bytes
    first_token: bytes | None
    token_count: int | None

    def token_ids(self) -> tuple[int, ...]:
        """`data` as little-endian int32, less any bytes left over."""
        return struct.unpack_from(f"<{len(self.data) // 4}i", self.data)


def read_responses(path: Path) -> Iterator[Response]:
    """Stream a log that is not truncated. LoadGen writes one response a line."""
    fix = "Use the whole log, as LoadGen wrote it."
    closed = False
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            text = line.strip()
            closed = text.endswith(b"]") if text else closed
            if not (entry := text.strip(b"[],")):
                continue
            try:
                parsed = _decode(entry)
                first = None if parsed.token_data is None else bytes.fromhex(parsed.token_data)
                yield Response(
                    parsed.qsl_idx, bytes.fromhex(parsed.data), first, parsed.token_count
                )
            except (msgspec.DecodeError, ValueError) as error:
                raise BadInput(f"This response is damaged: {error}.", fix, path, number) from error
    if not closed:
        raise BadInput("The log is cut off.", fix, path)


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    lines: dict[str, int]
    log_hash: str | None


def parse_scores(text: str) -> Scores:
    """Read only what the official checker's patterns match, so not `np.int64(7)`."""
    values: dict[str, float] = {}
    lines: dict[str, int] = {}
    log_hash = None
    for number, line in enumerate(text.splitlines(), start=1):
        for name, value in _SCORE.findall(line):
            values.setdefault(name, float(value))
            lines.setdefault(name, number)
        if not log_hash and (found := _HASH.fullmatch(line)):
            log_hash = found[1]
    return Scores(values, lines, log_hash)
