"""llm-d: a Gateway and an HTTPRoute, an InferencePool with its picker, and the model servers."""

from mlperf_submit.config.cluster import Prefill
from mlperf_submit.engines.kubernetes.manifests import picker
from mlperf_submit.engines.kubernetes.manifests.base import (
    PORT,
    ROLE,
    Manifest,
    Order,
    Stack,
    group_of,
)
from mlperf_submit.engines.kubernetes.manifests.pods import container, from_the_pod, server_pod

_GATEWAY_PORT = 8080  # one that needs no privilege
_BEHIND_THE_SIDECAR = 8200
_NO_TIMEOUT = "0s"  # an Offline request can wait for most of the run


def stack(order: Order) -> Stack:
    owner, prefill = order.owner, order.cluster.prefill
    replicas = order.system.engine.replicas
    labels = owner.pool("servers")
    if prefill:
        servers = _apart(order, prefill)
    else:
        servers = [owner.deployment("-decode", labels, replicas, server_pod(order))]
    pool = {
        "selector": {"matchLabels": labels},
        "targetPorts": [{"number": PORT}],
        "endpointPickerRef": {
            "name": owner.name + picker.SUFFIX,
            "port": {"number": picker.PORT},
            "failureMode": "FailClose",  # or a dead picker would change the system in silence
        },
    }
    backend = {"group": group_of("InferencePool"), "kind": "InferencePool", "name": owner.name}
    route = {
        "matches": [{"path": {"type": "PathPrefix", "value": "/"}}],
        "backendRefs": [backend | {"port": PORT}],
        "timeouts": {"request": _NO_TIMEOUT, "backendRequest": _NO_TIMEOUT},
    }
    gateway = _gateway(order)
    objects = [
        *servers,
        *picker.objects(order),
        owner.make("InferencePool", spec=pool),
        gateway,
        owner.make("HTTPRoute", spec={"parentRefs": [{"name": owner.name}], "rules": [route]}),
    ]
    count = replicas + (prefill.replicas if prefill else 0)
    helpers = [owner.pool("picker"), {"gateway.networking.k8s.io/gateway-name": owner.name}]
    return Stack(objects, labels, count, gateway, helpers)


def _gateway(order: Order) -> Manifest:
    listener = {"name": "http", "protocol": "HTTP", "port": _GATEWAY_PORT}
    spec = {"gatewayClassName": order.cluster.gateway_class, "listeners": [listener]}
    gateway = order.owner.make("Gateway", spec=spec)
    if picker.is_istio(order.cluster) and not order.cluster.url:
        gateway["metadata"]["annotations"] = {"networking.istio.io/service-type": "ClusterIP"}
    return gateway


def _apart(order: Order, prefill: Prefill) -> list[Manifest]:
    """A decode pod's sidecar has a prefill pod take the prompt, whose KV cache NIXL then moves."""
    owner, connector = order.owner, {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
    flags = {"kv-transfer-config": order.flags.get("kv-transfer-config", connector)}
    env = [from_the_pod("VLLM_NIXL_SIDE_CHANNEL_HOST", "status.podIP")]
    sidecar = container(
        "sidecar",
        prefill.sidecar_image,
        [
            *(f"--port={PORT}", f"--vllm-port={_BEHIND_THE_SIDECAR}"),
            *("--kv-connector=nixlv2", "--secure-proxy=false"),
        ],
        ports=[{"containerPort": PORT, "protocol": "TCP"}],
        restartPolicy="Always",
    )
    nodes = order.cluster.node_selector if prefill.node_selector is None else prefill.node_selector
    pools = {
        "prefill": (
            prefill.replicas,
            server_pod(order, flags={**flags, **prefill.vllm}, env=env, nodeSelector=dict(nodes)),
        ),
        "decode": (
            order.system.engine.replicas,
            server_pod(
                order, flags=flags, env=env, port=_BEHIND_THE_SIDECAR, initContainers=[sidecar]
            ),
        ),
    }
    return [
        owner.deployment(f"-{role}", owner.pool("servers") | {ROLE: role}, *pool)
        for role, pool in pools.items()
    ]
