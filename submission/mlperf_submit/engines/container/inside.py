"""The first process of a server's container: `python inside.py LIFELINE COMMAND...`

The lifeline is a pipe that the campaign holds open. Secrets come through it, so that the container
engine never stores them. It closes however the campaign ends, and then the container ends too.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

from mlperf_submit.engines.software import interpreter
from mlperf_submit.vendors import VENDORS

WRONG_GPUS = 69

_FIND_AITER = "import importlib.util as u; print(u.find_spec('aiter').origin)"


def _end_with(lifeline: IO[str]) -> None:
    lifeline.read()
    os._exit(1)  # when a container's first process ends, the kernel kills all the others


def keep_aiter_modules(vllm: str, folder: Path) -> dict[str, str]:
    """Gives the variable with which AITER keeps the modules that it compiles in `folder`."""
    python = interpreter(Path(shutil.which(vllm) or vllm))
    found = subprocess.run([python, "-c", _FIND_AITER], capture_output=True, text=True, check=True)
    folder.mkdir(exist_ok=True)
    # It then looks nowhere else, so it would compile the image's own modules again.
    for module in Path(found.stdout.strip()).parent.glob("jit/*.so"):
        if not (folder / module.name).exists():
            (folder / module.name).symlink_to(module)
    # Its locks are files in there. One that a killed server left would hang every later start.
    (folder / "build").unlink(missing_ok=True)
    (folder / "build").symlink_to(tempfile.mkdtemp())
    return {"AITER_JIT_DIR": str(folder)}


def main(path: str, *command: str) -> int:
    # A blocking open would wait for ever if the campaign is already gone.
    lifeline = os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    os.set_blocking(lifeline.fileno(), True)
    orders = json.loads(lifeline.readline())
    threading.Thread(target=_end_with, args=[lifeline], daemon=True).start()

    if gpus := orders["gpus"]:
        if fault := VENDORS[orders["vendor"]].container_fault(gpus):
            print(f"The container was to get exactly {', '.join(gpus)}, and {fault}.", flush=True)
            return WRONG_GPUS
        print(f"Confirmed inside the container: {', '.join(gpus)}", flush=True)
    env = {**os.environ, **orders["secrets"]}
    if orders["vendor"] == "amd":
        with suppress(OSError, subprocess.CalledProcessError):  # an image without AITER
            env = keep_aiter_modules(command[0], Path(orders["compiled"], "aiter")) | env
    server = subprocess.Popen(command, env=env, cwd=orders.get("folder"))
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    status = server.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
