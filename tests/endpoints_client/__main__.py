"""`python -m tests.endpoints_client CHECKOUT_OF_MLCOMMONS_ENDPOINTS [PART]...`

Runs the real client. `record` writes what the stand-in is held to, `campaign` rehearses Llama
on the stand-in server, and `vision` rehearses Qwen3-VL on real vLLM with a small model. `curve`
rehearses an MLPerf Endpoints curve on real vLLM. `full-curve` takes hours, and runs only if named.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from mlperf_submit.drivers.endpoints.client import open_client
from mlperf_submit.drivers.endpoints.configuration import REPORT
from mlperf_submit.drivers.endpoints.execute import LOG
from mlperf_submit.engines.stand_in.__main__ import echoing
from mlperf_submit.engines.stand_in.app import StandIn
from mlperf_submit.progress import Progress
from mlperf_submit.workloads import WORKLOADS
from tests.endpoints_client import cases, curves
from tests.rehearsals.__main__ import SAMPLES, WORK, rehearse, vision
from tests.support.servers import serving

QWEN, LLAMA = "qwen3-vl-235b-a22b", "llama3.1-8b"


def record(checkout):
    client = open_client(checkout, is_exact=True)
    client.provide(Progress())
    os.environ[cases.KEY_VARIABLE] = cases.KEY
    recorded = {"client": client.version, "cases": {}}
    for name in cases.CASES:
        with TemporaryDirectory() as scratch:
            recorded["cases"][name] = found = cases.observe(name, client, Path(scratch))
            print(f"{name}: {found.get('cause', 'recorded')}", flush=True)
            run = Path(scratch, "run")
            if any(cases.KEY.encode() in p.read_bytes() for p in run.rglob("*") if p.is_file()):
                sys.exit("A file holds the API key.")
            if name == "tokens":
                lines = (run / LOG).read_text().splitlines()
                recorded["log"] = [one for one in lines if "hase" in one or "Streaming: T" in one]
                config = yaml.safe_load((run / REPORT / "config.yaml").read_text())
                recorded["configuration"] = cases.fields(config)
    cases.RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")


def top(checkout):
    return {"round": "v6.1", "reference_checkout": None, "endpoints_checkout": str(checkout)}


def campaign(checkout):
    written = WORKLOADS[LLAMA].write_stand_in(inputs := WORK / "client-inputs", 8)
    with serving(StandIn(echoing(inputs / "model")).application()) as url:
        engine = {"kind": "endpoint", "urls": [url], "started_with": "the stand-in server"}
        scenarios = {"Offline": {"target_qps": 20}, "Server": {"target_qps": 20}}
        files = {"model": str(inputs / "model"), "data": str(written["performance"])}
        benchmark = {**files, "client": "endpoints", "scenarios": scenarios}
        rehearse(LLAMA, checkout, lambda _: (top(checkout) | {"engine": engine}, benchmark))


def on_real_vllm(checkout):
    if not SAMPLES.is_dir():
        sys.exit("Set MLPERF_SUBMIT_TEST_DATA for the vision rehearsal.")

    def prepare(folder):
        theirs, benchmark = vision(folder)
        scenarios = {"Offline": {"target_qps": 1}, "Server": {"target_qps": 1}}
        return theirs | top(checkout), benchmark | {"client": "endpoints", "scenarios": scenarios}

    rehearse(QWEN, checkout, prepare)


PARTS = {"record": record, "campaign": campaign, "vision": on_real_vllm, "curve": curves.rehearse}
LONG_PARTS = {"full-curve": curves.at_full_length}

if __name__ == "__main__":
    every = PARTS | LONG_PARTS
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(every):
        sys.exit(f"Run: nox -s endpoints_client -- ENDPOINTS_CHECKOUT [{'] ['.join(every)}]")
    for part in sys.argv[2:] or PARTS:
        every[part](Path(sys.argv[1]).absolute())
