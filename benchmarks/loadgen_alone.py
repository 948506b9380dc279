"""Runs a folder's job with a system that answers at once, to show what LoadGen itself holds."""

import sys
from pathlib import Path

import msgspec

from mlperf_submit.harness import loadgen
from mlperf_submit.harness.bodies import Prompts
from mlperf_submit.harness.job import JOB, Job

_AT_A_TIME = 1000


def _answer(ids: list[int], _: list[int]) -> None:
    for start in range(0, len(ids), _AT_A_TIME):
        loadgen.report(b"1234", [], [(one, 0, 4, 1) for one in ids[start : start + _AT_A_TIME]])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    loadgen.run_test(job, folder, len(Prompts(Path(job.prompts))), _answer)
