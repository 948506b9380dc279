"""Values that several parts of a system file have."""

from collections.abc import Iterable
from pathlib import Path

from mlperf_check import schemas
from mlperf_check.document import Document, Keys


def declared(
    document: Document, keys: Keys, data: dict[str, str], fields: Iterable[str]
) -> dict[str, str]:
    """A placeholder such as TODO declares nothing."""
    for key in data:
        if key not in fields:
            what = "a field that can be declared here"
            document.note(document.unknown((*keys, key), key, fields, what))
    return {k: value for k, value in data.items() if value and not schemas.is_placeholder(value, k)}


def locate(document: Document, written: str) -> Path:
    """A relative path is tried beside the file, above its systems/ folder, and from here."""
    folder = Path(document.path).absolute().parent
    project = folder.parent if folder.name == "systems" else folder
    tried = [base / Path(written).expanduser() for base in (folder, project, Path.cwd())]
    return next((path for path in tried if path.exists()), tried[1])


def hub_or_folder(document: Document, written: str) -> str:
    path = locate(document, written)
    return str(path) if path.is_dir() or written.startswith((".", "/", "~")) else written
