"""The files by which the campaign and a run's process talk."""

from pathlib import Path
from typing import Any

import msgspec

from mlperf_submit.responses import Protocol

JOB = "job.json"
STATUS = "status.json"
LATENCIES = "latencies.bin"  # for the live view: each sample's TTFT and TPOT, as float32 seconds


class Job(msgspec.Struct, frozen=True):
    loadgen_name: str
    scenario: str
    seeds: dict[str, int]
    accuracy: bool
    audit: bool
    prompts: str  # the file
    protocol: Protocol
    end_tokens: tuple[int, ...]
    omits_first_token: bool
    request: dict[str, Any]  # every field of a request but the prompt
    urls: tuple[str, ...]
    api_key_env: str | None
    max_in_flight: int


class Status(msgspec.Struct):
    issued: int = 0
    completed: int = 0
    tokens: int = 0
    silence: float = 0  # seconds since anything came, while samples wait
    failure: str | None = None
    is_breakdown: bool = False  # whether that failure may pass

    def write(self, folder: Path) -> None:
        draft = folder / f"{STATUS}.new"
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(folder / STATUS)


def read_status(folder: Path) -> Status:
    path = folder / STATUS
    return msgspec.json.decode(path.read_bytes(), type=Status) if path.exists() else Status()
