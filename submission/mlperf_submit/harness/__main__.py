"""One run, in a process of its own: `python -m mlperf_submit.harness RUN_FOLDER`."""

import asyncio
import os
import resource
import sys
import traceback
from pathlib import Path

import msgspec

from mlperf_submit.harness.job import JOB, Job
from mlperf_submit.harness.sut import SystemUnderTest


async def _run(folder: Path) -> None:
    code = 1
    try:
        job = msgspec.json.decode((folder / JOB).read_bytes(), type=Job)
        status = await SystemUnderTest(job, folder).run()
        code = 1 if status.failure else 0
    except Exception:  # noqa: BLE001
        traceback.print_exc()  # which fails too on a full disk
        sys.stderr.flush()
    finally:
        # LoadGen has no way to abort. An ordinary exit would wait for its thread for ever.
        os._exit(code)


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each open request is a socket
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(_run(Path(sys.argv[1])))
