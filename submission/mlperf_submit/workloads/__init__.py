"""The benchmarks that can be run: their data, their protocol and their metric."""

from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from mlperf_check.rounds import Benchmark
from mlperf_submit.errors import BadInput
from mlperf_submit.protocols import PROTOCOLS
from mlperf_submit.runs import ACCURACY
from mlperf_submit.workloads import agentic, gptj, llama, qwen_vl, reasoning, whisper
from mlperf_submit.workloads.base import Workload

WORKLOADS = {
    "deepseek-r1": reasoning.DEEPSEEK_R1,
    "gpt-oss-120b": reasoning.GPT_OSS,
    "gptj-99": gptj.GPT_J,
    "gptj-99.9": gptj.GPT_J,
    "llama2-70b-99": llama.LLAMA2_70B,
    "llama2-70b-99.9": llama.LLAMA2_70B,
    "llama2-70b-interactive-99": llama.LLAMA2_70B,
    "llama2-70b-interactive-99.9": llama.LLAMA2_70B,
    "llama3.1-405b": llama.LLAMA31_405B,
    "llama3.1-8b": llama.LLAMA31_8B,
    "llama3.1-8b-edge": llama.LLAMA31_8B_EDGE,
    "qwen3-vl-235b-a22b": qwen_vl.QWEN3_VL,
    "whisper": whisper.WHISPER,
}


def workload_for(rules: Benchmark) -> Workload | None:
    """Find a round's benchmark, or the one that it is like. None if it cannot be run or scored."""
    workload = WORKLOADS.get(rules.workload) or agentic.WORKLOADS.get(rules.workload)
    if workload and workload.protocol == "beams" and not rules.sampling.beams:
        return replace(workload, protocol="whole answers")
    return workload


def request_for(rules: Benchmark, role: str) -> dict[str, Any]:
    """Give the round's decoding rules as the fields of a request, for the data of this role."""
    workload = workload_for(rules)
    assert workload
    most = rules.max_new_tokens
    if role == ACCURACY:
        most = rules.accuracy_max_new_tokens or most
    temperature = rules.temperature if rules.sends_temperature else None
    # The order of the fields, and 1 for 1.0, are part of the request's bytes and so of its key.
    fields = {"max_tokens": most, "min_tokens": None, "language": None, "temperature": temperature}
    request = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in (fields | asdict(rules.sampling)).items()
        if value is not None
    }
    ignored = request.keys() - {"max_tokens", *PROTOCOLS[workload.protocol].applies}
    if rules.accuracy_max_new_tokens and ACCURACY not in workload.files:
        ignored.add("accuracy_max_new_tokens")
    if ignored:
        message = f"The round sets {', '.join(sorted(ignored))}, which {rules.workload} cannot use."
        raise BadInput(message, "Correct the round file.")
    if (most or 0) < (least := rules.sampling.min_tokens or 1):
        message = f"The round must give {rules.workload} a max_new_tokens of {least} or more."
        raise BadInput(message, "Correct the round file.")
    return request
