"""Finds a set-up's own lock in the lock file, and puts it there without losing the others.

A lock belongs to the benchmarks that it lists, which shows when their base has changed. A new or
renamed benchmark is listed nowhere, and takes the lock of the base that it names.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress

from mlperf_submit.config import System
from mlperf_submit.config.lock import (
    Lock,
    LockFile,
    joined,
    lock_path,
    read_lock_file,
    update_fix,
    write_lock,
)
from mlperf_submit.engines import builds
from mlperf_submit.errors import BadInput

Bases = Collection[str | None]  # values of engine.base_image


def lock_of(setup: System, held: LockFile | None = None) -> Lock:
    """Give a set-up's lock, with no base if none is locked yet. `held` stands for the file."""
    held = held or read_lock_file(lock_path(setup.document.path))
    names = [benchmark.name for benchmark in setup.benchmarks]
    found = [lock for name in names for lock in _listed_for(setup, held, name)]
    if len({lock.base_image for lock in found}) > 1:
        message = f"One engine is locked to several base images: {_named(found)}."
        raise _refusal(setup, message, None if len(names) > 1 else names[0])
    lock = next(iter(found or _for_a_new_name(setup, held)), Lock())
    pins = held.benchmarks | (setup.lock.benchmarks if setup.lock else {})
    return Lock(lock.base_image, pins, lock.requirements).only(names)


def save(setup: System, lock: Lock) -> bool:
    """Put a set-up's lock into the file as it is now, and say whether that changed it."""
    path, before = lock_path(setup.document.path), LockFile()
    with suppress(BadInput):  # an update replaces a damaged one
        before = read_lock_file(path)
    kept = []
    for other in before.locks:
        names = [
            name
            for name in other.benchmarks
            if name not in lock.benchmarks
            or (_name(other) != _name(lock) and other in _of_other_setups(setup, before, name))
        ]
        if names:
            kept.append(other.only(names))
    after = joined([*kept, lock])
    if is_changed := after != joined(before.locks):
        write_lock(path, after)
    return is_changed


def _listed_for(setup: System, held: LockFile, benchmark: str) -> list[Lock]:
    wanted, listed = setup.engine.base_image, _listing(held, benchmark)
    if not wanted:
        return _unnamed(listed, setup.other_bases.get(benchmark, ()))
    if same := [lock for lock in listed if _name(lock) == wanted]:
        return same[:1]
    taken = _of_other_setups(setup, held, benchmark)
    if left := [lock for lock in listed if lock not in taken]:
        raise _changed_base(setup, left, benchmark)
    return []


def _for_a_new_name(setup: System, held: LockFile) -> list[Lock]:
    """Give the locks that a set-up may share, though none of them lists its benchmarks."""
    wanted, others = setup.engine.base_image, setup.other_bases
    named = {base for bases in others.values() for base in bases}
    unused = [
        lock
        for lock in held.locks
        if _name(lock) not in named and not others.keys() & lock.benchmarks.keys()
    ]
    if not wanted:
        alike = (name for name, bases in others.items() if None in bases)
        return [lock for n in alike for lock in _unnamed(_listing(held, n), others[n])] or unused
    same = [lock for lock in held.locks if _name(lock) == wanted]
    if unused and not same:
        raise _changed_base(setup, unused, setup.benchmarks[0].name)
    return same


def _of_other_setups(setup: System, held: LockFile, benchmark: str) -> list[Lock]:
    """Give the locks of a benchmark's scenarios that have other bases than this set-up."""
    listed = _listing(held, benchmark)
    bases = set(setup.other_bases.get(benchmark, ())) - {setup.engine.base_image}
    named = [lock for lock in listed if _name(lock) in bases]
    if None in bases:
        return named + _unnamed(listed, {*bases, setup.engine.base_image})
    return named


def _unnamed(listed: Sequence[Lock], named: Bases) -> list[Lock]:
    """Give the lock of an engine with no base_image. Among several, that is the makers' image."""
    left = [lock for lock in listed if _name(lock) not in named]
    return [lock for lock in left if builds.of_image(_name(lock))] or left


def _listing(held: LockFile, benchmark: str) -> list[Lock]:
    return [lock for lock in held.locks if benchmark in lock.benchmarks]


def _name(lock: Lock) -> str:
    return lock.base_image.name if lock.base_image else ""


def _named(locks: Sequence[Lock]) -> str:
    return " and ".join(dict.fromkeys(map(_name, locks)))


def _changed_base(setup: System, locks: Sequence[Lock], benchmark: str) -> BadInput:
    wanted = setup.engine.base_image
    is_alone = len(setup.benchmarks) == 1 and not setup.other_bases
    whose = "" if is_alone else f" of {benchmark}"
    message = f"The base image{whose} is locked as {_named(locks)}, and {wanted} is asked for."
    return _refusal(setup, message, None if is_alone else benchmark)


def _refusal(setup: System, message: str, benchmark: str | None) -> BadInput:
    return BadInput(message, update_fix(benchmark), lock_path(setup.document.path))
