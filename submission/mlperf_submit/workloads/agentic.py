"""MLPerf Endpoints' agentic benchmarks: recorded conversations of a coding agent, replayed.

Only MLCommons' client can send and score them, so they are read here just to be counted.
"""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import msgspec

from mlperf_submit.runs import Reference
from mlperf_submit.workloads import stand_ins
from mlperf_submit.workloads.base import MAIN, DataFile, Reading, Sample, Script, Workload
from mlperf_submit.workloads.tables import read_rows

_NAME = "mlperf_agentic_inference_dataset"
_TRAJECTORIES = DataFile.of_mlcommons(
    f"{_NAME}.jsonl",
    _NAME,
    "sha256:1beb24c882122df96571cf11b390acbea388944038bc55c78b891475459014ae",
    service="https://endpoints.mlcommons-storage.org",
)


@dataclass(frozen=True)
class Agent:
    """What one model's requests hold, and what its servers need."""

    repository: str
    sampling: Mapping[str, object]  # by the client's names. The rules allow no other.
    tool_parser: str  # this and the next as vLLM names them
    reasoning_parser: str
    swe_bench: Mapping[str, object] = field(default_factory=dict)  # more settings of its scorer


AGENTS = {
    "qwen3_6-35b-a3b": Agent(
        "Qwen/Qwen3.6-35B-A3B",
        {
            "temperature": 1.0,
            "top_k": 20,
            "top_p": 0.95,
            "repetition_penalty": 1.0,
            "presence_penalty": 1.5,
            "chat_template_kwargs": {"preserve_thinking": True},
        },
        "qwen3_coder",
        "qwen3",
        {"swebench_template": "qwen_tools"},
    ),
    "kimi-k3": Agent(
        "moonshotai/Kimi-K3", {"temperature": 1.0, "top_p": 1.0}, "kimi_k3", "kimi_k3"
    ),
    "deepseek-v4_1-flash": Agent(
        "deepseek-ai/DeepSeek-V4.1-Flash",
        {
            "temperature": 1.0,
            "top_k": 0,
            "top_p": 0.95,
            "chat_template_kwargs": {"thinking": True, "reasoning_effort": "max"},
        },
        "deepseek_v41",
        "deepseek_v41",
    ),
}


@dataclass(frozen=True)
class Trajectory(Sample):
    turns: int = 0  # the requests that it makes


class _Message(msgspec.Struct):
    conversation_id: str | int
    role: str


def _read(path: Path, reading: Reading) -> list[Sample]:
    messages = read_rows(path, _Message, reading)
    turns = Counter(one.conversation_id for one in messages if one.role != "assistant")
    return [Trajectory(Reference(str(name)), turns=count) for name, count in turns.items()]


def _write_stand_in(folder: Path, count: int) -> dict[str, Path]:
    """Each conversation has a question, a tool's result and two answers."""
    articles = stand_ins.articles()
    stand_ins.write_word_model(folder / "model", (row["input"] for row in articles))
    command = {"name": "bash", "arguments": '{"cmd": "cat news.txt"}'}  # which the client scores
    call = {"id": "1", "type": "function", "function": command}
    lines = []
    for number, row in enumerate(islice(cycle(articles), count)):
        words = row["input"].split()
        question, result = " ".join(words[:24]), " ".join(words[24:48])
        messages: list[dict[str, object]] = [
            {"role": "user", "system": "You summarise the news.", "content": question},
            {"role": "assistant", "content": question, "tool_calls": [call]},
            {"role": "tool", "tool_results": [{"tool_call_id": "1", "content": result}]},
            {"role": "assistant", "content": row["output"]},
        ]
        for turn, message in enumerate(messages, start=1):
            lines.append(json.dumps({"conversation_id": f"c{number}", "turn": turn, **message}))
    (path := folder / "trajectories.jsonl").write_text("\n".join(lines) + "\n")
    return {MAIN: path}


WORKLOADS = {
    name: Workload(
        model=agent.repository,
        files={MAIN: _TRAJECTORIES},
        protocol="chat",
        metric="agentic",
        read=_read,
        write_stand_in=_write_stand_in,
        script=Script("", ""),
    )
    for name, agent in AGENTS.items()
}
