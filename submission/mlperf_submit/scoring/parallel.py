"""Spreads a pure function over every core."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_LEAST_SHARE = 500  # items; with fewer, a process costs more than it saves


def cores() -> int:
    return len(os.sched_getaffinity(0))


def map_on_all_cores(function: Callable[[T], R], items: Sequence[T], module: str) -> list[R]:
    """`module` is imported once for all the workers."""
    if (workers := min(cores(), len(items) // _LEAST_SHARE)) < 2:
        return list(map(function, items))
    context = multiprocessing.get_context("forkserver")  # this process has threads
    context.set_forkserver_preload([module])
    with ProcessPoolExecutor(workers, context) as pool:
        return list(pool.map(function, items, chunksize=-(-len(items) // (4 * workers))))
