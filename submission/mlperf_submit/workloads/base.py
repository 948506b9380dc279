"""What a benchmark's module provides."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    prompt: Sequence[int]
    source_text: str  # some of the text that the prompt was made from
    reference: str


@dataclass(frozen=True)
class Workload:
    data_checksum: str  # of MLCommons' file
    download_id: str
    max_new_tokens: int
    sampling: Mapping[str, float]  # fields of the request
    metric: str
    read_samples: Callable[[Path], list[Sample]]
    write_stand_in: Callable[[Path, int], tuple[Path, Path]]  # -> model folder, data file

    @property
    def download_command(self) -> str:
        return (
            "bash <(curl -s https://raw.githubusercontent.com/mlcommons/r2-downloader/refs/heads/"
            "main/mlc-r2-downloader.sh) "
            f"https://inference.mlcommons-storage.org/metadata/{self.download_id}.uri"
        )


def checksum(path: Path, like: str) -> str:
    """The file's checksum as `algorithm:digest`, by the same algorithm as the checksum `like`."""
    algorithm = like.partition(":")[0]
    with path.open("rb") as file:
        # Saying what it is for keeps MD5 available on hosts in FIPS mode.
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return f"{algorithm}:{digest.hexdigest()}"
