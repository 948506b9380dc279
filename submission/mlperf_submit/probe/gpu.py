"""What a vendor's module reports. Each runs as a program, since a driver's library can print,
crash or hang."""

import os
import sys
from collections.abc import Callable

import msgspec


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU, or a slice of one. None stands for a query that it does not support."""

    index: int  # as CUDA (in PCI order) or HIP numbers it; MIG slices have their GPU's
    handle: str  # what gives it to a container: a UUID, or a render node
    board: str  # the same for all slices of one GPU
    slice: str | None = None  # such as "MIG 3g.40gb"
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


def report(take: Callable[[], Inventory]) -> None:
    """Standard output gets the inventory alone: libraries print banners there."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        output.write(msgspec.json.encode(take()))
