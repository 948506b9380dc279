"""A real control plane on loopback: etcd, the API server, the controllers and the scheduler."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests
import yaml

from mlperf_submit.processes import spawn
from tests.support.servers import free_port, wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
CONTROLLERS = (
    "deployment,replicaset,job,garbagecollector,serviceaccount,persistentvolume-binder,"
    "root-ca-cert-publisher"
)
MERGE = {"Content-Type": "application/merge-patch+json"}


@dataclass
class Plane:
    folder: Path
    port: int
    token: str

    def __post_init__(self):
        self.url, self.certificate = f"https://127.0.0.1:{self.port}", self.folder / "tls.crt"
        self.session = requests.Session()
        self.session.trust_env, self.session.verify = False, str(self.certificate)
        self.session.headers["Authorization"] = f"Bearer {self.token}"

    def call(self, method, path, body=None, allow=()):
        headers = MERGE if method == "PATCH" else {}
        response = self.session.request(method, self.url + path, json=body, headers=headers)
        assert response.ok or response.status_code in allow, response.text
        return response.json() if response.ok else None

    def items(self, path):
        return (self.call("GET", path, allow=[404]) or {"items": []})["items"]

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig(self, path, namespace="default", token=None):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "it", "user": "it", "namespace": namespace}
        content = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token or self.token}}],
            "contexts": [{"name": "it", "context": context}],
        }
        path.write_text(json.dumps(content))
        return path

    def install(self, *definitions):
        path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        for definition in definitions:
            self.call("POST", path, definition)
        for name in (definition["metadata"]["name"] for definition in definitions):
            wait_for(lambda name=name: _is_established(self.call("GET", f"{path}/{name}")))

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self.session.get(f"{self.url}/readyz").ok
        return False


def _is_established(definition):
    conditions = definition["status"].get("conditions") or []
    return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)


def definitions_in(folder):
    return [yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in folder.glob("*.yaml")]


@contextmanager
def control_plane(programs, folder):
    key, plane = folder / "tls.key", Plane(folder, free_port(), secrets.token_hex())
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=it -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", plane.certificate]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{plane.token},admin,1,system:masters\n")
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    login = f"--kubeconfig={plane.kubeconfig(folder / 'kubeconfig')}"
    quiet = (login, "--secure-port=0", "--leader-elect=false")
    with ExitStack() as stack:

        def start(name, *flags):
            stack.enter_context(
                spawn([programs / name, *flags], folder / f"{name}.log", None, None, 1)
            )

        start(
            "etcd",
            *(f"--data-dir={folder / 'etcd'}", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        )
        start(
            "kube-apiserver",
            *(f"--etcd-servers={clients}", f"--secure-port={plane.port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(f"--tls-cert-file={plane.certificate}", f"--tls-private-key-file={key}"),
            *(f"--token-auth-file={folder / 'tokens.csv'}", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            f"--service-account-issuer={plane.url}",
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.1.0.0/24"),
            "--disable-admission-plugins=TaintNodesByCondition",
            # WebSockets then reach the kubelet as they are, and it need not speak SPDY.
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
        )
        wait_for(plane.is_ready, 120)
        start("kube-controller-manager", *quiet, f"--controllers={CONTROLLERS}")
        start("kube-scheduler", *quiet)
        yield plane
