"""Asks a vLLM server about itself."""

import http.client
import os
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec

from mlperf_submit.errors import NotReady
from mlperf_submit.runs import Service, Tunnel

T = TypeVar("T")


class ModelCard(msgspec.Struct, frozen=True):
    id: str
    max_model_len: int
    root: str | None = None


class _Models(msgspec.Struct):
    data: list[ModelCard]


class _Version(msgspec.Struct):
    version: str


@dataclass(frozen=True)
class Api:
    url: str
    api_key_env: str | None = None
    tunnel: Tunnel | None = None

    def get(self, path: str, timeout: float = 30) -> bytes:
        """Goes straight to the server, as the harness does: no proxy, and no redirect."""
        parts = urlsplit(self.url)
        kind = (
            http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        )
        key = os.environ[self.api_key_env].strip() if self.api_key_env else None
        fix = "Check engine.urls, and that each leads straight to a running vLLM server."
        fix = "See the pod's log." if self.tunnel else fix
        try:
            connection = kind(parts.netloc, timeout=timeout)
            try:
                if self.tunnel:
                    connection.sock = self.tunnel.connect()
                    connection.sock.settimeout(timeout)
                headers = {"Authorization": f"Bearer {key}"} if key else {}
                connection.request("GET", parts.path + path, headers=headers)
                response = connection.getresponse()
                body = response.read()
            finally:
                connection.close()
        except (OSError, OverflowError, UnicodeError, http.client.HTTPException) as error:
            raise NotReady(f"{self.url}{path} does not answer: {error}.", fix) from None
        if response.status in (401, 403):
            fix = "Export the server's API key, and name that variable in engine.api_key_env."
        if response.status != 200:
            raise NotReady(f"{self.url}{path} gives HTTP {response.status}.", fix)
        return body

    def is_healthy(self) -> bool:
        try:
            self.get("/health", timeout=2)
        except NotReady:
            return False
        return True

    def version(self) -> str:
        return self._json("/version", _Version).version

    def model(self, name: str) -> ModelCard:
        """The served model that goes by `name`, or that was loaded from it."""
        cards = self._json("/v1/models", _Models).data
        if card := next((card for card in cards if name in (card.id, card.root)), None):
            return card
        raise NotReady(
            f"{self.url} does not serve {name}, but: {', '.join(card.id for card in cards)}.",
            "Set model.id to the served name. If that is no name on the hub, set model.tokenizer.",
        )

    def _json(self, path: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.get(path), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{self.url}{path} does not answer as vLLM does: {error}."
            raise NotReady(message, "Check engine.urls.") from None


def servers_of(service: Service) -> list[Api]:
    """Each server on its own, since counters that are read through a balancer mean nothing."""
    behind = [Api(f"http://{t.name}", service.api_key_env, t) for t in service.tunnels]
    return behind or [Api(url, service.api_key_env) for url in service.urls]
