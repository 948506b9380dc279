"""The pinned LLM Compressor, in a cached environment of its own."""

import hashlib
from pathlib import Path

from mlperf_submit.engines.workshop import Workshop
from mlperf_submit.progress import Progress
from mlperf_submit.resources import cache_dir

LOCK = Path(__file__).with_name("llm-compressor.lock")


def pinned_python(progress: Progress, *, for_cuda: bool) -> Path:
    pins = hashlib.sha256(LOCK.read_bytes()).hexdigest()[:8]
    folder = cache_dir() / f"llm-compressor-{'cuda' if for_cuda else 'cpu'}-{pins}"
    way_out = "give --python, with an LLM Compressor that you have"
    shop = Workshop(folder, progress, way_out, precompiles=False)

    def build(shop: Workshop) -> None:
        shop.create()
        install = shop.install_locked if for_cuda else shop.install_for_the_cpu
        install("Installing LLM Compressor", LOCK)

    shop.provide("LLM Compressor", build)
    return shop.python
