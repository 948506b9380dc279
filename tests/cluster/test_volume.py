"""Bringing a Job's files back. A folder of this machine stands for the volume."""

import json
import shlex
import subprocess
import sys
from pathlib import PurePosixPath

import pytest

from mlperf_submit.engines.kubernetes import volume
from mlperf_submit.errors import NotReady
from mlperf_submit.progress import Step
from tests.support.project import write

FILES = {
    "A[1].tar.gz": "the bundle",
    "A[1].tar.gz.report.html": "its report",
    "A[1].runs/UPLOAD.txt": "the commands",
    "A[1].runs/model/r8/.hidden": "",
    "A[1].runs/model/r8/events.jsonl": "an event " * 30,
    "A[1].runs/model/r80/point.yaml": "concurrency: 80",
}


def python(words):
    return subprocess.run([sys.executable, "-Sc", *words], capture_output=True, check=True).stdout


@pytest.fixture
def there(tmp_path, monkeypatch):
    monkeypatch.setattr(volume, "_PIECE_BYTES", 100)
    write(top := tmp_path / "volume", FILES | {"B.tar.gz": "older", "B.runs/UPLOAD.txt": "older"})
    (top / "A[1].runs/model/r8/empty").touch()
    runs = top / "A[1].runs"
    said = {"tarball": str(top / "A[1].tar.gz"), "runs": str(runs)}
    write(top, {"output.txt": json.dumps(said | {"first": f"cd {shlex.quote(str(runs))}"})})
    return top


def bring_back(there, folder, run=python):
    return volume.Volume(run, PurePosixPath(there)).bring_back(folder, Step("Copying"))


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().removesuffix("\n") for path in found}


def test_a_tarball_comes_with_its_run_folders_and_the_output_names_them_here(there, tmp_path):
    said = json.loads(bring_back(there, here := tmp_path / 'it\'s "here"'))
    assert files_in(here) == FILES | {"A[1].runs/model/r8/empty": ""}
    assert (said["tarball"], said["runs"]) == (str(here / "A[1].tar.gz"), str(here / "A[1].runs"))
    assert shlex.split(said["first"]) == ["cd", said["runs"]]


@pytest.mark.parametrize("damage", [bytes.upper, lambda piece: b""])
def test_a_damaged_file_is_not_kept(there, tmp_path, damage):
    def damaging(words):
        piece = python(words)
        return damage(piece) if b"an event" in piece and b"commands" not in piece else piece

    with pytest.raises(NotReady, match=r"events\.jsonl was damaged"):
        bring_back(there, tmp_path / "here", damaging)
    assert not [name for name in files_in(tmp_path / "here") if "events" in name]


def test_a_tarball_from_an_emptied_volume_overwrites_none_here(there, tmp_path):
    write(here := tmp_path / "here", {"A[1].tar.gz": "uploaded"})
    tarball = json.loads(bring_back(there, here))["tarball"]
    assert (here / "A[1].tar.gz").read_text() == "uploaded\n"
    assert [str(path) for path in here.glob("*/*.tar.gz")] == [tarball]
