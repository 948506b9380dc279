"""Proves from each server's /metrics that no query reused another's KV cache.

vLLM caches prefixes by default, and the rules forbid it.
"""

from mlperf_submit.engines.api import Api, servers_of
from mlperf_submit.engines.metrics import scrape
from mlperf_submit.errors import NotReady, RunFailed
from mlperf_submit.runs import Service

_HITS = "vllm:prefix_cache_hits_total"
_FIX = "Start vLLM with --no-enable-prefix-caching, and without --disable-log-stats."


def hits_while_off(service: Service) -> list[float]:
    """Each server's count of cache hits. Refuses a server that does not say its cache is off."""
    return list(map(_hits, servers_of(service)))


def prove_unused(service: Service, before: list[float]) -> str:
    """Call this after a run. It returns the evidence in words."""
    for api, start, end in zip(servers_of(service), before, hits_while_off(service), strict=True):
        if end != start:
            raise RunFailed(f"{_HITS} at {api.url} went from {start:.0f} to {end:.0f}.", _FIX)
    return (
        f'`/metrics` of {len(before)} server(s) gave `enable_prefix_caching="False"` before and '
        f"after the run, and `{_HITS}` did not move."
    )


def _hits(api: Api) -> float:
    samples = scrape(api)
    settings = {
        sample.labels.get("enable_prefix_caching")
        for sample in samples
        if sample.name == "vllm:cache_config_info"
    }
    hits = [sample.value for sample in samples if sample.name == _HITS]
    if "True" in settings:
        raise NotReady(f"{api.url} has prefix caching on, which the rules forbid.", _FIX)
    if settings != {"False"} or not hits:
        raise NotReady(f"{api.url}/metrics does not show that prefix caching is off.", _FIX)
    return sum(hits)
