"""Unpacks a tarball that anyone may have made."""

import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from mlperf_check.errors import BadInput

MAX_ENTRIES = 1_000_000
MAX_BYTES = 20 * 2**30


def unpack(tarball: Path, folder: Path) -> None:
    """Write its plain files and folders under `folder`. Any other entry is refused."""
    fix = "Make it again from the tree, with only plain files: tar czhf FILE closed"
    size = 0
    try:
        with tarfile.open(tarball) as tar:
            for count, member in enumerate(tar, start=1):
                name, size = PurePosixPath(member.name), size + member.size
                if count > MAX_ENTRIES or size > MAX_BYTES:
                    limits = f"{MAX_ENTRIES:,} entries or {MAX_BYTES >> 30} GiB"
                    raise BadInput(f"It holds over {limits}.", "Unpack it and check that.", tarball)
                if name.is_absolute() or ".." in name.parts:
                    raise BadInput(f"The entry {name} points outside the tree.", fix, tarball)
                if member.isdir():
                    (folder / name).mkdir(parents=True, exist_ok=True)
                elif member.isfile() and (content := tar.extractfile(member)):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
                else:
                    raise BadInput(f"The entry {name} is a link or a device.", fix, tarball)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise BadInput(f"It cannot be unpacked: {cause}.", fix, tarball) from error
