"""One module a benchmark: its data, its sampling and its metric."""

from mlperf_submit.workloads import llama31_8b
from mlperf_submit.workloads.base import Sample, Workload, checksum

__all__ = ["WORKLOADS", "Sample", "Workload", "checksum"]

WORKLOADS = {"llama3.1-8b": llama31_8b.WORKLOAD}
