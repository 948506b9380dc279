"""A release's lock, quantization record and tarball open and work."""

import json
import shutil
import tarfile

import pytest

from mlperf_submit.errors import BadInput
from tests.released.interface import DIGEST, TARBALL

SMALL = "--round small.yaml"


def members(path):
    with tarfile.open(path) as tarball:
        return {file.name: tarball.extractfile(file).read() for file in tarball if file.isfile()}


def test_a_build_obeys_the_lock_and_leaves_it_alone(unpack, docker):
    project = unpack("pinned-inputs")
    locked = (project.root / "system.lock").read_bytes()
    assert project.do("build system.yaml")["base_image"] == f"registry.example/vllm@{DIGEST}"
    assert (project.root / "system.lock").read_bytes() == locked


@pytest.mark.parametrize("name", ["inputs/performance.json", "quantized/model.safetensors"])
def test_the_lock_still_pins_the_inputs(name, unpack, docker):
    project = unpack("pinned-inputs")
    with (project.root / name).open("a") as file:
        file.write(" ")
    with pytest.raises(BadInput) as caught:
        project.do("build system.yaml")
    assert str(caught.value.path).endswith("system.lock")


def test_a_quantized_checkpoint_is_not_made_again(unpack):
    project = unpack("pinned-inputs")
    record = json.loads((project.root / "quantized/mlperf-quantization.json").read_text())
    output = project.do("quantize system.yaml --model ./inputs/model --python no-compressor")
    assert {name: output[name] for name in record} == record
    assert output["rehearsal"]


def test_the_tarball_is_checked_against_its_manifest(unpack):
    project = unpack("endpoint")
    report = project.do(f"check {TARBALL} {SMALL}")
    assert [result["valid"] for result in report["results"]] == [True, True]

    manifest = project.root / f"{TARBALL}.manifest.json"
    listed = json.loads(manifest.read_text())
    name = next(name for name in listed["files"] if name.endswith("systems/box.json"))
    listed["files"][name] = listed["sha256"] = "0" * 64
    manifest.write_text(json.dumps(listed))
    code, changed = project.ask(f"check {TARBALL} {SMALL}")
    assert code == 1
    assert [f["path"] for f in changed["findings"] if f not in report["findings"]] == [name]


def test_the_tarball_is_packaged_again_with_the_same_files(unpack):
    project = unpack("endpoint")
    assert project.do(f"package {TARBALL} {SMALL} -o again.tar.gz")["changes"] == []
    assert members(project.root / "again.tar.gz") == members(project.root / TARBALL)


def test_the_tarball_joins_one_of_today_and_keeps_its_own_code(unpack):
    project = unpack("endpoint")
    released = shutil.copy(project.root / TARBALL, project.root / "released.tar.gz")
    project.file["system"]["id"] = "second"
    today = project.do("submit system.yaml")["tarball"]
    joined = project.do(f"package released.tar.gz {today} {SMALL} -o all.tar.gz")
    assert [result["valid"] for result in joined["results"]] == [True] * 4
    kept = set(members(project.root / "all.tar.gz").values())
    assert {text for name, text in members(released).items() if "/src/" in name} <= kept
