"""From one YAML file to a checked MLPerf Inference submission.

The interface is the `mlperf-submit` command. Every module here is private.
"""

__version__ = "0.1.0"
