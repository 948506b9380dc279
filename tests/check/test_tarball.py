import io
import tarfile
import tempfile

import pytest

from mlperf_check import BadInput, check, tarball


@pytest.fixture
def pack(maker, server, tmp_path, monkeypatch):
    """Packs the valid tree, with more entries after it. Scratch folders go under `scratch`."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))

    def pack(*entries):
        with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
            tar.add(maker.root, ".")
            for name, kind, link in entries:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = kind, link
                tar.addfile(member, io.BytesIO())
        return tmp_path / "a.tar.gz"

    yield pack
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_tarball_reads_as_its_tree_with_its_links(maker, server, pack):
    readme = maker.root / server.config / "README.md"
    readme.unlink()
    readme.symlink_to("../Offline/README.md")
    (maker.root / "closed/Acme/src/copy.md").hardlink_to(maker.root / maker.submitter.calibration)
    report = check(pack())
    assert report == check(maker.root)
    assert [(f.code, f.severity) for f in report.findings] == [("TREE008", "warning")]


def test_a_link_out_of_the_tree_is_not_followed(maker, server, pack, tmp_path):
    log = maker.root / server.performance / "mlperf_log_detail.txt"
    log.symlink_to(log.rename(tmp_path / "outside.txt"))
    for report in (check(maker.root), check(pack())):
        assert [f.code for f in report.findings] == ["FILE001", "TREE008"]


def test_nothing_is_written_through_a_link(pack, tmp_path):
    (tmp_path / "outside").mkdir()
    link = ("closed/link", tarfile.SYMTYPE, str(tmp_path / "outside"))
    for kind in (tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE):
        with pytest.raises(BadInput):
            check(pack(link, ("closed/link/file", kind, "x")))
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize(
    "entry",
    [
        ("../escaped", tarfile.REGTYPE, ""),
        ("closed/hard", tarfile.LNKTYPE, "../../a.tar.gz"),
        ("closed/pipe", tarfile.FIFOTYPE, ""),
        ("a/" * 100 + "deep", tarfile.REGTYPE, ""),
    ],
)
def test_an_entry_that_is_no_file_of_the_tree_is_refused(pack, entry):
    with pytest.raises(BadInput, match="The entry"):
        check(pack(entry))


@pytest.mark.parametrize("kept", [0, 10, 1500])
def test_a_cut_tarball_is_refused(pack, kept):
    archive = pack()
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(BadInput, match="cannot be unpacked"):
        check(archive)


@pytest.mark.parametrize(
    ("kind", "words"), [(tarfile.REGTYPE, "holds over"), (tarfile.XHDTYPE, "unpacked")]
)
def test_a_huge_entry_is_refused_from_its_header(tmp_path, kind, words):
    member = tarfile.TarInfo("huge")
    member.type, member.size = kind, tarball.MAX_BYTES + 1
    (tmp_path / "a.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT))
    with pytest.raises(BadInput, match=words):
        check(tmp_path / "a.tar")


def test_too_many_entries(pack, monkeypatch):
    monkeypatch.setattr(tarball, "MAX_ENTRIES", 5)
    with pytest.raises(BadInput, match="It holds over 5 entries"):
        check(pack())
