"""Workers, replicas, Offline's order, and what a run records."""

import csv
import os
import re
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlperf_submit.drivers.loadgen import driver, sut
from mlperf_submit.drivers.loadgen.watch import ClientLoad
from mlperf_submit.engines import counters, engine_kind, server
from mlperf_submit.engines.base import Service
from mlperf_submit.errors import NotReady
from mlperf_submit.probe import host
from mlperf_submit.runs import Requests
from tests.support.project import write
from tests.support.servers import wait_for


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


@pytest.fixture
def own_vllm(project):
    """The stand-in as a local engine, which keeps the file's rates and can be bound to a node."""
    command = project.root / "vllm"
    stand_in = f'exec {sys.executable} -m mlperf_submit.engines.stand_in "$@"'
    command.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo 0.32.0 && exit\n{stand_in}')
    command.chmod(0o755)
    project.engine.update(kind="local", executable="./vllm", gpus=[])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 5), st.data())
def test_no_batch_and_no_sort_crosses_a_pass(lengths, size, data):
    count = len(lengths)
    indices = data.draw(st.lists(st.integers(0, count - 1), max_size=30))
    batches = list(sut.batches(indices, count, size, lengths))
    assert all(len(b) <= size and len({place // count for place in b}) == 1 for b in batches)
    places = [place for batch in batches for place in batch]
    assert sorted(places) == list(range(len(indices)))
    keys = [(place // count, -lengths[indices[place]]) for place in places]
    assert keys == sorted(keys)


def test_workers_grow_with_the_load_as_far_as_the_cores_allow(monkeypatch):
    def workers(scenario, rate, interval=1):
        requests = Requests("", "tokens", {}, (), False, 300)
        return driver.workers_for(
            SimpleNamespace(scenario=scenario, rate=rate, stream_interval=interval), requests
        )

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    assert workers("Server", 10) == 1
    assert workers("Offline", 4000) < workers("Server", 4000, 16) < workers("Server", 4000)
    assert workers("Server", 10**6) == 64


@pytest.mark.skipif(not server.NODES.exists(), reason="this kernel has no NUMA")
def test_replicas_and_workers_share_a_run_and_its_tokens_add_up(project, own_vllm):
    project.only("Server")
    project.engine.update(replicas=2, numa=[0, 0])
    project.benchmark["harness"] = {"workers": 3, "coalesce_queries": True}
    done = project.submit()
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    folder = project.run_folder("Server", "accuracy")
    assert driver.read_detail(folder).get("requested_server_coalesce_queries") is True
    series = {}
    for row in rows(folder / "metrics.csv"):
        if row["name"] == "vllm:generation_tokens_total":
            series.setdefault(row["server"], []).append(float(row["value"]))
    assert sorted(series) == ["0", "1"]
    assert all(values[-1] > 0 for values in series.values())
    readme = next(project.store.glob("tree/*/*/results/*/*/Server/README.md")).read_text()
    ports = set(re.findall(r"taskset --cpu-list .* --port (.+) &", readme))
    assert ports == {'"${PORT:-8000}"', "$((${PORT:-8000} + 1))"}
    assert "tokens were counted, and the servers generated" in readme


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ("H100", [("0,1", "0-7"), ("2,3", "8-15")]),
        ("MI300X", [("0,1", "8-15"), ("2,3", "0-7")]),  # HIP numbers them from the other end
    ],
)
def test_each_replica_gets_its_gpus_and_their_node(
    project, install_gpus, monkeypatch, card, expected
):
    def places():
        system = project.load()
        return server.place_replicas(
            system.engine, engine_kind(system).hardware(system).choice.devices
        )

    monkeypatch.setattr(host, "ROOT", project.root)
    monkeypatch.setattr(server, "NODES", project.root)
    install_gpus(*[card] * 4)
    project.benchmark["vllm"] = {"tensor-parallel-size": 2}
    project.engine.update(replicas=2, numa=True)
    with pytest.raises(NotReady, match="does not say which NUMA node"):
        places()
    nodes = {f"sys/bus/pci/devices/0000:0{n + 1}:00.0/numa_node": n // 2 for n in range(4)}
    write(project.root, {**nodes, "node0/cpulist": "0-7", "node1/cpulist": "8-15"})
    assert [(",".join(place.devices.ids), place.cpus) for place in places()] == expected
    project.engine["numa"] = [0, 2]
    with pytest.raises(NotReady, match="no processors on NUMA node 2"):
        places()


@pytest.mark.parametrize(
    ("card", "expected"),
    [("H100", ["97", "693.0", "1680", "power cap"]), ("MI300X", ["97", "740", "1800", ""])],
)
def test_the_gpus_in_use_are_recorded(project, install_gpus, card, expected):
    install_gpus(card, card, card)
    project.engine["gpus"], project.benchmark["vllm"] = [1], {}
    devices, path = (
        engine_kind(system := project.load()).hardware(system).choice.devices,
        project.root / "gpus.csv",
    )
    with counters.recording(project.root, Service((), "", 0, ""), devices):
        wait_for(lambda: len(rows(path)) > 1)
    assert {tuple(row.values())[1:] for row in rows(path)} == {(*devices.handles, *expected)}


@pytest.mark.parametrize(
    ("reading", "words"),
    [
        ((30, 50, 0.001), []),
        ((95, 50, 0.001), ["LoadGen's process was over 85% busy for 20%"]),
        ((30, 99, 0.5), ["A request worker was over 85% busy for 20%"]),
        ((30, 50, 0.5), ["A request worker ran over 20 ms late for 20%"]),
    ],
)
def test_a_client_near_its_limit_is_reported(tmp_path, reading, words):
    load = ClientLoad(tmp_path, _readings=[(5, 5, 0)] * 8 + [reading] * 2)
    found = load.warnings(is_timed_closely=True)
    assert [warning.partition(" of the run")[0] for warning in found] == words


@pytest.mark.whole_campaign
def test_the_clients_load_is_recorded(project, own_vllm):
    project.only("Server")
    project.benchmark["scenarios"]["Server"]["target_qps"] = 0.5
    assert project.submit().returncode == 0
    found = rows(project.run_folder("Server", "performance") / "client.csv")
    assert all(float(row["busiest_worker_cpu"]) >= 0 <= float(row["lag_ms"]) for row in found)
    assert int(found[0]["samples"]) < int(found[-1]["samples"])
