"""vLLM's replicas behind a Service."""

from mlperf_submit.engines.kubernetes.manifests.base import PORT, Order, Stack
from mlperf_submit.engines.kubernetes.manifests.pods import server_pod


def stack(order: Order) -> Stack:
    owner, replicas = order.owner, order.system.engine.replicas
    labels = owner.pool("servers")
    servers = owner.deployment("", labels, replicas, server_pod(order))
    ports = [{"name": "http", "port": PORT, "targetPort": PORT}]
    service = owner.make("Service", spec={"selector": labels, "ports": ports})
    return Stack([servers, service], labels, replicas, service)
