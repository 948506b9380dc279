"""Starts a folder's job, and exits as LoadGen hands over its query: the least that it holds."""

import os
import sys
from pathlib import Path

import msgspec

from mlperf_submit.harness import loadgen
from mlperf_submit.harness.bodies import Prompts
from mlperf_submit.harness.job import JOB, Job

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
    loadgen.run_test(job, folder, len(Prompts(Path(job.prompts))), lambda *_: os._exit(0))
