"""Plays kube-proxy, a gateway's controller and KServe, as far as their manifests' meaning goes."""

from contextlib import ExitStack
from itertools import count

import aiohttp
from aiohttp import web

from tests.support.servers import serving

_ADDRESSES = (f"127.3.0.{n}" for n in count(1))
_GATEWAYS, _POOLS = "gateway.networking.k8s.io/v1", "inference.networking.k8s.io/v1"


def _true(*names):
    stamp = {"lastTransitionTime": "2026-01-01T00:00:00Z", "reason": "Done", "message": ""}
    return [{"type": name, "status": "True", **stamp} for name in names]


class Operators(ExitStack):
    def __init__(self, plane, kubelet):
        super().__init__()
        self.plane, self.kubelet, self._seen, self.namespace = plane, kubelet, set(), None

    def sync(self):
        for version, plural, act in (
            ("v1", "services", self._service),
            (_GATEWAYS, "httproutes", self._route),
            ("serving.kserve.io/v1beta1", "inferenceservices", self._inference_service),
            ("serving.kserve.io/v1alpha2", "llminferenceservices", self._llm_service),
        ):
            for found in self.plane.items(self._path(version, plural)) if self.namespace else ():
                if found["metadata"]["uid"] not in self._seen:
                    self._seen.add(found["metadata"]["uid"])
                    act(found)

    def _path(self, version, *rest):
        top = "apis" if "/" in version else "api"
        return "/".join(["", top, version, "namespaces", self.namespace, *rest])

    def _report(self, found, status):
        path = self._path(
            found["apiVersion"], f"{found['kind'].lower()}s", found["metadata"]["name"]
        )
        self.plane.call("PATCH", f"{path}/status", {"status": status}, allow=[404])

    def _service(self, service):
        spec = service["spec"]
        self._balance(spec["selector"], spec["clusterIP"], spec["ports"][0]["port"])

    def _route(self, route):
        (parent,), (rule,) = route["spec"]["parentRefs"], route["spec"]["rules"]
        gateway = self.plane.call("GET", self._path(_GATEWAYS, "gateways", parent["name"]))
        name = rule["backendRefs"][0]["name"]
        pool = self.plane.call("GET", self._path(_POOLS, "inferencepools", name))["spec"]
        self.plane.call("GET", self._path("v1", "services", pool["endpointPickerRef"]["name"]))
        address = next(_ADDRESSES)
        self._balance(
            pool["selector"]["matchLabels"], address, gateway["spec"]["listeners"][0]["port"]
        )
        self._report(
            gateway, {"addresses": [{"value": address}], "conditions": _true("Programmed")}
        )
        accepted = {"parentRef": parent, "controllerName": "example.com/test"}
        self._report(
            route, {"parents": [accepted | {"conditions": _true("Accepted", "ResolvedRefs")}]}
        )

    def _inference_service(self, service):
        pod = dict(service["spec"]["predictor"])
        version, name = "serving.kserve.io/v1alpha1", pod.pop("model")["runtime"]
        pod |= self.plane.call("GET", self._path(version, "servingruntimes", name))["spec"]
        labels = {"serving.kserve.io/inferenceservice": service["metadata"]["name"]}
        url = self._serve(service, labels, pod["minReplicas"], pod)
        self._report(service, {"address": {"url": url}, "conditions": _true("Ready")})

    def _llm_service(self, service):
        name, spec = service["metadata"]["name"], service["spec"]
        labels = {
            "app.kubernetes.io/name": name,
            "app.kubernetes.io/component": "llminferenceservice-workload",
        }
        prefix = f"/{self.namespace}/{name}"
        url = self._serve(service, labels, spec["replicas"], spec["template"], prefix)
        addresses = [{"url": url}, {"url": url + prefix}]
        self._report(service, {"addresses": addresses, "conditions": _true("Ready")})

    def _serve(self, owner, labels, replicas, pod, prefix=""):
        about = owner["metadata"]
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        metadata = {  # as KServe does, it passes on the labels and the annotations
            **{key: about[key] for key in ("labels", "annotations")},
            "name": f"{about['name']}-{about['uid'][:5]}",
            "ownerReferences": [reference | {"name": about["name"], "uid": about["uid"]}],
        }
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        self.plane.call(
            "POST", self._path("apps/v1", "deployments"), {"metadata": metadata, "spec": spec}
        )
        return self._balance(labels, next(_ADDRESSES), 8000, prefix)

    def _balance(self, selector, host, port, prefix=""):
        namespace, turns = self.namespace, count()

        async def relay(request):
            servers = self.kubelet.servers(namespace, selector)
            prefill = self.kubelet.servers(namespace, selector | {"llm-d.ai/role": "prefill"})
            if not (others := [server for server in servers if server not in prefill]):
                raise web.HTTPServiceUnavailable
            path, body = request.path.removeprefix(prefix), await request.read()
            async with aiohttp.ClientSession() as client:
                if prefill and body:
                    first = await request.json() | {"max_tokens": 1, "stream": False}
                    await (await client.post(prefill[0].url + path, json=first)).read()
                url = others[next(turns) % len(others)].url + path
                answer = await client.request(request.method, url, data=body)
                response = web.StreamResponse(status=answer.status)
                response.content_type = answer.content_type
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response

        app = web.Application()
        app.router.add_route("*", prefix + "/{path:.*}", relay)
        return self.enter_context(serving(app, host=host, port=port))
