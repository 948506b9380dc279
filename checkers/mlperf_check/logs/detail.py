"""mlperf_log_detail.txt: one JSON record a line, behind a marker."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import msgspec

from mlperf_check.errors import BadInput

_MARKER = ":::MLLOG"
_FIX = "Use the file as LoadGen wrote it, from a run that finished."


class _Metadata(msgspec.Struct):
    is_error: bool = False


class _Line(msgspec.Struct):
    key: str
    value: Any
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Line).decode


@dataclass(frozen=True)
class Record:
    key: str
    value: Any
    line: int


@dataclass(frozen=True)
class DetailLog:
    path: PurePath
    records: dict[str, Record]  # the first of each key, as the official tools read it
    errors: tuple[Record, ...]

    def __getitem__(self, key: str) -> Record:
        if key not in self.records:
            raise BadInput(f"The log has no {key} record.", _FIX, self.path)
        return self.records[key]

    def get(self, key: str) -> Any:
        return self.records[key].value if key in self.records else None

    def number(self, key: str) -> float:
        record = self[key]
        if isinstance(record.value, bool) or not isinstance(record.value, int | float):
            raise BadInput(f"{key} is not a number.", _FIX, self.path, record.line)
        return record.value


def parse_detail(text: str, path: PurePath) -> DetailLog:
    records: dict[str, Record] = {}
    errors = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.startswith(_MARKER):
            continue
        try:
            parsed = _decode(line.removeprefix(_MARKER))
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"This record is damaged: {error}.", _FIX, path, number) from error
        record = Record(parsed.key, parsed.value, number)
        records.setdefault(record.key, record)
        if parsed.metadata.is_error:
            errors.append(record)
    if not records:
        raise BadInput(f"This is not a LoadGen log: no line starts with {_MARKER}.", _FIX, path)
    return DetailLog(path, records, tuple(errors))
