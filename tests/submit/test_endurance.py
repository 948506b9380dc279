"""Nothing but a fault of the run itself loses it, and a store outlives its machine."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import replace

import pytest
from aiohttp import web

from mlperf_submit.engines.stand_in.__main__ import echoing
from mlperf_submit.engines.stand_in.app import StandIn
from tests.support.project import COMMAND, Project
from tests.support.servers import serving, wait_for


@contextmanager
def endpoint(project, instead):
    """`instead` gets each page's path and the count of requests so far, and may give an answer."""
    requests = []

    @web.middleware
    async def gateway(request, handler):
        if request.method == "POST":
            requests.append(request)
        elif (answer := instead(request, len(requests))) is not None:
            return answer
        return await handler(request)

    app = StandIn(replace(echoing(project.model), version="1")).application()
    app.middlewares.append(gateway)
    project.only("Offline")
    with serving(app) as url:
        project.engine.update(kind="endpoint", urls=[url])
        yield requests


@pytest.mark.parametrize("status", [503, 429, None])
def test_every_page_may_fail_twice_before_between_and_after_the_runs(project, status):
    failures = {}

    def flaky(request, requests):
        moment = (request.path, requests)
        failures[moment] = failures.get(moment, 0) + 1
        if failures[moment] > 2 or requests not in (0, 8):
            return None
        if not status:
            request.transport.abort()
        return web.Response(status=status or 200)

    with endpoint(project, flaky) as requests:
        done = project.run("run", project.save())
    assert (done.returncode, len(requests)) == (0, 8), done.stderr
    pages = {(page, count) for page in ("/metrics", "/v1/models", "/version") for count in (0, 8)}
    assert all(failures[page] > 2 for page in pages)


def test_a_page_that_stays_down_fails_the_run_and_is_named(project):
    def down(request, requests):
        return web.Response(status=503) if requests and request.path == "/metrics" else None

    project.engine["stall_seconds"] = 1
    with endpoint(project, down):
        done = project.submit()
    assert (done.returncode, "/metrics gives HTTP 503" in done.stderr) == (4, True)
    assert project.attempts("run.json") == []


def test_an_endpoint_that_is_upgraded_between_runs_gives_no_tarball(project):
    def upgraded(request, requests):
        if requests > 4 and request.path == "/version":
            return web.json_response({"version": "2"})
        return None

    with endpoint(project, upgraded):
        done = project.submit()
    assert (done.returncode, "engine vLLM was 1 and is 2" in done.stderr) == (4, True)
    assert (len(project.attempts("run.json")), list(project.root.rglob("*.tar.gz"))) == (1, [])


@pytest.mark.parametrize("connect", [os.pipe, pty.openpty])
def test_a_campaign_outlives_its_pipe_or_its_terminal(project, connect):
    project.only("Offline")
    ours, theirs = connect()
    command = [*COMMAND, "submit", project.save()]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=project.root, stdout=theirs, stderr=theirs, env=env) as it:
        os.close(theirs)
        wait_for(project.attempts)
        os.close(ours)
        it.send_signal(signal.SIGHUP)
    assert (it.returncode, len(list(project.root.rglob("*.tar.gz")))) == (0, 1)
    assert len(project.attempts()) == 2


def test_a_copy_of_the_store_is_reported_and_packaged_with_a_correction(project, tmp_path_factory):
    def files(output):
        with tarfile.open(output["tarball"]) as tar:
            return {file.name: tar.extractfile(file).read() for file in tar if file.isfile()}

    def without_digests(tree):
        """The system file's folder in src/ is named after its content."""
        digest = re.search(r"src/box-(\w+)", " ".join(tree))[1]
        return {
            name.replace(digest, ""): content.replace(digest.encode(), b"")
            for name, content in tree.items()
        }

    with endpoint(project, lambda *_: None):
        project.engine.update(same_host=True, gpus=[], started_with="vllm serve")
        there = files(project.report("submit"))
    laptop = Project(tmp_path_factory.mktemp("laptop"))
    shutil.copytree(project.store, laptop.store)
    for folder in (project.root / "inputs", project.store.parent, laptop.root / "inputs"):
        shutil.rmtree(folder)
    laptop.file = project.file
    report = json.loads(laptop.run("report", "work/system", "--format=json").stdout)
    assert report["results"][0]["score"] > 0

    assert files(laptop.report("submit")) == there
    laptop.file["system"]["declared"] = {"cooling": "liquid"}
    here, there = (without_digests(one) for one in (files(laptop.report("submit")), there))
    changed = {name.rpartition("/")[2] for name in here if here[name] != there[name]}
    assert changed == {"box.json", "box.origins.json", "box.yaml", "REHEARSAL.md"}
    assert json.loads(here["open/Acme/systems/box.json"])["cooling"] == "liquid"
