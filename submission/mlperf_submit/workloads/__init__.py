"""The benchmarks that can be run: their data, their sampling and their metric."""

from mlperf_submit.workloads import gptj, llama, qwen_vl, reasoning, whisper
from mlperf_submit.workloads.base import (
    INTERACTIVE,
    MAIN,
    DataFile,
    Media,
    Reading,
    Sample,
    Workload,
)

__all__ = ["INTERACTIVE", "MAIN", "WORKLOADS", "DataFile", "Media", "Reading", "Sample", "Workload"]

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
