"""`submit` with several files of one system, or with only a part of one."""

import json
import tarfile
from pathlib import Path

import pytest

from mlperf_check import check
from mlperf_submit.campaign import team
from mlperf_submit.config.load import load_system
from mlperf_submit.errors import BadInput


def save_as(project, name, *scenarios):
    project.benchmark["scenarios"] = {scenario: {"target_qps": 50} for scenario in scenarios}
    (path := project.root / name).parent.mkdir(exist_ok=True)
    return project.save().rename(path)


def test_what_the_files_lack_together_or_make_twice_is_known_from_them_alone(project):
    offline, server, both = (
        load_system(save_as(project, name, *scenarios))
        for name, *scenarios in (("a", "Offline"), ("b", "Server"), ("c", "Offline", "Server"))
    )
    (lack,) = team.missing_scenarios([offline], infers=False)
    assert "also needs Server" in lack.message and lack.line
    assert list(team.missing_scenarios([offline, server], infers=False)) == []
    team.require_compatible([offline, server])
    with pytest.raises(BadInput, match=r"/c:\d+: .*/b makes llama3.1-8b Server on box too"):
        team.require_compatible([server, both])

    files = {Path("a"): offline, Path("b"): server}
    kept, dropped = team.without_dropped(files, ["llama3.1-8b/Server"])
    assert (list(kept), dropped) == ([Path("a")], ["closed/Acme/results/box/llama3.1-8b/Server"])
    for path, said in (("box", "leaves no result"), ("Interactive", "matches nothing")):
        with pytest.raises(BadInput, match=said):
            team.without_dropped(files, [path])


def test_other_hardware_is_found_before_any_run(project):
    project.file["system"]["declared"] = {"accelerator_model_name": "NVIDIA H100"}
    save_as(project, "a.yaml", "Offline")
    project.file["system"]["declared"] = {"accelerator_model_name": "NVIDIA H200"}
    save_as(project, "b.yaml", "Server")
    done = project.run("submit", "a.yaml", "b.yaml")
    assert done.returncode == 2
    assert "'NVIDIA H100' in a.yaml, and 'NVIDIA H200' in b.yaml" in done.stderr
    assert list(project.root.rglob("run.json")) == []


@pytest.mark.whole_campaign
def test_a_part_is_handed_over_and_two_files_of_one_name_become_one_system(project):
    project.file["system"]["declared"] = {"operating_system": "RHEL 9"}
    save_as(project, "east/box.yaml", "Offline")
    project.file["system"]["declared"] = {"operating_system": "RHEL 10"}
    save_as(project, "west/box.yaml", "Server")
    alone = project.run("submit", "east/box.yaml")
    part = Path(alone.stdout.splitlines()[-1])
    assert (alone.returncode, "also needs Server" in alone.stderr) == (1, True)
    assert f"mlperf-submit package {part.name} " in alone.stdout
    assert list(project.root.rglob("*.tar.gz")) == []
    assert "TREE004" in {finding.code for finding in check(part).errors}

    done = project.run("submit", "west/box.yaml", "east/box.yaml", "--format=json")
    assert done.returncode == 0, done.stderr
    assert len(list(project.root.glob("work/*/store/runs/*/Offline/performance/*"))) == 1
    with tarfile.open(json.loads(done.stdout)["tarball"]) as tar:
        names = ("systems/box.json", "documentation/calibration.md", "documentation/bandwidth.md")
        described, calibration, bandwidth = (
            tar.extractfile(f"closed/Acme/{name}").read().decode() for name in names
        )
    assert json.loads(described)["operating_system"] == "RHEL 10; RHEL 9"
    # This holds the join to the templates of the two documents.
    assert (calibration.count("\n## "), calibration.count(": weights ")) == (1, 2)
    assert (bandwidth.count("# Bandwidth"), bandwidth.count("| llama3.1-8b ")) == (1, 2)

    joined = project.run("package", part, "work/west-box/store/tree", "-o", "all.tar.gz")
    assert (joined.returncode, "This is a rehearsal" in joined.stdout) == (0, True)
    assert (project.root / "all.tar.gz").read_bytes() == Path(
        json.loads(done.stdout)["tarball"]
    ).read_bytes()
