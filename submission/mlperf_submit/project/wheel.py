"""This very mlperf-submit as a wheel. It is on no package index, so a project carries its own."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from mlperf_submit import __version__
from mlperf_submit.errors import NotReady
from mlperf_submit.resources import PROJECT_TEMPLATE, bundled, source_files

NAME = f"mlperf_submit-{__version__}-py3-none-any.whl"

_INFO = f"mlperf_submit-{__version__}.dist-info"
_DESCRIPTION = ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE")


def wheel() -> bytes:
    """The same code gives the same bytes, however it was installed."""
    files = _description() | {_in_wheel(name): path.read_bytes() for name, path in _files().items()}
    record = io.StringIO()
    rows = [(name, f"sha256={_digest(content)}", len(content)) for name, content in files.items()]
    csv.writer(record, lineterminator="\n").writerows([*rows, (f"{_INFO}/RECORD", "", "")])
    files[f"{_INFO}/RECORD"] = record.getvalue().encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _description() -> dict[str, bytes]:
    try:
        installed = distribution("mlperf-submit")
    except PackageNotFoundError:
        raise NotReady(
            "This mlperf-submit is the copy in an image or a submission, which has no template.",
            "Install it from its wheel or its repository, and run init with that.",
        ) from None
    texts = {name: installed.read_text(name) for name in _DESCRIPTION}
    return {f"{_INFO}/{name}": text.encode() for name, text in texts.items() if text}


def _files() -> dict[str, Path]:
    folder = bundled(PROJECT_TEMPLATE)
    paths = (p for p in sorted(folder.rglob("*")) if p.is_file() and p.suffix != ".pyc")
    return source_files() | {f"{PROJECT_TEMPLATE}/{p.relative_to(folder)}": p for p in paths}


def _in_wheel(name: str) -> str:
    top, _, inner = name.partition("/")
    return inner if top in ("checkers", "submission") else f"mlperf_submit/_bundled/{name}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
