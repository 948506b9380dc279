"""Prints the folders that a local vLLM needs on PATH: `python -m ... SYSTEM BENCHMARK SCENARIO`

A result's README uses it, since only the auditor's machine knows where `fetch` has put vLLM.
"""

import os
import sys
from pathlib import Path

from mlperf_submit.config.load import load_system
from mlperf_submit.engines import local, software
from mlperf_submit.errors import BadInput, Error, NotReady


def folders(file: str, benchmark: str, scenario: str) -> str:
    system = load_system(Path(file))
    names = {(b.name, str(s.name)): s.setup for b in system.benchmarks for s in b.scenarios}
    if (benchmark, scenario) not in names:
        raise BadInput(f"There is no {benchmark} {scenario}.", "Spell them as in results/.", file)
    setup = system.setup(names[benchmark, scenario])
    devices = local.KIND.hardware(setup).choice.devices
    if not (installation := local.installation_of(setup.engine, devices)):
        raise NotReady("vLLM is not installed yet.", "Follow the recipe's README up to `fetch`.")
    programs = (installation.executable, software.interpreter(installation.executable))
    return os.pathsep.join(str(program.parent) for program in programs)


if __name__ == "__main__":
    try:
        print(folders(*sys.argv[1:]))
    except Error as error:
        sys.exit(f"error: {error}\nfix: {error.fix}")
