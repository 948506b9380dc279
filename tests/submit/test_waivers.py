"""Waivers, and tarballs that follow earlier ones."""

import gzip
import json

import pytest
from click.testing import CliRunner

from mlperf_check import check, layout, manifest
from mlperf_check.tarball import unpack
from mlperf_submit.cli import cli
from mlperf_submit.errors import BadInput
from mlperf_submit.packaging.package import Options, package
from mlperf_submit.packaging.waive import read_requests
from tests.support.pages import report, text_of
from tests.support.trees import TreeMaker

WHY = "Agreed by the committee <on> 4 August."


def faulty(root, system="box"):
    """A tree whose one result is too short."""
    maker = TreeMaker(root, system=system)
    maker.log = f"{maker.add('whisper')['Offline'].performance}/mlperf_log_detail.txt"
    maker.set(maker.log, "effective_min_duration_ms", 1)
    return maker


def pack(tarball, *trees, waive=(), reason=WHY, **options):
    waivers = read_requests(waive, [reason] if waive else [])
    return package(trees, tarball, Options(waivers=waivers, **options))


def run(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


def test_a_waiver_is_on_the_record_and_the_error_stays_an_error(tmp_path):
    tree, tarball = faulty(tmp_path / "tree").root, tmp_path / "a.tar.gz"
    assert run("package", tree, "-o", tarball).exit_code == 1
    done = run("package", tree, "-o", tarball, "--waive", "perf005", "--reason", WHY)
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (0, str(tarball))
    (listed,) = json.loads(layout.manifest_of(tarball).read_text())["waivers"]
    assert (listed["code"], listed["reason"]) == ("PERF005", WHY)
    unpack(tarball, tmp_path / "out")
    assert WHY in (tmp_path / "out/closed/Acme/documentation/waivers.json").read_text()
    for form in ("text", "json", "sarif", "github"):
        checked = run("check", tarball, "--format", form)
        assert (checked.exit_code, WHY in checked.stdout) == (1, True)
    page = report(tarball, tmp_path / "page.html")
    assert (page["headline"], WHY in page["text"]) == ("Ready to submit, with waivers", True)

    listing = layout.manifest_of(tarball)
    listing.write_text(listing.read_text().replace("Agreed", "Refused"))
    assert [f.code for f in check(tarball, select="PACK").errors] == ["PACK001"]


def test_a_waiver_survives_a_join_and_covers_nothing_else(tmp_path):
    a, b = faulty(tmp_path / "a"), faulty(tmp_path / "b", "other")
    first = pack(tmp_path / "1.tar.gz", a.root, waive=["PERF005"]).tarball
    refused = pack(tmp_path / "2.tar.gz", first, b.root)
    assert (refused.tarball, [f.waiver for f in refused.report.errors]) == (None, [WHY, None])
    assert not pack(tmp_path / "2.tar.gz", a.root, b.root, waive=["PERF005:other"]).tarball
    both = pack(tmp_path / "2.tar.gz", first, b.root, waive=["PERF005:other"], reason="Too.")
    assert [f.waiver for f in check(both.tarball).errors] == [WHY, "Too."]

    a.set(a.log, "test_datetime", "a rerun that is just as short")
    assert not pack(tmp_path / "3.tar.gz", first, a.root, replaces=True).tarball
    a.set(a.log, "effective_min_duration_ms", 600_000)
    mended = pack(tmp_path / "3.tar.gz", first, a.root, replaces=True).tarball
    assert not [p for p in manifest.read_manifest(layout.manifest_of(mended)).files if "waive" in p]


@pytest.mark.parametrize(
    ("codes", "reasons", "said"),
    [
        (["PERF005"], [], "needs a reason"),
        (["PERF005"], [" "], "needs a reason"),
        (["PERF005", "ACC001", "ACC002"], ["a", "b"], "needs a reason"),
        ([], ["a"], "reason for a waiver"),
        (["PERF"], ["a"], "No rule has the code"),
        (["TREE009"], ["a"], "cannot be waived"),
        (["PERF005,PACK002"], ["a"], "cannot be waived"),
        (["PERF005", "ACC001"], ["a", "b"], "ACC001 matches no error"),
        (["PERF005:nowhere"], ["a"], "matches nothing"),
    ],
)
def test_a_wrong_waiver_is_refused(tmp_path, codes, reasons, said):
    with pytest.raises(BadInput, match=said):
        options = Options(waivers=read_requests(codes, reasons))
        package([faulty(tmp_path / "tree").root], tmp_path / "a.tar.gz", options)


def test_a_tree_cannot_waive_its_own_rehearsal_mark_nor_hold_a_secret_as_a_reason(tmp_path):
    maker = faulty(tmp_path / "tree")
    done = pack(
        tmp_path / "a.tar.gz", maker.root, waive=["PERF005"], reason="hf_" + "aB3" * 11 + "z"
    )
    assert (done.tarball, done.report.errors[-1].code) == (None, "PACK002")
    maker.write(maker.submitter.rehearsal_notice, "A rehearsal.")
    every = [
        {"code": f.code, "path": f.path, "message": f.message, "reason": WHY}
        for f in check(maker.root).errors
    ]
    maker.write(maker.submitter.waivers, {"format": 1, "waivers": every})
    assert {f.code: f.waiver for f in check(maker.root).errors} == {"PERF005": WHY, "TREE009": None}
    assert not pack(tmp_path / "a.tar.gz", maker.root).tarball


def test_other_content_gets_the_next_name_and_a_report_of_what_changed(tmp_path):
    maker, wanted = TreeMaker(tmp_path / "tree"), tmp_path / "out/Acme.tar.gz"
    server = maker.add("llama3.1-8b")["Server"]
    pack(wanted, maker.root)
    first = {path: path.read_bytes() for path in wanted.parent.iterdir()}
    assert not pack(wanted, maker.root).is_new
    assert sorted(wanted.parent.iterdir()) == sorted(first)

    maker.add("whisper")
    maker.set(maker.system_json, "cooling", "<b>liquid</b>")
    log = f"{server.performance}/mlperf_log_detail.txt"
    maker.set(log, "result_completed_tokens_per_second", 950)
    maker.write(f"{maker.submitter.documentation}/answer.md", "To the objection.")
    done = run("package", maker.root, "-o", wanted, "--drop", "Interactive")
    second = wanted.with_name("Acme.version2.tar.gz")
    assert done.stdout.splitlines()[-2:] == [f"Report: {second}.report.html", str(second)]
    assert {path: path.read_bytes() for path in first} == first
    text = text_of(layout.report_of(second))
    for row in (
        "llama3.1-8b Interactive box · closed 900 tokens/s withdrawn",
        "llama3.1-8b Server box · closed 900 tokens/s 950 tokens/s replaced",
        "whisper Offline box · closed 1,000 tokens/s added",
        "cooling box · closed 1 <b>liquid</b> changed",
        "closed/Acme/documentation/answer.md added",
    ):
        assert row in text
    third = pack(second, maker.root)
    assert (third.tarball.name, third.since.tarball) == ("Acme.version3.tar.gz", second.name)
    assert pack(wanted, wanted).tarball == wanted


def test_an_earlier_file_is_kept_whatever_it_holds(tmp_path):
    maker, wanted = TreeMaker(tmp_path / "tree"), tmp_path / "a.tgz"
    maker.add("whisper")
    wanted.write_text("not a tarball")
    done = pack(wanted, maker.root)
    assert (done.tarball.name, done.since, wanted.read_text()) == (
        "a.version2.tgz",
        None,
        "not a tarball",
    )
    listing = layout.manifest_of(done.tarball)
    before = listing.read_text()
    listing.unlink()  # as after a kill
    assert (pack(wanted, maker.root).tarball, listing.read_text()) == (done.tarball, before)

    digest = manifest.sha256(done.tarball)
    done.tarball.write_bytes(gzip.compress(gzip.decompress(done.tarball.read_bytes()), 1))
    listing.write_text(before.replace(digest, manifest.sha256(done.tarball)))  # another zlib's
    assert not pack(wanted, maker.root).is_new
