"""What a whole process costs, and how the figures are shown."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

OURS = (sys.executable, "-m", "mlperf_submit")


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def measure(command: Sequence[str | Path], cwd: Path, *, check: bool = True) -> Cost:
    """Every program gets a bytecode cache, as it has once installed.

    A child's peak memory starts from that of this process, so keep this one small.
    """
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(command, cwd=cwd, env=env, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if check and status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def medians(turns: Sequence[Mapping[str, Cost]]) -> dict[str, float]:
    return {
        f"{name}_{field}": statistics.median(getattr(turn[name], field) for turn in turns)
        for name in turns[0]
        for field in ("seconds", "megabytes")
    }


def show(figures: Mapping[str, float], output_format: str) -> None:
    width = max(map(len, figures))
    lines = (f"{name:{width}} {value:12,.2f}" for name, value in figures.items())
    print(json.dumps(figures, indent=2) if output_format == "json" else "\n".join(lines))
