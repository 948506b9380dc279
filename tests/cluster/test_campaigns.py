"""Whole campaigns on a real control plane, with stand-in servers for pods."""

import json
import signal
import tarfile

import pytest
import yaml

from tests.cluster.conftest import DIGEST
from tests.support.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster"), pytest.mark.timeout(400)]


def described(project):
    return json.loads(next(project.store.glob("tree/*/Acme/systems/box.json")).read_text())


def servers_in(project, scenario):
    rows = (project.run_folder(scenario, "performance") / "metrics.csv").read_text().splitlines()
    return {row.split(",")[1] for row in rows[1:]}


def test_plain_vllm_is_deployed_for_each_scenario_described_and_removed(site):
    project = site.project
    project.engine["replicas"] = 2
    project.benchmark["vllm"] = {"tensor-parallel-size": 2}
    project.benchmark["scenarios"]["Server"]["vllm"] = {"max-num-seqs": 7}
    done = project.submit()
    assert done.returncode == 0, done.stderr
    assert "warning: only" not in done.stderr, done.stderr
    assert done.stderr.count("Removing the deployment [") == 2
    assert (site.names("pods"), site.names("services")) == ([], [])
    assert servers_in(project, "Server") == {"0", "1"}

    found = described(project)
    assert (found["number_of_nodes"], found["accelerators_per_node"]) == ("2", "2")
    assert found["accelerator_model_name"] == "NVIDIA H200-SXM-141GB"
    assert found["operating_system"] == "Test Linux 9, Linux 5.14.0"
    assert found["host_processor_model_name"]
    assert found["framework"] == "vLLM 0.32.0+simulated"
    for part in ("Kubernetes v1.", f"vllm{DIGEST}", "NVIDIA driver", "cri-o://1.34.0"):
        assert part in found["other_software_stack"]
    assert "No model ran" in done.stdout

    (source,) = project.store.glob("tree/closed/Acme/src/box-*/manifests")
    assert (source / "llama3.1-8b-Server.yaml").read_text() == site.deploy(
        "--dry-run", "--scenario=server"
    ).stdout
    assert "--max-num-seqs" not in (source / "llama3.1-8b-Offline.yaml").read_text()
    readme = next(project.store.glob("tree/*/*/results/box/*/Server/README.md")).read_text()
    assert "`/metrics` of 2 server(s)" in readme
    assert "deploy box.yaml --benchmark llama3.1-8b --scenario Server\n" in readme
    assert "Put the model there" in source.with_name("README.md").read_text()

    again = project.submit()
    assert (again.returncode, "Waiting for" in again.stderr) == (0, False)
    assert described(project) == found


@pytest.mark.parametrize("form", ["kserve", "kserve-llm", "llm-d"])
def test_each_form_serves_a_campaign(site, crds, form):
    site.project.only("Server")
    site.project.engine["replicas"] = 2
    site.settings |= {"form": form} | ({} if form == "kserve" else {"picker_image": f"epp{DIGEST}"})
    done = site.project.submit()
    assert done.returncode == 0, done.stderr
    assert servers_in(site.project, "Server") == {"0", "1"}
    wait_for(lambda: not site.names("pods") + site.names("deployments", "apps/v1"))


def test_prefill_and_decode_run_apart_on_mixed_nodes(site, crds):
    project = site.project
    project.only("Offline")
    prefill = {"sidecar_image": f"sidecar{DIGEST}", "node_selector": {"pool": "l40s"}}
    site.settings |= {"form": "llm-d", "picker_image": f"epp{DIGEST}", "prefill": prefill}
    done = project.submit()
    assert done.returncode == 0, done.stderr
    assert "Something else used the servers" not in done.stderr  # as prefill's tokens would seem
    found = described(project)
    assert found["accelerator_model_name"] == "1x NVIDIA H200-SXM-141GB, 1x NVIDIA L40S"
    assert "Mixed nodes: 1 with 1x NVIDIA H200" in found["hw_notes"]
    assert f"sidecar{DIGEST}" in found["other_software_stack"]


def test_a_cache_hit_in_any_pod_fails_the_run(site):
    site.project.only("Offline")
    site.project.benchmark["vllm"] = {"fault": "cache-hits"}
    done = site.project.submit()
    assert done.returncode == 4
    assert "prefix_cache_hits_total at http://mlperf-box-" in done.stderr
    assert site.names("pods") == []


def test_a_pod_that_restarts_fails_the_run_though_every_answer_came(site):
    project = site.project
    project.only("Server")
    project.benchmark["scenarios"]["Server"]["target_qps"] = 0.5
    with project.start("run", project.save(), "--kind=performance") as process:
        wait_for((project.run_folder("Server", "performance") / "job.json").exists, 120)
        site.kubelet.servers(site.namespace)[0].restarts += 1
        _, err = process.communicate()
    assert process.returncode == 4
    assert "The server restarted in pod mlperf-box-" in err
    assert project.attempts("run.json") == []


