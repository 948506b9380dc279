"""KServe's two forms. In both vLLM fetches the model itself, as it does in the others."""

from mlperf_submit.engines.kubernetes.manifests import picker
from mlperf_submit.engines.kubernetes.manifests.base import Labels, Order, Owner, Stack
from mlperf_submit.engines.kubernetes.manifests.pods import server_pod

_NO_TIMEOUT_SECONDS = 7 * 24 * 3600  # KServe has no way to say none, and its default is 60
_OF_THE_RUNTIME = ("containers", "volumes")


def inference_service(order: Order) -> Stack:
    owner, replicas = order.owner, order.system.engine.replicas
    pod = server_pod(order, "kserve-container")
    (server,) = pod["containers"]
    # KServe reads a runtime's container as a Go template.
    server["args"] = [word.replace("{{", "{{`{{`}}") for word in server["args"]]
    for variable in (variable for variable in server["env"] if "value" in variable):
        variable["value"] = variable["value"].replace("{{", "{{`{{`}}")
    runtime = {"supportedModelFormats": [{"name": "vLLM"}], "multiModel": False}
    runtime |= {key: pod.pop(key) for key in _OF_THE_RUNTIME}
    predictor = {
        "minReplicas": replicas,
        "maxReplicas": replicas,
        "timeout": _NO_TIMEOUT_SECONDS,
        "model": {"modelFormat": {"name": "vLLM"}, "runtime": owner.name},
        **pod,
    }
    service = owner.make("InferenceService", spec={"predictor": predictor})
    # A plain Deployment, with neither Knative's proxy nor an autoscaler in the measurement.
    service["metadata"]["annotations"] = {
        "serving.kserve.io/deploymentMode": "Standard",
        "serving.kserve.io/autoscalerClass": "none",
    }
    service["metadata"]["labels"]["networking.kserve.io/visibility"] = "cluster-local"
    objects = [owner.make("ServingRuntime", spec=runtime), service]
    return Stack(objects, predictors(owner), replicas, service)


def predictors(owner: Owner) -> Labels:
    return {"serving.kserve.io/inferenceservice": owner.name}


def llm_inference_service(order: Order) -> Stack:
    """KServe adds the pool, the picker and a route with no timeout, from its own presets."""
    owner, model, replicas = order.owner, order.model, order.system.engine.replicas
    scheduler = {
        "config": {"inline": picker.configuration(order.cluster)},
        "template": {"containers": [{"name": "main", "image": order.cluster.picker_image}]},
    }
    spec = {
        "model": {"name": model.id, "uri": f"{'file' if model.folder else 'hf'}://{model.id}"},
        "storageInitializer": {"enabled": False},
        "replicas": replicas,
        "router": {"gateway": {}, "route": {}, "scheduler": scheduler},
        "template": server_pod(order, "main"),
    }
    service = owner.make("LLMInferenceService", spec=spec)
    helpers = [llm_pods(owner, "router-scheduler")]
    return Stack([service], llm_pods(owner, "workload"), replicas, service, helpers)


def llm_pods(owner: Owner, component: str) -> Labels:
    component = f"llminferenceservice-{component}"
    return {"app.kubernetes.io/name": owner.name, "app.kubernetes.io/component": component}
