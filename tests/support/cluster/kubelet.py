"""Plays the kubelet of every node. A container is a process with its volumes, under bubblewrap.

`vllm` is the stand-in server. An image with no command, such as the picker's, only counts as ready.
"""

import asyncio
import json
import os
import ssl
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import psutil
from aiohttp import web

from mlperf_submit.engines.api import Api

_ADDRESSES = (f"127.2.{n // 250}.{n % 250 + 1}" for n in count())
_MOUNTED_IN = ("home", "mnt", "opt")  # so each is made afresh, with what it has on this machine


class Container:
    """The first of a pod."""

    def __init__(self, kubelet, pod):
        self.kubelet, self.pod, self.spec = kubelet, pod, pod["spec"]["containers"][0]
        self.namespace, self.address = pod["metadata"]["namespace"], next(_ADDRESSES)
        self.folder = kubelet.plane.folder / pod["metadata"]["uid"]
        self.log, self.restarts, self.process, self.is_up = [], 0, None, False
        self.is_stopping, self.is_server = False, self.spec.get("command") == ["vllm"]
        self.env, self.waiting = self._environment()
        if "missing" in self.spec["image"]:
            self.waiting = {"reason": "ImagePullBackOff", "message": "manifest unknown"}
        self.sandbox = list(self._sandbox())
        if not self.waiting and "command" in self.spec:
            self.start()

    def start(self):
        words = [word.replace("$$", "$") for word in self.spec["command"] + self.spec["args"]]
        if self.is_server:  # it also stands for any sidecar, which has the port
            words[:1] = [sys.executable, "-m", "mlperf_submit.engines.stand_in"]
            words += ["--host", self.address, "--port", "8000"]
        self.is_up, self.process = False, self.run(words, stderr=subprocess.STDOUT)
        self._reader = threading.Thread(target=self._keep_log, args=[self.process], daemon=True)
        self._reader.start()

    def run(self, words, **streams):
        command = [*self.sandbox, *words]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, **streams)

    def stop(self):
        if self.process and self.process.poll() is None:
            with suppress(psutil.Error):
                while not (inside := psutil.Process(self.process.pid).children()):
                    if self.process.poll() is not None:
                        return
                inside[0].terminate()

    def _keep_log(self, process):
        for line in process.stdout:
            self.log.append((f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z", line.decode()))

    def status(self):
        code = self.process and self.process.poll()
        ended = {"terminated": {"exitCode": code}}
        own, phase = {"state": {"running": {}}, "ready": True}, "Running"
        if code is not None:
            self._reader.join()
        if self.waiting:
            own, phase = {"state": {"waiting": self.waiting}, "ready": False}, "Pending"
        elif code is not None and self.pod["spec"]["restartPolicy"] == "Never":
            own, phase = {"state": ended, "ready": False}, "Failed" if code else "Succeeded"
        elif code is not None and self.is_up:
            self.restarts += 1
            self.start()
            own = {"state": {"running": {}}, "lastState": ended, "ready": False}
        elif code is not None:
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            own = {"state": waiting, "lastState": ended, "ready": False}
        elif self.is_server and self.kubelet.holds_servers:
            own["ready"] = False
        elif self.is_server:
            self.is_up = own["ready"] = self.is_up or Api(self.url).is_healthy()
        image = self.spec["image"]
        pulled = image if "@" in image else f"{image.partition(':')[0]}@sha256:{'7' * 64}"
        own |= {"name": self.spec["name"], "image": image, "imageID": pulled}
        return {
            "phase": phase,
            "podIP": self.address,
            "conditions": [{"type": "Ready", "status": str(own["ready"])}],
            "containerStatuses": [own | {"restartCount": self.restarts}],
        }

    @property
    def url(self):
        return f"http://{self.address}:8000"

    def _get(self, kind, name):
        path = f"/api/v1/namespaces/{self.namespace}/{kind}/{name}"
        return self.kubelet.plane.call("GET", path, allow=[404])

    def _environment(self):
        env = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(self.kubelet.plane.port),
            **self.kubelet.gpus_for(self),
        }
        for variable in self.spec.get("env", []):
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            if secret and not self._get("secrets", secret["name"]):
                message = f'secret "{secret["name"]}" not found'
                return env, {"reason": "CreateContainerConfigError", "message": message}
            env[variable["name"]] = variable.get("value", "").replace("$$", "$")
        return env, None

    def _sandbox(self):
        yield from ("bwrap", "--dev", "/dev", "--dir", "/run")
        for top in Path("/").iterdir():
            if top.name not in ("dev", "run"):
                for path in top.iterdir() if top.name in _MOUNTED_IN else [top]:
                    yield from ("--dev-bind-try", path, path)
        yield from ("--ro-bind", sys.prefix, "/opt/mlperf-submit/env")
        volumes = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", [])}
        for mount in self.spec.get("volumeMounts", []):
            source, place = self._volume(volumes[mount["name"]]), mount["mountPath"]
            yield "--ro-bind" if mount.get("readOnly") else "--bind"
            yield from (source, place.replace("/var/run/", "/run/"))
        yield from ("--chdir", self.spec.get("workingDir", "/"))

    def _volume(self, volume):
        plane, files = self.kubelet.plane, {}
        if claim := volume.get("persistentVolumeClaim"):
            name = self._get("persistentvolumeclaims", claim["claimName"])["spec"]["volumeName"]
            volume = plane.call("GET", f"/api/v1/persistentvolumes/{name}")["spec"]
        if "hostPath" in volume:
            return volume["hostPath"]["path"]
        if config := volume.get("configMap"):
            data = self._get("configmaps", config["name"])["data"]
            files = {item["path"]: data[item["key"]] for item in config["items"]}
        elif "projected" in volume:
            token = plane.token_of(self.namespace, self.pod["spec"]["serviceAccountName"])
            files = {"token": token, "namespace": self.namespace}
            files["ca.crt"] = plane.certificate.read_text()
        (folder := self.folder / volume["name"]).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder


class Kubelet:
    def __init__(self, plane, gpu_doubles):
        self.plane, self._doubles = plane, gpu_doubles
        self.containers, self.cards, self._told = {}, {}, {}
        self.holds_servers = False  # as if their model were still loading
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.tls.load_cert_chain(plane.certificate, plane.folder / "tls.key")
        self.app = web.Application()
        self.app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self._logs)
        self.app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", self._exec)
        self.app.router.add_route("*", "/portForward/{namespace}/{pod}", self._forward)

    def add_node(self, name, port, labels, resource=None, gpus=0, card=None):
        """Without a `card` of the doubles, no driver answers there."""
        room = {"cpu": "128", "memory": "1Ti", "pods": "100"}
        room |= {resource: str(gpus)} if resource else {}
        info = {"osImage": "Test Linux 9", "kernelVersion": "5.14.0"}
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "nodeInfo": info | {"containerRuntimeVersion": "cri-o://1.34.0"},
        }
        node = {"metadata": {"name": name, "labels": labels}, "status": status}
        self.plane.call("POST", "/api/v1/nodes", node)
        self.cards[name] = card

    def gpus_for(self, container):
        limits, node = (
            container.spec["resources"].get("limits", {}),
            container.pod["spec"]["nodeName"],
        )
        if not (held := int(limits.get("nvidia.com/gpu", 0))) or not self.cards[node]:
            return {}
        return {
            "LD_LIBRARY_PATH": str(self._doubles),
            "TEST_GPUS": ",".join([self.cards[node]] * held),
            "TEST_SERIAL": container.address,
        }

    def sync(self):
        pods = self.plane.items("/api/v1/pods")
        for pod in (pod for pod in pods if "nodeName" in pod["spec"]):
            about = pod["metadata"]
            key = about["namespace"], about["name"]
            path = "/api/v1/namespaces/{}/pods/{}".format(*key)
            if (
                key not in self.containers
                or self.containers[key].pod["metadata"]["uid"] != about["uid"]
            ):
                self.containers[key] = Container(self, pod)
            container = self.containers[key]
            if "deletionTimestamp" in about:
                if self._stopped(container):
                    self._tell(path, container, {"phase": "Failed"}, pod)
                    self.plane.call("DELETE", f"{path}?gracePeriodSeconds=0", allow=[404])
            else:
                self._tell(path, container, container.status(), pod)

    def _stopped(self, container):
        if not container.is_stopping:
            container.is_stopping, container.is_up = True, False
            container.stop()
        return container.process is None or container.process.poll() is not None

    def _tell(self, path, container, status, pod):
        if self._told.get(container) != status and pod["status"]["phase"] in ("Pending", "Running"):
            self.plane.call("PATCH", f"{path}/status", {"status": status}, allow=[404])
            self._told[container] = status

    def servers(self, namespace, selector=None):
        return [
            container
            for (own, _), container in list(self.containers.items())
            if own == namespace and container.is_up
            if (selector or {}).items() <= container.pod["metadata"]["labels"].items()
        ]

    def _container(self, request):
        return self.containers[request.match_info["namespace"], request.match_info["pod"]]

    async def _logs(self, request):
        asked, lines = request.query, self._container(request).log
        lines = [line for line in lines if line[0][:19] >= asked.get("sinceTime", "")[:19]]
        shown = [f"{stamp} {text}" if "timestamps" in asked else text for stamp, text in lines]
        return web.Response(text="".join(shown[-int(asked.get("tailLines", 0)) :]))

    async def _exec(self, request):
        socket, given = await _accept(request), b""
        if "input" in request.query:
            given = (await socket.receive_bytes())[1:]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self._container(request).run(request.query.getall("command"), **pipes)
        out, err = await asyncio.to_thread(process.communicate, given)
        status = json.dumps({"status": "Failure" if process.returncode else "Success"})
        for channel, data in enumerate((out, err, status.encode()), start=1):
            await socket.send_bytes(bytes([channel]) + data)
        await socket.close()
        return socket

    async def _forward(self, request):
        socket, port = await _accept(request), int(request.query["port"])
        for channel in range(2):
            await socket.send_bytes(struct.pack("<BH", channel, port))
        try:
            reader, writer = await asyncio.open_connection(self._container(request).address, port)
        except OSError as error:
            await socket.send_bytes(b"\1" + str(error).encode())
            return socket

        async def answer():
            while data := await reader.read(2**16):
                await socket.send_bytes(b"\0" + data)

        answering = asyncio.create_task(answer())
        try:
            async for message in socket:
                writer.write(message.data[1:])
        finally:
            answering.cancel()
            writer.close()
        return socket


async def _accept(request):
    socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
    await socket.prepare(request)
    return socket