def test_it_attaches_to_pods_of_another_and_leaves_them_as_they_are(site):
    project = site.project
    project.only("Offline")
    theirs = list(yaml.safe_load_all(site.deploy("--dry-run").stdout))
    for manifest, plural in zip(theirs, ("deployments", "services"), strict=True):
        del manifest["metadata"]["labels"]
        if plural == "deployments":
            manifest["spec"]["template"]["spec"]["containers"][0]["image"] = "vllm:latest"
        made = site.plane.call("POST", site.path(plural, manifest["apiVersion"]), manifest)

    refused = site.deploy()
    assert (refused.returncode, "is not ours" in refused.stderr) == (3, True)
    assert site.deploy("--delete").stdout == "There is nothing to remove.\n"

    url = f"http://{made['spec']['clusterIP']}:8000"
    project.engine["cluster"] = {"attach": {"selector": made["spec"]["selector"]}, "url": url}
    wait_for(lambda: site.kubelet.servers(site.namespace))
    pods = site.names("pods")
    done = project.submit()
    assert done.returncode == 0, done.stderr
    assert f"vllm:latest@sha256:{'7' * 64}" in described(project)["other_software_stack"]
    (deployment,) = site.plane.items(site.path("deployments", "apps/v1"))
    assert (deployment["metadata"]["generation"], site.names("pods")) == (1, pods)


def test_the_job_outlives_the_command_and_its_tarball_is_brought_back(site, crds):
    project = site.project
    project.only("Offline")
    site.claim("store", project.root / "volume")
    (project.root / "fp8.md").write_text("Cast with no calibration data.\n")
    project.benchmark["calibration"] = "fp8.md"
    site.settings |= {"form": "llm-d", "picker_image": f"epp{DIGEST}"}
    site.settings["job"] = {"image": f"harness{DIGEST}", "claim": "store"}

    site.kubelet.holds_servers = True
    project.engine["start_seconds"] = 300
    with project.start("submit", project.save()) as first:
        wait_for(lambda: len(site.names("pods")) == 3 or first.poll() is not None, 120)
        first.send_signal(signal.SIGKILL)
    assert first.returncode == -signal.SIGKILL, first.stderr
    assert project.report("status")["state"] == "running"
    other = project.run("doctor", project.path)
    assert (other.returncode, "A Job of this system is running" in other.stderr) == (3, True)

    site.kubelet.holds_servers = False
    done = project.submit()
    assert done.returncode == 0, done.stderr
    assert "Run 1 of 2" in done.stderr  # from the first Job's log: a second would say "kept"
    assert (project.root / "work/system/Acme-box-v6.1-rehearsal.tar.gz.report.html").exists()
    tarball = done.stdout.splitlines()[-1]
    assert tarball == str(project.root / "work/system/Acme-box-v6.1-rehearsal.tar.gz")
    with tarfile.open(tarball) as archive:
        assert (
            b"Cast with no" in archive.extractfile("open/Acme/documentation/calibration.md").read()
        )
        assert b"Test Linux 9" in archive.extractfile("open/Acme/systems/box.json").read()
    assert (project.root / "volume/work/box/store/runs").is_dir()
    assert not project.store.exists()
    assert site.names("serviceaccounts") == ["default"]
    roles = site.plane.items("/apis/rbac.authorization.k8s.io/v1/clusterroles")
    assert not [role for role in roles if "mlperf" in role["metadata"]["name"]]
    wait_for(lambda: not site.names("pods"))


def test_a_study_runs_in_the_job_and_no_password_goes_there(site):
    project = site.project
    project.only("Offline")
    site.claim("store", project.root / "volume")
    site.settings["job"] = {"image": f"harness{DIGEST}", "claim": "store"}
    project.benchmark["tune"] = {"vllm": {"max-num-seqs": [7]}}
    refused = project.run("tune", project.save(), "--storage=postgresql://me:hush@db/studies")
    assert (refused.returncode, "hush" in refused.stderr, site.names("pods")) == (2, False, [])
    (trial,) = project.report("tune", "--trials=1")["trials"]
    assert trial["score"] > 0
    assert (project.root / "volume/work/box/store/studies/studies.db").exists()


def test_the_jobs_failure_is_the_commands(site):
    site.claim("store", site.project.root / "volume")
    site.settings["job"] = {"image": f"harness{DIGEST}", "claim": "store"}
    site.project.benchmark["data"] = "nothing.json"
    done = site.project.submit()
    assert (done.returncode, "There is no data file" in done.stderr) == (2, True)
