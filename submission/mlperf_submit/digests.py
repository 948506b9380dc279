"""Checksums of files and folders."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mlperf_check.manifest import fingerprint
from mlperf_submit.files import write_atomically
from mlperf_submit.resources import cache_dir

_BIG_BYTES = 2**24


def checksum(path: Path, like: str) -> str:
    """As `algorithm:digest`, by the algorithm of the checksum `like`.

    Weights take minutes, so a big file is read again only when its size or its times change.
    """
    algorithm = like.partition(":")[0]
    facts = path.stat()
    key = repr((path.resolve(), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
    saved = cache_dir() / "digests" / fingerprint({algorithm: key})
    if facts.st_size >= _BIG_BYTES and saved.exists():
        return saved.read_text()
    with path.open("rb") as file:
        # Saying what it is for keeps MD5 available on hosts in FIPS mode.
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    found = f"{algorithm}:{digest.hexdigest()}"
    if facts.st_size >= _BIG_BYTES:
        saved.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(saved, found.encode())
    return found


def checksums(paths: Sequence[Path]) -> dict[str, str]:
    """Each file's SHA-256, by its name."""
    with ThreadPoolExecutor() as pool:
        return dict(pool.map(lambda path: (path.name, checksum(path, "sha256")), paths))


def folder_checksum(paths: Sequence[Path]) -> str:
    """Of the files' names and content, wherever they are."""
    return f"sha256:{fingerprint(checksums(paths))}"
