"""Reads a text file that a user saved, in whichever Unicode form their editor chose."""

import codecs
import re
from pathlib import Path

from mlperf_check.errors import BadInput

_MARKS = {  # UTF-32 comes first: its little-endian mark begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_utf8(path: Path, limit_mib: int) -> bytes:
    """The content as UTF-8 without a byte order mark. Plain UTF-8 is passed on unchecked."""
    try:
        with path.open("rb") as file:
            too_big = path.stat().st_size > limit_mib << 20
            content = b"" if too_big else file.read((limit_mib << 20) + 1)  # a pipe has no size
    except OSError as error:
        raise BadInput(f"It cannot be read: {error.strerror}.", "Check the path.", path) from error
    if too_big or len(content) > limit_mib << 20:
        raise BadInput(f"It is over the limit of {limit_mib} MiB.", "Check the path.", path)
    return as_utf8(content, path)[0]


def read_text(path: Path, limit_mib: int) -> str:
    return with_plain_newlines(_decode(read_utf8(path, limit_mib), "utf-8", path))


def as_utf8(content: bytes, path: Path | str) -> tuple[bytes, str | None]:
    """Also gives the encoding that it was in, if that was not plain UTF-8."""
    if content.startswith(b"version https://git-lfs"):
        raise BadInput("It is a Git LFS pointer, not the file.", "Run git lfs pull.", path)
    if (head := content[:4]).isascii() and 0 not in head:
        return content, None
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if not encoding and re.match(rb"(\0[\t-~]){2}|([\t-~]\0){2}", content):
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    return _decode(content, encoding, path).encode() if encoding else content, encoding


def is_unfinished(document: str) -> bool:
    return bool(re.search(r"\b(TODO|TBD|FIXME)\b", document))


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(content: bytes, encoding: str, path: Path | str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput("This is not Unicode text.", "Save it as UTF-8.", path, line) from error
