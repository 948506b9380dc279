"""The manifests and the system file's keys, with no cluster."""

import json
import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlperf_submit.checklist import parts_of
from mlperf_submit.config.load import find_system_file, load_system
from mlperf_submit.engines.kubernetes.manifests import as_yaml, first_stack
from mlperf_submit.engines.kubernetes.objects import owner_of
from mlperf_submit.errors import BadInput
from tests.cluster.conftest import DIGEST

LLM_D = {"form": "llm-d", "picker_image": f"epp{DIGEST}"}
EXAMPLE = load_system(find_system_file("24xh200-llama2-70b-llm-d-pd"))


def named(system):
    return {f"{m['kind']} {m['metadata']['name']}": m for m in first_stack(system).objects}


def pod_of(project):
    return named(project.load())["Deployment mlperf-box"]["spec"]["template"]["spec"]


def test_a_dry_run_needs_no_cluster_and_names_secrets_only(project, settings):
    settings |= {"gpu": "amd", "secrets": {"HF_TOKEN": {"name": "hub", "key": "token"}}}
    project.engine |= {"replicas": 3, "shm_size": "20g", "env": {"NOTE": "$(HF_TOKEN)"}}
    project.benchmark["vllm"] = {"tp": 2, "pp": 2}
    env = {"KUBECONFIG": "/nowhere", "HF_TOKEN": "hf_not_to_be_written"}
    done = project.run("deploy", project.save(), "--dry-run", env=env)
    assert (done.returncode, "hf_not" in done.stdout) == (0, False)
    deployment, service = yaml.safe_load_all(done.stdout)
    template = deployment["spec"]["template"]
    (server,) = template["spec"]["containers"]
    assert (deployment["spec"]["replicas"], server["resources"]["limits"]) == (
        3,
        {"amd.com/gpu": "4"},
    )
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert "--no-enable-prefix-caching" in server["args"]
    variables = {variable.pop("name"): variable for variable in server["env"]}
    assert variables["HF_TOKEN"] == {"valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    assert variables["NOTE"] == {"value": "$$(HF_TOKEN)"}
    assert variables["VLLM_NO_USAGE_STATS"] == {"value": "1"}
    assert {"medium": "Memory", "sizeLimit": "20Gi"} in [
        volume.get("emptyDir") for volume in template["spec"]["volumes"]
    ]


def test_without_a_kubeconfig_deploy_says_so(project, settings):
    (login := project.root / "login").write_text("users: [{token: s3cret\n")
    for path in ("/nowhere", login):
        done = project.run("deploy", project.save(), env={"KUBECONFIG": str(path)})
        assert (done.returncode, "The kubeconfig cannot be used" in done.stderr) == (3, True)
        assert "s3cret" not in done.stderr


def test_openshift_picks_the_user_and_a_host_path_names_its_grant(project, settings):
    assert pod_of(project)["securityContext"]["runAsUser"]
    settings["openshift"] = True
    assert pod_of(project)["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}
    settings["volumes"]["/scratch"] = {"host_path": "/scratch"}
    assert "hostmount-anyuid" in project.run("deploy", project.save(), "--dry-run").stderr


def test_a_claim_at_two_paths_is_one_volume(project, settings):
    settings["volumes"]["/cache"] = {"claim": "inputs", "writable": True}
    pod = pod_of(project)
    (claim,) = (volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume)
    mounts = [mount for mount in pod["containers"][0]["volumeMounts"] if mount["name"] == claim]
    assert [mount.get("readOnly", False) for mount in mounts] == [True, False]


def test_prefill_and_decode_have_their_own_pools_and_the_route_no_timeout():
    objects, name = named(EXAMPLE), owner_of(EXAMPLE, "").name
    pool = objects[f"InferencePool {name}"]["spec"]
    for role, gpus in (("prefill", "2"), ("decode", "4")):
        template = objects[f"Deployment {name}-{role}"]["spec"]["template"]
        labels, (server,) = template["metadata"]["labels"], template["spec"]["containers"]
        assert labels == pool["selector"]["matchLabels"] | {"llm-d.ai/role": role}
        assert server["resources"]["limits"]["nvidia.com/gpu"] == gpus
        assert any("NixlConnector" in word for word in server["args"])
    (sidecar,) = template["spec"]["initContainers"]
    assert {"--port=8000", f"--vllm-port={server['args'][-1]}"} <= set(sidecar["args"])
    (rule,) = objects[f"HTTPRoute {name}"]["spec"]["rules"]
    assert rule["timeouts"] == {"request": "0s", "backendRequest": "0s"}

    picker = objects[f"Deployment {name}-picker"]["spec"]["template"]["spec"]["containers"][0]
    config = json.loads(picker["args"][-1].partition("=")[2])
    used = {step["pluginRef"] for own in config["schedulingProfiles"] for step in own["plugins"]}
    assert {"prefill-filter", "queue-scorer"} < used <= {p["type"] for p in config["plugins"]}
    assert "prefix" not in json.dumps(config)


def test_prefix_aware_scheduling_can_be_deployed_and_never_submitted(project, settings):
    settings |= LLM_D | {"scheduling": "prefix"}
    refused = project.run("deploy", project.save(), "--dry-run")
    assert (refused.returncode, "Inference Rules 5.1" in refused.stderr) == (2, True)
    project.only("Offline")
    printed = project.run("deploy", project.save(), "--dry-run").stdout
    assert "prefix-cache-scorer" in printed and "- --enable-prefix-caching" in printed
    assert project.submit("--simulate").returncode == 2


@pytest.mark.parametrize(
    ("change", "key", "said"),
    [
        ({"image": "vllm:latest"}, "image", "NAME@sha256"),
        ({"form": "llm-d"}, "cluster", "picker_image is missing"),
        ({"prefill": {"sidecar_image": f"s{DIGEST}"}}, "prefill", "for the form llm-d"),
        ({"volumes": {"/m": {}}}, "/m", "a claim or a host_path"),
        ({"volumes": {}}, "model", "The pods would not have"),
        ({"secrets": {"HF_TOKEN": "hf_value"}}, "HF_TOKEN", "not the value"),
        ({"attach": {"selector": {"app": "x"}}}, "image", "cannot be applied"),
        ({"node_selector": {"gpu": "NVIDIA H200"}}, "gpu", "no spaces"),
        ({"namespac": "x"}, "namespac", "Did you mean namespace"),
    ],
)
def test_a_wrong_key_is_refused_at_its_line(project, settings, change, key, said):
    settings |= change
    with pytest.raises(BadInput) as caught:
        first_stack(project.load())
    assert said in f"{caught.value} {caught.value.fix}"
    assert "hf_value" not in str(caught.value)
    error = next(one for one in parts_of(caught.value) if said in f"{one} {one.fix}")
    assert project.path.read_text().splitlines()[error.line - 1].strip().startswith(key)


@given(st.from_regex(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,99}", fullmatch=True))
def test_any_system_id_gives_a_name_of_its_own(system_id):
    name, other = (owner_of(replace(EXAMPLE, id=system_id + end), "").name for end in ("", "."))
    assert re.fullmatch("[a-z][-a-z0-9]{0,30}[a-z0-9]", name)
    assert name != other


@given(st.text() | st.sampled_from(["1e5", "y", "0o7", "a: b\n#c", "null"]))
def test_text_stays_text_in_yaml(text):
    printed = as_yaml([{"value": text}])
    assert yaml.safe_load(printed) == {"value": text}
    assert text not in ("1e5", "y", "0o7") or '"' in printed  # Go's YAML would not take it for text
