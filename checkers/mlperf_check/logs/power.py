"""The files of a power measurement: its two session records, the samples and PTDaemon's log."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from mlperf_check.errors import BadInput

_FIX = "Use the files as the power tools wrote them."
_STAMP_LENGTH = len("07-25-2025 15:20:32.457")


class Message(msgspec.Struct):
    cmd: str
    reply: str


class Analyzer(msgspec.Struct):
    device_type: int
    command: list[str] = []
    channel: list[int] | None = None


class Session(msgspec.Struct):
    """client.json or server.json."""

    version: Any
    timezone: Any
    modules: Any
    sources: dict[str, str]
    messages: list[Message]
    uuid: dict[str, str]
    session_name: str
    results: dict[str, str]
    phases: dict[str, list[tuple[float, float]]]
    ptd_messages: list[Message] = []
    ptd_config: list[Analyzer | None] = []  # only the server has these
    debug: Any = False


def parse_session(data: dict[str, Any], path: str) -> Session:
    try:
        return msgspec.convert(data, Session)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadInput(f"This is not a power session record: {error}.", _FIX, path) from None


def seconds(stamp: object) -> float | None:
    """A timestamp of LoadGen or PTDaemon, such as 07-25-2025 15:20:32.457. Both run in UTC."""
    minute, _, second = str(stamp).rpartition(":")
    try:
        return (
            _minute(minute) + float(second)
            if len(second) < 12 and second.replace(".", "", 1).isdigit()
            else None
        )
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=1024)
def _minute(stamp: str) -> float:
    month, day, year, hour, minute = map(int, re.split("[- :]", stamp))
    return datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp()


def mean_watts(text: str, path: str, begin: float, end: float) -> float | None:
    """The mean of spl.txt's readings between two times, or None if it has none."""
    readings = []
    for number, line in enumerate(text.split("\n"), start=1):
        if line.startswith("Time"):
            try:
                _, stamp, _, watts = line.split(",", 4)[:4]
                if (time := seconds(stamp)) is None:
                    raise ValueError(stamp)
                if begin < time < end and 0 < float(watts) < 1e12:
                    readings.append(float(watts))
            except ValueError:
                raise BadInput("This sample is damaged.", _FIX, path, number) from None
    return sum(readings) / len(readings) if readings else None


@dataclass(frozen=True)
class PtdLog:
    text: str

    def find(
        self, pattern: str, start: int = 0, stop: int = sys.maxsize
    ) -> Iterator[tuple[float | None, re.Match[str]]]:
        """Each message that matches, with its time. `pattern` begins with the ": " after that."""
        for found in re.compile(pattern).finditer(self.text, start, stop):
            yield seconds(self.text[max(0, found.start() - _STAMP_LENGTH) : found.start()]), found

    def line(self, found: re.Match[str]) -> int:
        return self.text.count("\n", 0, found.start()) + 1
