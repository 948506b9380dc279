"""Where each field of a system's description came from. `submit` saves it in the tree."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from mlperf_check import BadInput
from mlperf_check.files import Files
from mlperf_submit.files import write_record


class _Origins(msgspec.Struct):
    format: Literal[1]
    origins: dict[str, str]  # by field


def write_origins(path: Path, origins: Mapping[str, str]) -> None:
    write_record(path, _Origins(1, dict(sorted(origins.items()))), durable=False)


def read_origins(files: Files, path: str) -> dict[str, str]:
    """None are known for a tree from another harness."""
    with suppress(BadInput, msgspec.ValidationError):
        return msgspec.convert(files.json(path)[0], _Origins).origins
    return {}
