"""How `engine:` under a benchmark or a scenario is read, and the examples that use it."""

import pytest

from mlperf_submit.config.load import find_system_file, load_system, system_from_text
from mlperf_submit.engines import server
from mlperf_submit.engines.container.containers import Spec
from mlperf_submit.errors import BadInput, NotReady
from mlperf_submit.runs import Devices
from tests.support.project import write

FILE = """\
round: v6.1
submitter: Acme
division: closed
system: {id: box, type: datacenter, status: available}
engine: %s
benchmarks:
  llama3.1-8b:
    model: org/name
    data: data.json
    engine: %s
    scenarios:
      Server:
        engine: %s
"""
IMAGE = f"vllm@sha256:{'a' * 64}"
CLUSTER = f"{{kind: kubernetes, cluster: {{image: {IMAGE}, namespace: a, %s}}}}"
JOB = CLUSTER % f"job: {{image: {IMAGE}, claim: store}}"


def engine(*layers):
    return system_from_text(FILE % layers, "a.yaml", rehearse=False).engine


@pytest.mark.parametrize(
    ("layers", "alone"),
    [
        (
            (
                "{kind: local, env: {A: 1, B: 1, C: 1}}",
                "{env: {B: 2.0, C: 2}}",
                "{env: {C: ' 3'}}",
            ),
            "{kind: local, env: {A: 1, B: 2.0, C: ' 3'}}",
        ),
        (("{kind: local, gpus: [0, 1]}", "{gpus: [2]}", ""), "{kind: local, gpus: [2]}"),
        (
            ("{kind: local, replicas: 2, env: {A: 1, B: 1}}", "{replicas: }", "{env: {A: }}"),
            "{kind: local, env: {B: 1}}",
        ),
        (("{kind: local, env: {A: 1}}", "{env: }", "{}"), "{kind: local, env: {A: 1}}"),
        (
            ("{kind: container, base_image: a, replicas: 2}", "", "{kind: local}"),
            "{kind: local, replicas: 2}",
        ),
        (
            ("{kind: endpoint}", "", "{urls: [http://127.0.0.1:1]}"),
            "{kind: endpoint, urls: [http://127.0.0.1:1]}",
        ),
        (
            (CLUSTER % "resources: {cpu: 1}", "{cluster: {resources: {memory: 1Gi}}}", ""),
            CLUSTER % "resources: {cpu: 1, memory: 1Gi}",
        ),
    ],
)
def test_layers_read_as_one_mapping(layers, alone):
    assert engine(*layers) == engine(alone, "", "")


@pytest.mark.parametrize(
    ("layers", "line", "words"),
    [
        (("{kind: local}", "{replicas: two}", ""), 10, "whole number"),
        (("{kind: local}", "", "{base_image: a}"), 13, "this one is local"),
        (("{kind: local, numa: [0]}", "{replicas: 2}", ""), 5, "2 replica(s)"),
        (("{kind: local}", "{cpus: [0, 1]}", ""), 10, "2 set(s) of processors"),
        (("{kind: local, cpus: [0]}", "{env: {VLLM_CPU_OMP_THREADS_BIND: 0}}", ""), 5, "too"),
        (("{kind: local}", "{kind: endpoint}", ""), 10, "needs its servers"),
        (("{kind: local}", "{kind: simulated}", ""), 10, "one tarball"),
        (("{kind: local}", "", "{env: {HF_TOKEN: abc}}"), 13, "secret"),
        ((CLUSTER % "", "{cluster: {attach: {port: 1}}}", ""), 10, "has no selector"),
        ((JOB, "", "{cluster: {namespace: b}}"), 13, "one namespace"),
        ((JOB, "{cluster: {job: {claim: other}}}", ""), 10, "under the top engine"),
    ],
)
def test_an_error_in_a_layer_has_its_line(layers, line, words):
    with pytest.raises(BadInput) as caught:
        engine(*layers)
    assert (caught.value.line, words in f"{caught.value} {caught.value.fix}") == (line, True)


def test_each_of_amds_scenarios_has_its_own_variables():
    system = load_system(find_system_file("8xmi355x"))
    engines = system.engines_of(system.benchmarks[0])
    names = ("VLLM_SUBSEQUENT_DECODE_STEPS", "VLLM_MIN_REQUEST_DECODE_STEP", "VLLM_ROCM_USE_AITER")
    assert [[one.env.get(name) for name in names] for one in engines] == [
        ["22", "3840", "1"],
        ["2", "1216", "1"],
        ["6", None, "1"],
    ]
    assert len({one.base_image for one in system.engines}) == 2


def test_each_of_the_xeons_replicas_gets_its_processors(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "NODES", tmp_path)
    write(tmp_path, {f"node{n}/cpulist": f"{32 * n}-{32 * n + 31}" for n in range(6)})
    config = load_system(find_system_file("2xxeon-6972p")).setup("whisper").engine
    place = server.place_replicas(config, Devices())[5]
    assert (place.cpus, place.numa_nodes) == ("32-37", "1")
    shown = server.ProcessLauncher(("vllm",), {}).shown(None, ["serve"], place)
    assert shown == "export VLLM_CPU_OMP_THREADS_BIND=32-37\ntaskset --cpu-list 32-37 vllm serve"
    write(tmp_path, {"node1/cpulist": "32-47"})
    with pytest.raises(NotReady, match="NUMA node 1 has no processor 48"):
        server.place_replicas(config, Devices())


def test_processors_need_no_node_and_must_be_on_the_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "ONLINE", tmp_path / "online")
    write(tmp_path, {"online": "0-3,8"})
    config = engine('{kind: local, replicas: 2, cpus: [0-1, "2,8"]}', "", "")
    place = server.place_replicas(config, Devices("nvidia", ("0", "1")))[1]
    assert (place.cpus, place.env) == ("2,8", {})
    options = Spec("image", ("vllm",), cpus=place.cpus).for_a_command_line("docker")
    assert [word for word in options if "cpuset" in word] == ["--cpuset-cpus=2,8"]
    write(tmp_path, {"online": "0-3"})
    with pytest.raises(NotReady, match="This machine has no processor 8"):
        server.place_replicas(config, Devices())
