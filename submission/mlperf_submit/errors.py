"""The ways in which a command stops early. `cli` maps each to its exit code."""

from mlperf_check.errors import BadInput, Error

__all__ = ["BadInput", "Breakdown", "Error", "NotReady", "RunFailed"]


class NotReady(Error):
    """The machine, a dependency or a server is not in a state to run."""


class RunFailed(Error):
    """A run began and did not give a result that can be used."""


class Breakdown(RunFailed):
    """The server, the network or the harness broke, so the same run may well succeed."""
