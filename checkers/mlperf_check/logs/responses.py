"""mlperf_log_accuracy.json: the responses that LoadGen logged."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

import msgspec

from mlperf_check.errors import BadInput

TRUNCATED_BYTES = 8199

_FIX = "Use the whole log, as LoadGen wrote it."


class Response(msgspec.Struct, gc=False):
    """`data` and `token_data` stay in hexadecimal: most readers need only their ends."""

    qsl_idx: int
    data: str
    token_data: str | None = None
    token_count: int | None = None

    def token_ids(self) -> tuple[int, ...]:
        """`data` as little-endian int32, less any bytes left over."""
        return struct.unpack_from(f"<{len(self.data) // 8}i", bytes.fromhex(self.data))


_decode = msgspec.json.Decoder(Response).decode


def parse_responses(lines: Iterable[bytes], path: PurePath | str) -> Iterator[Response]:
    """Stream a log that is not truncated. LoadGen writes one response a line."""
    closed = False
    for number, line in enumerate(lines, start=1):
        if end := line[-64:].rstrip():
            closed = end.endswith(b"]")
        if entry := line.strip(b"[], \t\r\n"):
            try:
                yield _decode(entry)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise BadInput(f"This response is damaged: {error}.", _FIX, path, number) from None
    if not closed:
        raise BadInput("The log is cut off.", _FIX, path)


def read_responses(path: Path) -> Iterator[Response]:
    with path.open("rb") as file:
        yield from parse_responses(file, path)
