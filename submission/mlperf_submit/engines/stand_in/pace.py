"""A speed that depends on vLLM's flags, for `tune --simulate` to find. It is no engine's own."""

import argparse
import math
import sys

PACED_VARIABLE = "MLPERF_SUBMIT_STAND_IN_PACED"

_TOKEN_SECONDS = 0.012
_BEST_SEQS, _BEST_BATCH = 512, 8192
_MOST_MEMORY, _MOST_WORK = 0.97, 2**25


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-num-batched-tokens", default="2048")
    parser.add_argument("--gpu-memory-utilization", type=float, default=0.9)
    parser.add_argument("--kv-cache-dtype", default="auto")
    parser.add_argument("--enforce-eager", action=argparse.BooleanOptionalAction)


def token_seconds(flags: argparse.Namespace) -> float:
    """With settings that are too large, it exits as an engine does that has run out of memory."""
    seqs = flags.max_num_seqs
    batch = float(flags.max_num_batched_tokens.lower().replace("k", "e3"))
    if flags.gpu_memory_utilization > _MOST_MEMORY or seqs * batch > _MOST_WORK:
        sys.exit("Simulated fault: out of memory")
    doublings_off = abs(math.log2(seqs / _BEST_SEQS)) + abs(math.log2(batch / _BEST_BATCH))
    slowness: float = (1 + 0.2 * doublings_off) / flags.gpu_memory_utilization
    slowness *= 1.25 if flags.enforce_eager else 1
    slowness *= 0.85 if flags.kv_cache_dtype.startswith("fp8") else 1
    return _TOKEN_SECONDS * slowness
