"""Checks an MLPerf Inference submission. It reads files and does nothing else.

The interface is `mlperf-submit check`. Every module here is private.
"""
