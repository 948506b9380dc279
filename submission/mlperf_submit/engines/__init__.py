"""Engines give a run its servers. A kind of engine is one module and one entry in `KINDS`."""

from importlib import import_module
from typing import cast

from mlperf_submit.engines.base import Engine, EngineKind

__all__ = ["Engine", "engine_kind"]

KINDS = ("container", "endpoint", "imported", "in-process", "kubernetes", "local", "simulated")


def engine_kind(name: str) -> EngineKind:
    """Imported late, since each kind has libraries that the others do without."""
    assert name in KINDS
    return cast(EngineKind, import_module(f"{__name__}.{name.replace('-', '_')}"))
