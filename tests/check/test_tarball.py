import tarfile

import pytest

from mlperf_check import tarball
from mlperf_check.engine import check
from mlperf_check.errors import BadInput
from mlperf_submit.packaging.archive import write_archive
from tests.support.trees import write_valid_tree


@pytest.fixture
def archive(tmp_path):
    write_archive(write_valid_tree(tmp_path / "tree"), tmp_path / "a.tar.gz")
    return tmp_path / "a.tar.gz"


def test_a_tarball_reads_as_its_tree(archive, tmp_path):
    assert check(archive) == check(tmp_path / "tree")


@pytest.mark.parametrize(
    ("name", "kind"), [("../outside", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_only_plain_files_inside_the_tree_are_unpacked(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(member)
    with pytest.raises(BadInput, match=name):
        tarball.unpack(tmp_path / "a.tar", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


@pytest.mark.parametrize("kept", [0, 10, 700])
def test_a_cut_tarball_is_refused(archive, kept):
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(BadInput, match="cannot be unpacked"):
        check(archive)


@pytest.mark.parametrize("limit", ["MAX_ENTRIES", "MAX_BYTES"])
def test_limits(archive, monkeypatch, limit):
    monkeypatch.setattr(tarball, limit, 5)
    with pytest.raises(BadInput, match="It holds over"):
        check(archive)
