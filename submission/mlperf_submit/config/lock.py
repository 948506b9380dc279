"""The lock file: what a system's image and inputs were when they were first built."""

import json
from pathlib import Path
from typing import Any

import msgspec
import yaml

from mlperf_check.document import read_document
from mlperf_submit.errors import BadInput
from mlperf_submit.files import write_atomically
from mlperf_submit.resources import PACKAGE

FORMAT = 1
UPDATE = "Go back to what is locked, or move the lock on with: mlperf-submit build SYSTEM --update"

_SCHEMA = Path(__file__).with_name("lock.schema.json")
_HEADER = "# Written by mlperf-submit. Keep it with the system file; `build --update` renews it.\n"


class BaseImage(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    id: str
    digest: str | None = None  # Docker gives none to an image that was never pushed or pulled

    @property
    def reference(self) -> str:
        """The name that cannot come to mean another image."""
        return f"{repository(self.name)}@{self.digest}" if self.digest else self.id


class Pins(msgspec.Struct, frozen=True, omit_defaults=True):
    """Those that could not be found at first are added when they can be."""

    model: str  # as the system file has it, with any revision; of a folder, only its name
    commit: str | None = None  # of a model on the hub
    files: str | None = None  # of a folder
    data: str | None = None


class Lock(msgspec.Struct, frozen=True):
    base_image: BaseImage | None = None
    benchmarks: dict[str, Pins] = {}
    requirements: str | None = None

    @property
    def text(self) -> str:
        content = {"format": FORMAT, **msgspec.to_builtins(self)}
        return _HEADER + str(yaml.dump(content, Dumper=_Dumper, sort_keys=False))


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def repository(image: str) -> str:
    """An image's name without its tag or digest."""
    folder, slash, last = image.partition("@")[0].rpartition("/")
    return folder + slash + last.partition(":")[0]


def lock_path(system_file: Path | str) -> Path:
    """Beside the system file, unless that is one which is installed with the package."""
    path = Path(system_file).with_suffix(".lock")
    return Path("systems", path.name) if path.resolve().is_relative_to(PACKAGE) else path


def read_lock(path: Path) -> Lock:
    """An empty lock if there is none yet."""
    if not path.exists():
        return Lock()
    try:
        _, data = read_document(path, json.loads(_SCHEMA.read_bytes()))
    except BadInput as error:
        fix = f"{error.fix} Or restore the file, or make a new one with `build --update`."
        raise BadInput(error.message, fix, error.path, error.line) from None
    lines = (line.rstrip() for line in data["requirements"].splitlines())
    return msgspec.convert(data | {"requirements": "".join(f"{x}\n" for x in lines if x)}, Lock)


def write_lock(path: Path, lock: Lock) -> None:
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, lock.text.encode())
