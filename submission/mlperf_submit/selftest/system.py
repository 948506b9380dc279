"""The system file of a selftest: a rehearsal of llama3.1-8b, in the open division."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import psutil
import yaml

from mlperf_submit.config import System
from mlperf_submit.config.load import load_system
from mlperf_submit.config.lock import lock_path, write_lock
from mlperf_submit.engines import engine_kind
from mlperf_submit.engines.container.locking import lock_of
from mlperf_submit.engines.server import OnThisMachine
from mlperf_submit.runs import Devices
from mlperf_submit.selftest.recorder import gpu_memory
from mlperf_submit.selftest.weights import CONTEXT, Shape

_ROUND = "v6.1"  # whose seeds are in the installed LoadGen
_HEADER = "# Written by `mlperf-submit selftest`. The weights are random: no run is a result.\n"
_ON_A_CPU = {"dtype": "float32", "enforce-eager": True, "kv-cache-memory-bytes": "128M"}
_SHARE_OF_A_GPU = 0.85  # of its free memory
_SHARE_OF_THE_HOST = 0.5  # likewise, where a GPU does not tell of memory of its own


@dataclass(frozen=True)
class EngineChoice:
    """The vLLM to try. With nothing given, it is the one that the `local` engine would use."""

    system: System | None = None
    executable: str | None = None
    image: str | None = None

    def __post_init__(self) -> None:
        if self.system and not isinstance(engine_kind(self.system), OnThisMachine):
            raise self.system.document.error(
                ("engine", "kind"),
                f"selftest starts vLLM on this machine, and the {self.kind} engine does not.",
                "Run selftest without SYSTEM, on the machine that has the GPUs.",
            )

    @property
    def kind(self) -> str:
        if self.system:
            return self.system.engine.kind
        return "container" if self.image else "local"

    @property
    def copies(self) -> int:
        """How many copies of the model share the load."""
        replicas = self.system.engine.replicas if self.system else 1
        return replicas * int(self.parallel_sizes.get("data-parallel-size", 1))

    @property
    def folders(self) -> list[Path]:
        """Those of the user's that an error could name."""
        folders = [Path(self.system.document.path).parent] if self.system else []
        own = self.system.engine.executable if self.system else self.executable
        return [*folders, Path(own).parent.parent] if own else folders

    @property
    def parallel_sizes(self) -> dict[str, Any]:
        """The flags that spread a server over the system's GPUs. Others may not suit this model."""
        flags = self.system.benchmarks[0].scenarios[0].vllm if self.system else {}
        names = (f"{kind}-parallel-size" for kind in ("tensor", "pipeline", "data"))
        return {name: flags[name] for name in names if name in flags}


def write_system(folder: Path, choice: EngineChoice, shape: Shape, flags: dict[str, Any]) -> System:
    """Write and load the system file for the model and the prompts in `folder`."""
    engine = {"kind": choice.kind, "executable": choice.executable, "base_image": choice.image}
    benchmark = {
        "benchmark": "llama3.1-8b",
        "model": str(folder / "model"),
        "data": str(folder / "prompts.json"),
        "vllm": {"max-model-len": CONTEXT, **flags, **choice.parallel_sizes},
        "scenarios": {"Offline": {"target_qps": 1}, "Server": {"target_qps": 1}},
    }
    content = {
        "round": _ROUND,
        "submitter": "selftest",
        "division": "open",
        "rehearsal": {
            "always": True,
            "samples": shape.samples,
            "max_new_tokens": shape.answer_tokens,
        },
        "system": {"id": "selftest", "type": "datacenter", "status": "rdi"},
        "engine": {key: value for key, value in engine.items() if value},
        "benchmarks": {"random-weights": benchmark},
    }
    path = folder / "selftest.yaml"
    path.write_text(_HEADER + yaml.safe_dump(content, sort_keys=False))
    system = load_system(path)
    if theirs := choice.system:
        system = replace(system, engine=theirs.engine)
        # With a copy of its lock, the image that was built for it is found.
        if (lock := lock_of(theirs)).base_image:
            write_lock(lock_path(path), msgspec.structs.replace(lock, benchmarks={}))
    return replace(system, engine=replace(system.engine, retries=0))  # a fault is to show


def fit_to(devices: Devices) -> tuple[dict[str, Any], float]:
    """Give vLLM's flags for the memory that is free, and the bytes of it that weights may take."""
    if not devices.vendor:
        return dict(_ON_A_CPU), psutil.virtual_memory().available / 4
    told, host = gpu_memory(devices.vendor), psutil.virtual_memory()
    budgets = []  # each GPU's bytes for vLLM, and in all
    for handle in devices.handles:
        if handle in told:
            used, total = told[handle]
            budgets.append(((total - used) * _SHARE_OF_A_GPU, total))
        else:
            budgets.append((host.available * _SHARE_OF_THE_HOST, host.total))
    share = min(budget / total for budget, total in budgets)
    least = share * min(total for _, total in budgets)
    # The other half is for the KV cache, the activations and the graphs.
    return {"gpu-memory-utilization": round(share, 2)}, least / 2
