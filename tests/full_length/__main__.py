"""`python -m tests.full_length CHECKOUT_OF_MLCOMMONS_INFERENCE`. It takes about half an hour."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from mlperf_check.rounds import load_round
from mlperf_check.tarball import unpack
from mlperf_submit.processes import spawn
from mlperf_submit.progress import duration
from mlperf_submit.workloads import checksum
from tests.full_length.data import generate
from tests.support.punkt import punkt_folder
from tests.support.servers import free_port, wait_for_health

WORK = Path("work/full-length").absolute()
NOT_REAL = "not applicable to a test server"


def system_file(url, tokenizer, data):
    return {
        "round": "v6.1",
        "submitter": "Test",
        "division": "closed",
        "system": {
            "id": "test-server",
            "type": "datacenter",
            "status": "rdi",
            "declared": {
                "cooling": NOT_REAL,
                "host_memory_configuration": NOT_REAL,
                "host_networking_topology": "loopback",
                "sw_notes": "A test of mlperf-submit. No model ran, and the data is generated.",
            },
        },
        "engine": {
            "kind": "endpoint",
            "urls": [url],
            "same_host": True,
            "gpus": [],
            "started_with": "python -m tests.full_length.server TOKENIZER_FOLDER PORT",
        },
        "benchmarks": {
            "llama3.1-8b": {
                "model": {"id": "test-server", "tokenizer": str(tokenizer)},
                "data": {"path": str(data), "checksum": checksum(data, like="sha256")},
                "measurements": {"weight_data_types": "fp32", "weight_transformations": NOT_REAL},
                # LoadGen rounds each run up to whole passes over the data: 6 and 3 here.
                "scenarios": {"Offline": {"target_qps": 114}, "Server": {"target_qps": 65}},
            }
        },
    }


def campaign():
    shutil.rmtree(WORK, ignore_errors=True)
    tokenizer, data = generate(WORK, load_round("v6.1").benchmarks["llama3.1-8b"].samples)
    port = free_port()
    url, system = f"http://127.0.0.1:{port}", WORK / "system.yaml"
    system.write_text(yaml.safe_dump(system_file(url, tokenizer, data), sort_keys=False))
    server = [sys.executable, "-m", "tests.full_length.server", tokenizer, str(port)]
    with spawn(server, WORK / "server.log"):
        wait_for_health(url)
        done = subprocess.run(
            [sys.executable, "-m", "mlperf_submit", "submit", system, "--workdir", WORK],
            env={**os.environ, "NLTK_DATA": str(punkt_folder())},
            stdout=subprocess.PIPE,
            text=True,
        )
    print(done.stdout)
    if done.returncode:
        sys.exit(f"The campaign exited with status {done.returncode}.")
    return Path(done.stdout.splitlines()[-1])


def judge(tools, tarball):
    unpack(tarball, WORK / "unpacked")
    options = ["--input", WORK / "unpacked", "--version", "v6.1", "--csv", WORK / "summary.csv"]
    done = subprocess.run(
        [sys.executable, "-m", "submission_checker.main", *options],
        cwd=tools,
        capture_output=True,
        text=True,
    )
    print(done.stderr)
    if done.returncode or "Results=2, NoResults=0" not in done.stderr:
        sys.exit("The official checker did not accept 2 results.")


def main():
    tools = Path(*sys.argv[1:2], "tools/submission")
    if not (tools / "submission_checker/main.py").exists():
        sys.exit("Name a checkout of mlcommons/inference: nox -s full_length -- PATH")
    started = time.monotonic()
    judge(tools, campaign())
    print(f"The official checker accepted 2 results, after {duration(time.monotonic() - started)}.")


if __name__ == "__main__":
    main()
