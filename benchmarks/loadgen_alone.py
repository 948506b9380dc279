"""Runs a folder's job with a system that answers at once, to show what LoadGen itself holds."""

import sys
import threading
from pathlib import Path

import msgspec

from mlperf_submit.harness import loadgen
from mlperf_submit.harness.bodies import Prompts
from mlperf_submit.harness.job import JOB, Job

_AT_A_TIME = 1000
_RELEASE_SECONDS = 2  # for those lists to be freed


def _take(ids: list[int], _: list[int]) -> None:
    """The ids are evenly spaced addresses, so nothing need be kept of LoadGen's lists."""
    spaced = range(ids[0], ids[-1] + 1, ids[1] - ids[0])
    assert len(spaced) == len(ids)
    threading.Timer(_RELEASE_SECONDS, _answer, [spaced]).start()


def _answer(ids: range) -> None:
    for start in range(0, len(ids), _AT_A_TIME):
        loadgen.report(b"1234", [], [(one, 0, 4, 1) for one in ids[start : start + _AT_A_TIME]])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    loadgen.run_test(job, folder, len(Prompts(Path(job.prompts))), _take)
