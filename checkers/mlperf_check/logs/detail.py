"""mlperf_log_detail.txt: one JSON record a line, behind a marker."""

import json
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import msgspec

from mlperf_check import layout
from mlperf_check.errors import BadInput
from mlperf_check.files import MAX_LOG_MIB
from mlperf_check.logs import is_number
from mlperf_check.text import read_utf8

_MARKERS = (b":::MLLOG", b":::ENDPTS")
_FIX = "Use the file as LoadGen wrote it, from a run that finished."
_DAMAGE = (ValueError, RecursionError, msgspec.DecodeError)


class _Metadata(msgspec.Struct, gc=False):
    is_error: bool = False


class _Record(msgspec.Struct, gc=False):
    key: str
    metadata: _Metadata
    # Left as JSON until it is asked for. Most of a log's bytes are one list that no rule needs.
    value: msgspec.Raw = msgspec.Raw(b"null")


_decoder = msgspec.json.Decoder(_Record)


@dataclass(frozen=True)
class DetailLog:
    path: PurePath | str
    _records: list[_Record | None]  # by line
    _first: dict[str, int]  # the first record of a key counts, as in the official tools

    def __contains__(self, key: str) -> bool:
        return key in self._first

    def __getitem__(self, key: str) -> Any:
        if key not in self._first:
            raise BadInput(f"The log has no {key} record.", _FIX, self.path)
        return self._value(self._first[key])

    def get(self, key: str) -> Any:
        return self[key] if key in self._first else None

    def line(self, key: str) -> int | None:
        return self._first[key] + 1 if key in self._first else None

    def number(self, key: str) -> float:
        if not is_number(value := self[key]):
            raise BadInput(f"{key} is not a number.", _FIX, self.path, self.line(key))
        return value

    def errors(self) -> list[tuple[int, str]]:
        """The line and text of each error record."""
        flagged = (i for i, r in enumerate(self._records) if r and r.metadata.is_error)
        return [(index + 1, str(self._value(index))) for index in flagged]

    def _value(self, index: int) -> Any:
        record = self._records[index]
        assert record
        try:
            return msgspec.json.decode(record.value)
        except _DAMAGE:
            raise BadInput("This record's value is damaged.", _FIX, self.path, index + 1) from None


def read_detail(folder: Path) -> DetailLog:
    """Of a run that is in no tree."""
    path = folder / layout.DETAIL_LOG
    return parse_detail(read_utf8(path, MAX_LOG_MIB), path)


def parse_detail(content: bytes, path: PurePath | str) -> DetailLog:
    if not (marker := next(filter(content.startswith, _MARKERS), None)):
        raise BadInput("This is not a LoadGen log: it does not begin with :::MLLOG.", _FIX, path, 1)
    view = memoryview(content)
    skip = len(marker)
    decode = _decoder.decode
    find = content.find
    records: list[_Record | None] = []
    start = 0
    size = len(content)
    while start < size:  # by offsets, so that no line is copied
        if (end := find(b"\n", start)) < 0:
            end = size
        if content.startswith(marker, start):
            try:
                records.append(decode(view[start + skip : end]))
            except _DAMAGE:
                records.append(_lenient(content[start + skip : end], path, len(records) + 1))
        elif content.startswith(b"<<<<<<< ", start):
            raise BadInput("A merge conflict starts here.", "Resolve it.", path, len(records) + 1)
        else:
            records.append(None)
        start = end + 1
    first = {r.key: i for i in range(len(records) - 1, -1, -1) if (r := records[i])}
    return DetailLog(path, records, first)


def _lenient(line: bytes, path: PurePath | str, number: int) -> _Record:
    """The official checker's parser also takes NaN and Infinity. They become null."""
    try:
        return _decoder.decode(msgspec.json.encode(json.loads(line)))
    except _DAMAGE:
        raise BadInput("This record is damaged or cut off.", _FIX, path, number) from None
