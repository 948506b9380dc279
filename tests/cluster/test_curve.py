"""An Endpoints curve that MLCommons' real client makes in a Job, with stand-in servers for pods."""

import os
from pathlib import Path

import pytest
from huggingface_hub import constants

from mlperf_submit.drivers.endpoints.client import open_client
from mlperf_submit.progress import Progress
from mlperf_submit.scoring import sentences
from mlperf_submit.suites.endpoints import their_checker
from tests.cluster.conftest import DIGEST
from tests.support.bundles import LLAMA
from tests.support.punkt import write_blank

CHECKOUT = os.environ.get("MLPERF_SUBMIT_TEST_CLIENT", "")
WHY = "MLPERF_SUBMIT_TEST_CLIENT does not name a checkout of mlcommons/endpoints"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster"), pytest.mark.timeout(1800)]


@pytest.mark.skipif(not CHECKOUT, reason=WHY)
def test_a_job_makes_a_curve_and_its_run_folders_are_brought_back(site, endpoints_checker):
    project, client = site.project, open_client(Path(CHECKOUT), is_exact=True)
    client.provide(Progress())
    site.claim("store", volume := project.root / "volume")
    write_blank(volume / "cache" / sentences.data_dir().name)
    for tool in (client.folder, their_checker.folder()):  # so that the Job installs nothing
        (volume / "cache" / tool.name).symlink_to(tool)
    site.settings["job"] = {"image": f"harness{DIGEST}", "claim": "store"}
    del project.benchmark["scenarios"], project.file["system"]["type"]
    project.file |= {"round": "endpoints-v1.0", "division": "standardized"}
    project.file |= {"endpoints_checkout": CHECKOUT, "benchmarks": {LLAMA: project.benchmark}}
    project.engine["replicas"] = 2
    project.engine["env"] = {"HF_MODULES_CACHE": f"{constants.HF_HOME}/modules"}  # with ROUGE's

    done = project.report("submit")
    assert len(done["results"]) == 7
    assert Path(done["tarball"]).parent == Path(done["run_folders"]).parent == project.store.parent
    logs = list(Path(done["run_folders"]).glob(f"{LLAMA}/r*/events.jsonl"))
    assert len(logs) == 7
    for log in logs:
        there = volume / "work/box" / log.relative_to(project.store.parent)
        assert log.read_bytes() == there.read_bytes() != b""
    assert not project.store.exists()
