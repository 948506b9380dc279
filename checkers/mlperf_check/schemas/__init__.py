"""JSON Schemas of the two metadata files."""

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal

Name = Literal["measurements", "system"]


@cache
def schema(name: Name) -> dict[str, Any]:
    loaded: dict[str, Any] = json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
    return loaded


def fields(name: Name) -> list[str]:
    return list(schema(name)["properties"])


def blank_fields(name: Name, document: dict[str, Any]) -> list[str]:
    """The fields that the rules want filled in, and that `document` lacks or leaves empty."""
    properties = schema(name)["properties"].items()
    return [field for field, constraints in properties if constraints and not document.get(field)]
