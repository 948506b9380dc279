"""Reads the servers' /metrics."""

from collections.abc import Iterable

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from mlperf_submit.engines.api import Api, servers_of
from mlperf_submit.errors import NotReady
from mlperf_submit.runs import Service

GENERATED = "vllm:generation_tokens_total"


def scrape(api: Api, timeout: float = 30) -> list[Sample]:
    """vLLM's own, without the buckets of its histograms, which are most of the page."""
    lines = api.get("/metrics", timeout).decode(errors="replace").splitlines()
    wanted = (line for line in lines if line.startswith("vllm:") and "_bucket{" not in line)
    try:
        families = list(text_string_to_metric_families("\n".join(wanted)))
    except ValueError:
        return []
    return [s for family in families for s in family.samples if not s.name.endswith("_created")]


def total(samples: Iterable[Sample], name: str) -> float | None:
    values = [sample.value for sample in samples if sample.name == name]
    return sum(values) if values else None


def generated_tokens(service: Service) -> float | None:
    """None if a server does not tell."""
    answering = (api for api in servers_of(service) if not api.tunnel or api.tunnel.answers)
    try:
        counts = [total(scrape(api, 5), GENERATED) for api in answering]
    except NotReady:
        return None
    return None if None in counts else sum(filter(None, counts))
