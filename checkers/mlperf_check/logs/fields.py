"""A JSON or YAML file whose values are asked for by their keys, and checked as they are."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlperf_check.errors import BadInput
from mlperf_check.files import Files
from mlperf_check.logs import is_number

_FIX = "Use the file as its tool wrote it, from a run that finished."


@dataclass(frozen=True)
class Fields:
    path: str
    data: dict[str, Any]
    text: str = ""
    lines: Mapping[tuple[str | int, ...], int] = field(default_factory=dict)

    def get(self, *keys: str) -> Any:
        value: Any = self.data
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def number(self, *keys: str) -> float:
        if not is_number(value := self.get(*keys)):
            message = f"{'.'.join(keys)} is {'missing' if value is None else 'not a number'}."
            raise BadInput(message, _FIX, self.path, self.line(*keys))
        return value

    def line(self, *keys: str) -> int | None:
        """In JSON, which keeps no places, that is where the keys first appear in this order."""
        if self.lines:
            return self.lines.get(keys)
        position = 0
        for key in keys:
            if (position := self.text.find(json.dumps(key), position)) < 0:
                return None
        return self.text.count("\n", 0, position) + 1


def read_json(files: Files, path: str) -> Fields:
    return Fields(path, *files.json(path))


def read_yaml(files: Files, path: str, schema: dict[str, Any] | None = None) -> Fields:
    from mlperf_check.document import MAX_MIB, parse_document  # few trees have any YAML

    files.raw(path, MAX_MIB)
    document, data = parse_document(files.text(path), path, schema or {"type": "object"})
    return Fields(path, data, document.text, document.lines)
