"""What a vendor's module reports. Each runs as a program, since a driver's library can print,
crash or hang."""

import csv
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU, or a slice of one. None stands for a query that it does not support."""

    index: int  # as CUDA (in PCI order) or HIP numbers it; MIG slices have their GPU's
    handle: str  # what gives it to a container: a UUID, or a render node
    board: str  # the same for all slices of one GPU
    slice: str | None = None  # such as "MIG 3g.40gb"
    address: str | None = None  # on the PCI bus, as sysfs spells it
    name: str | None = None
    device_id: str | None = None
    memory_bytes: int | None = None  # of the whole GPU
    memory_type: str | None = None
    caches: str | None = None
    host_link: str | None = None
    link: str | None = None  # to other GPUs; empty if it has none
    switched: bool = False
    peers: tuple[str, ...] = ()  # the boards that its links lead straight to
    megahertz: int | None = None
    memory_megahertz: int | None = None
    watts: int | None = None
    ecc: bool | None = None
    mode: str | None = None  # how it is partitioned


class Inventory(msgspec.Struct, frozen=True):
    gpus: tuple[Gpu, ...] = ()
    software: dict[str, str] = {}  # the driver's versions
    absent: str | None = None  # why there is no library or driver to ask
    broken: str | None = None  # why one that is there does not answer


class Reading(msgspec.Struct, frozen=True):
    gpu: str
    busy_percent: int | None
    watts: float | None
    megahertz: int | None
    throttled_by: str | None


def main(take: Callable[[], Inventory], read: Callable[[Sequence[str]], Iterable[Reading]]) -> None:
    """With `watch FILE HANDLE...`, it records those GPUs each second until it is stopped."""
    if sys.argv[1:2] != ["watch"]:
        return _report(take)
    with Path(sys.argv[2]).open("w", newline="", buffering=1) as file:
        writer = csv.writer(file)
        writer.writerow(["time", *Reading.__struct_fields__])
        while True:
            now = f"{time.time():.3f}"
            writer.writerows([now, *msgspec.structs.astuple(one)] for one in read(sys.argv[3:]))
            time.sleep(1)


def _report(take: Callable[[], Inventory]) -> None:
    """Standard output gets the inventory alone: libraries print banners there."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        output.write(msgspec.json.encode(take()))
