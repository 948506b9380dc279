"""The tarball to upload: the division folders at its top, and nothing about who made it."""

import gzip
import tarfile
from collections.abc import Iterator
from pathlib import Path

_LEVEL = 6  # gzip's own default. Python's is 9, which is far slower and hardly smaller.


def write_archive(root: Path, target: Path) -> None:
    with (
        target.open("wb") as file,
        gzip.GzipFile("", "wb", _LEVEL, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for path in _in_order(root):
            member = tarfile.TarInfo(path.relative_to(root).as_posix())
            if path.is_dir():
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(member)
                continue
            with path.open("rb") as content:
                # By content, since a mode depends on the umask and on how the tree was copied.
                member.mode = 0o755 if content.peek(2).startswith(b"#!") else 0o644
                member.size = path.stat().st_size
                tar.addfile(member, content)


def _in_order(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if path.is_dir():
            yield from _in_order(path)
