"""A third vendor needs its module and an entry in the table, and nothing else."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mlperf_submit.config.editor_schema import editor_schema
from mlperf_submit.engines import builds, vllm_env
from mlperf_submit.engines.container import images
from mlperf_submit.engines.container.containers import Spec
from mlperf_submit.engines.kubernetes.census import take_census
from mlperf_submit.engines.kubernetes.manifests import first_stack
from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.probe import host
from mlperf_submit.probe.cluster import describe_cluster
from mlperf_submit.probe.description import describe
from mlperf_submit.probe.devices import choose_gpus
from mlperf_submit.probe.hardware import probe_hardware
from mlperf_submit.processes import spawn
from mlperf_submit.progress import Progress
from mlperf_submit.vendors import VENDORS
from tests.support.gpus.acme import Acme
from tests.support.servers import wait_for


@pytest.fixture(autouse=True)
def acme(install_gpus, project, monkeypatch):
    install_gpus()  # of the other vendors
    project.benchmark["vllm"] = {"tensor-parallel-size": 2}
    monkeypatch.setattr(host, "ROOT", project.root / "kernel")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setitem(VENDORS, "acme", Acme())


def test_it_is_probed_and_described(project):
    system = project.load()
    values = describe(system, probe_hardware(choose_gpus(system)), {"vLLM": "1.2"}).values
    assert values["accelerators_per_node"] == "2"
    assert values["accelerator_model_name"] == "Acme Rocket 1 64GB"
    assert values["accelerator_interconnect_topology"] == "AcmeSwitch"
    assert values["other_software_stack"] == "vLLM 1.2, Acme driver 1.5"


def test_its_gpus_are_recorded_during_a_run(tmp_path):
    path = tmp_path / "gpus.csv"
    with spawn(VENDORS["acme"].watch_command(path, ["/dev/zero"]), tmp_path / "log"):
        wait_for(lambda: path.exists() and path.read_text().count("\n") > 1)
    header, row, *_ = path.read_text().splitlines()
    assert header == "time,gpu,busy_percent,watts,megahertz,throttled_by"
    assert row.endswith(",/dev/zero,50,100.0,900,")


def test_a_container_gets_its_image_and_the_chosen_gpu(project, monkeypatch):
    monkeypatch.setenv("ACME_VISIBLE_DEVICES", "1")
    project.benchmark["vllm"] = {}
    devices = choose_gpus(project.load()).devices
    spec = Spec("image", ("vllm",), devices)
    options = [word for word in spec.for_a_command_line("docker") if word.startswith("--device")]
    assert options == ["--device=/dev/full", "--device=/dev/zero"]
    assert spec.for_the_sdk()["devices"] == ["/dev/full:/dev/full:rwm", "/dev/zero:/dev/zero:rwm"]
    base = images.bases()[builds.fitting(devices, {}).target]
    assert base == f"localhost/vllm-acme:v{vllm_env.VERSION}"
    assert VENDORS["acme"].container_fault(devices.handles) is None
    assert "/dev/acme7" in VENDORS["acme"].container_fault(["/dev/acme7"])


def in_a_pod(pod, container, command, given):
    """Runs the probe where it can import none of this project's code."""
    isolated = "import sys; sys.modules['mlperf_submit'] = sys.modules['tests'] = None\n"
    command = [sys.executable, "-I", "-c", isolated + command[2], *command[3:]]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout


def refused(*arguments):
    raise NotReady("This user may not run commands in pods.", "Ask for the right.")


@pytest.mark.parametrize(("execute", "driver"), [(in_a_pod, "1.5"), (refused, "1.4")])
def test_its_pods_are_scheduled_and_described(project, execute, driver):
    volumes = {str(project.root): {"claim": "inputs"}}
    settings = {"image": f"vllm@sha256:{'a' * 64}", "gpu": "acme", "volumes": volumes}
    project.engine |= {"kind": "kubernetes", "cluster": settings}
    spec = first_stack(project.load()).objects[0]["spec"]["template"]["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {"acme.example/gpu": "2"}

    labels = {"acme.example/model": "Acme R1", "acme.example/driver": "1.4"}
    node = {"metadata": {"labels": labels}}
    cluster = SimpleNamespace(get=lambda kind, name: node, version=lambda: "1.34", execute=execute)
    pod = {"metadata": {"name": "a"}, "spec": spec | {"nodeName": "one"}, "status": {}}
    hardware = describe_cluster(take_census(cluster, [pod], lambda pod: "1.2", Progress()))
    assert hardware.facts["accelerators_per_node"].value == "2"
    assert hardware.facts["accelerator_model_name"].value == "Acme Rocket 1 64GB"
    assert hardware.choice.drivers == {"Acme driver": driver}


def test_the_table_gives_the_choices_in_a_system_file(project):
    project.engine |= {"kind": "kubernetes", "cluster": {"gpu": "acne"}}
    with pytest.raises(BadInput) as refusal:
        project.load()
    assert re.search("^fix: .*acme", str(refusal.value), re.MULTILINE)
    choices = editor_schema()["$defs"]["cluster"]["properties"]["gpu"]["enum"]
    assert choices == ["nvidia", "amd", "other", "acme", "none"]
