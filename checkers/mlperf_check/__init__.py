"""Checks an MLPerf Inference submission. It reads files and does nothing else.

The names here are the public interface. Every module inside the package is private.
"""

from mlperf_check.engine import check
from mlperf_check.errors import BadInput
from mlperf_check.findings import Figure, Finding, Report, Verdict

__all__ = ["BadInput", "Figure", "Finding", "Report", "Verdict", "check"]
