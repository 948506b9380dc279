"""MLPerf Endpoints curves with the real client: a rehearsal, and one at full length."""

import json
import os
import shutil
import subprocess
import sys

import yaml

from mlperf_submit.digests import checksum
from mlperf_submit.processes import spawn
from mlperf_submit.resources import bundled
from tests.full_length.data import articles
from tests.full_length.team import GENERATED, NOT_REAL
from tests.rehearsals.__main__ import WORK
from tests.support.punkt import punkt_folder
from tests.support.servers import free_port, wait_for_health

MODEL = "llama3_1-8b"


def submit(folder, checkout, engine, benchmark, **more):
    declared = dict.fromkeys(("host_memory_configuration", "filesystem"), NOT_REAL)
    declared |= {"cooling": "air", "sw_notes": "A test of mlperf-submit, which is never submitted."}
    system = {
        "round": "endpoints-v1.0",
        "submitter": "Test",
        "division": "standardized",
        "endpoints_checkout": str(checkout),
        "system": {"id": "test", "status": "rdi", "declared": declared},
        "engine": engine,
        "benchmarks": {MODEL: benchmark},
        **more,
    }
    (path := folder / "system.yaml").write_text(yaml.safe_dump(system, sort_keys=False))
    command = [sys.executable, "-m", "mlperf_submit", "submit", path, "--workdir", folder]
    env = os.environ | {"NLTK_DATA": str(punkt_folder())}
    done = subprocess.run([*command, "--format=json"], env=env, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nThe curve in {folder} failed.")
    return json.loads(done.stdout)


def rehearse(checkout):
    """A whole curve on real vLLM, with the demo's small model and its articles."""
    shutil.rmtree(folder := WORK / "curve", ignore_errors=True)
    folder.mkdir(parents=True)
    demo = yaml.safe_load((bundled("systems") / "demo.yaml").read_text())["benchmarks"]
    benchmark = {key: demo["llama3.1-8b"][key] for key in ("model", "vllm")}
    benchmark["data"] = str(bundled("systems") / demo["llama3.1-8b"]["data"])
    rehearsal = {"always": True, "max_new_tokens": 32}
    done = submit(folder, checkout, {"kind": "local", "gpus": []}, benchmark, rehearsal=rehearsal)
    print(f"The rehearsal has {len(done['results'])} points: {done['tarball']}")


def at_full_length(checkout):
    """A curve by all the rules, against the paced test server. It resumes after a kill."""
    folder = WORK / "full-curve"
    data, model, port = (
        articles(folder / "inputs")["performance"],
        folder / "inputs/model",
        free_port(),
    )
    server = ["-m", "tests.full_length.server", MODEL, model, str(port), "curve"]
    engine = {
        "kind": "endpoint",
        "urls": [f"http://127.0.0.1:{port}"],
        "same_host": True,
        "gpus": [],
        "started_with": "python -m tests.full_length.server BENCHMARK TOKENIZER PORT HOST",
    }
    benchmark = {
        "model": {"id": "test-server", "tokenizer": str(model)},
        "data": {"path": str(data), "checksum": checksum(data, "sha256"), "made_from": GENERATED},
        "measurements": {"weight_data_types": "fp32", "weight_transformations": "none"},
        # A point above 32 must run twice as long, so this curve has only one.
        "points": [20, 22, 24, 26, 28, 32, 40],
        "curve": {"steady": False},
    }
    with spawn([sys.executable, *server], folder / "server.log"):
        wait_for_health(engine["urls"][0])
        # The last cohort that can adopt the only published seed set.
        done = submit(folder, checkout, engine, benchmark, cohort="2026-12-C0")
    if errors := [finding for finding in done["findings"] if finding["severity"] == "error"]:
        sys.exit(f"MLCommons' checker has errors: {errors}")
    print(f"MLCommons' checker passed {len(done['results'])} points: {done['tarball']}")
