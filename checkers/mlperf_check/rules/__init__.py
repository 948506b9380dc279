"""The rules, in files by subject. Importing a file registers its rules."""

from mlperf_check.rules import accuracy, audit, files, metadata, performance
from mlperf_check.rules.registry import result_rule, submitter_rule

__all__ = ["accuracy", "audit", "files", "metadata", "performance", "result_rule", "submitter_rule"]
