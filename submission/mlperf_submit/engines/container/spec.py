"""A container's settings, as the SDK takes them and as a command line spells them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from docker.types import DeviceRequest, Mount

from mlperf_submit.runs import Devices

# Relabelling a model cache for SELinux would change the user's files, and GPUs need this anyway.
_NO_LABELS = "label=disable"


@dataclass(frozen=True)
class Bind:
    source: Path
    target: Path
    read_only: bool = True


@dataclass(frozen=True)
class Spec:
    """It shares the host's network, so that no proxy stands between LoadGen and the server."""

    image: str
    command: tuple[str, ...]
    devices: Devices = field(default_factory=Devices)
    env: Mapping[str, str] = field(default_factory=dict)
    binds: tuple[Bind, ...] = ()
    shm_size: str | None = None  # None shares the host's memory; Podman refuses both together
    cpus: str | None = None
    numa_nodes: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)

    def for_the_sdk(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "image": self.image,
            "entrypoint": [self.command[0]],
            "command": list(self.command[1:]),
            "environment": dict(self.env),
            "labels": dict(self.labels),
            "mounts": [
                Mount(str(bind.target), str(bind.source), "bind", bind.read_only)
                for bind in self.binds
            ],
            "cpuset_cpus": self.cpus,
            "cpuset_mems": self.numa_nodes,
            "network_mode": "host",
            "security_opt": [_NO_LABELS],
            **({"shm_size": self.shm_size} if self.shm_size else {"ipc_mode": "host"}),
        }
        if self.devices.vendor == "nvidia":
            request = DeviceRequest(device_ids=list(self.devices.handles), capabilities=[["gpu"]])
            settings["device_requests"] = [request]
        elif self.devices.vendor == "amd":
            settings["devices"] = [f"{node}:{node}:rwm" for node in self._amd_nodes]
        return settings

    def for_a_command_line(self, runtime: str) -> list[str]:
        """What follows `run` or `create`."""
        return [
            *("--network=host", f"--security-opt={_NO_LABELS}"),
            f"--shm-size={self.shm_size}" if self.shm_size else "--ipc=host",
            *(
                [f"--cpuset-cpus={self.cpus}", f"--cpuset-mems={self.numa_nodes}"]
                if self.cpus
                else []
            ),
            *self._device_options(runtime),
            *(f"--env={name}={value}" for name, value in self.env.items()),
            *(f"--label={name}={value}" for name, value in self.labels.items()),
            *(f"--volume={b.source}:{b.target}{':ro' * b.read_only}" for b in self.binds),
            *(f"--entrypoint={self.command[0]}", self.image, *self.command[1:]),
        ]

    @property
    def _amd_nodes(self) -> tuple[str, ...]:
        return ("/dev/kfd", *self.devices.handles)

    def _device_options(self, runtime: str) -> Iterator[str]:
        vendor, handles = self.devices.vendor, self.devices.handles
        if vendor == "nvidia" and runtime == "podman":
            yield from (f"--device=nvidia.com/gpu={uuid}" for uuid in handles)
        elif vendor == "nvidia":
            yield f'--gpus="device={",".join(handles)}"'
        elif vendor == "amd":
            yield from (f"--device={node}" for node in self._amd_nodes)
            if runtime == "podman":  # without root, the user's render group would be dropped
                yield "--annotation=run.oci.keep_original_groups=1"
