import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from mlperf_check import check
from mlperf_check.manifest import fingerprint
from mlperf_check.tarball import unpack
from mlperf_submit.errors import BadInput, RunFailed
from mlperf_submit.packaging import secrets
from mlperf_submit.packaging.package import Options, package
from mlperf_submit.store.runs import read_store
from tests.support.trees import TreeMaker

LOG = "mlperf_log_accuracy.json"
WHOLE = (
    "[\n" + "".join(f'{{ "qsl_idx" : {n}, "data" : "05000000" }},\n' for n in range(2000)) + "]\n"
)


@pytest.fixture
def maker(tmp_path):
    """A tree as a harness leaves it, with whole accuracy logs and no hashes."""
    maker = TreeMaker(tmp_path / "tree")
    maker.server = maker.add("llama3.1-8b")["Server"]
    maker.gpt = maker.add("gpt-oss-120b")["Offline"]
    maker.whisper = maker.add("whisper")["Offline"]
    for scores in maker.root.rglob("accuracy.txt"):
        scores.write_text(scores.read_text().partition("hash=")[0])
        scores.with_name(LOG).write_text(WHOLE)
    for place, test in ((maker.gpt, "TEST07"), (maker.gpt, "TEST09"), (maker.whisper, "TEST01")):
        maker.write(f"{place.audit_accuracy(test)}/{LOG}", WHOLE[: 5000 * (1 + int(test[-1]))])
    maker.write(f"{maker.whisper.audit_accuracy('TEST01')}/accuracy.txt", "")
    return maker


def content(root):
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def pack(*trees, name="out", **options):
    done = package(trees, trees[0].parent / f"{name}.tar.gz", Options(**options))
    if done.tarball:
        unpack(done.tarball, done.tarball.with_name(name))
    return done


def test_it_truncates_a_copy_and_a_second_time_changes_nothing(maker, tmp_path):
    before = content(maker.root)
    first = pack(maker.root)
    assert content(maker.root) == before
    assert len(first.changes) == len(first.report.results) + 3 == 10
    packed = tmp_path / "out" / maker.server.accuracy
    assert (packed / LOG).stat().st_size == 8199
    assert (
        (packed / "accuracy.txt")
        .read_text()
        .endswith(f"\nhash={hashlib.sha256(WHOLE.encode()).hexdigest()}\n")
    )
    for again in (tmp_path / "out", first.tarball):
        second = pack(again, name="again")
        assert (second.changes, second.tarball.read_bytes()) == ([], first.tarball.read_bytes())


def test_the_bytes_are_those_of_the_official_tool(maker, tmp_path, checkout):
    script = checkout / "tools/submission/truncate_accuracy_log.py"
    options = ["--input", maker.root, "--submitter", "Acme", "--output", tmp_path / "theirs"]
    subprocess.run([sys.executable, script, *options], check=True)
    pack(maker.root)
    assert content(tmp_path / "out") == content(tmp_path / "theirs")


def test_the_official_checker_runs_too_and_a_disagreement_shows(maker, checkout):
    done = pack(maker.root, checkout=checkout)
    assert (done.is_ready, done.second_opinion.disagreements) == (True, ())
    assert "Results=7" in done.second_opinion.log.read_text()
    old = TreeMaker(maker.root.with_name("old"), "v5.0")
    offline = old.add("gptj-99")["Offline"]  # which it fails by a mistake in its table
    done = pack(old.root, checkout=checkout)
    assert not done.is_ready
    assert any(
        offline.path in line or "stopped" in line for line in done.second_opinion.disagreements
    )


def test_a_checker_that_rejects_the_tarball_fails_the_command(maker, project):
    main = project.root / "theirs/tools/submission/submission_checker/main.py"
    main.parent.mkdir(parents=True)
    main.write_text("import sys; open(sys.argv[-1], 'w'); sys.exit('It has errors')")
    done = project.run("package", maker.root, "-o", "x.tar.gz", "--reference-checkout", "theirs")
    assert (done.returncode, f"It rejects {maker.server.path}." in done.stdout) == (1, True)
    assert "It has errors" in (project.root / "x.tar.gz.official.log").read_text()


def test_the_same_content_gives_the_same_bytes(maker, project):
    files = list(content(maker.root).items())
    random.Random(0).shuffle(files)
    for number, (name, data) in enumerate(files):
        (path := project.root / "else where/deeper" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(data)
        path.chmod(0o700)
        os.utime(path, (number, number))
    umask = os.umask(0o077)
    try:
        done = project.run(
            "package", "else where/deeper", "-o", "b.tar.gz", env={"TZ": "Asia/Tokyo"}
        )
    finally:
        os.umask(umask)
    assert done.stdout.splitlines()[-1] == "b.tar.gz"
    assert (project.root / "b.tar.gz").read_bytes() == pack(maker.root).tarball.read_bytes()
    subprocess.run(["sha256sum", "--check", "b.tar.gz.sha256"], cwd=project.root, check=True)


def test_what_only_trips_the_official_tools_is_mended_and_listed(maker, tmp_path):
    clean = pack(maker.root, name="clean")
    for path, encoding in (
        (maker.system_json, "utf-8-sig"),
        (f"{maker.server.accuracy}/accuracy.txt", "utf-16"),
    ):
        (maker.root / path).write_text((maker.root / path).read_text(), encoding=encoding)
    junk = [
        f"{maker.server.performance}/{name}"
        for name in (".DS_Store", "._x", "mlperf_log_trace.json")
    ]
    for path in (*junk, "summary.csv"):
        maker.write(path, "x")
    (maker.root / maker.gpt.config / "README.md").unlink()
    (maker.root / maker.gpt.config / "README.md").symlink_to("../Server/README.md")
    done = pack(maker.root)
    assert done.tarball.read_bytes() == clean.tarball.read_bytes()
    assert len(set(done.changes) - set(clean.changes)) == 7


def test_errors_are_refused_and_nothing_is_dropped(maker, tmp_path):
    maker.set(f"{maker.server.performance}/mlperf_log_detail.txt", "result_validity", "INVALID")
    assert (pack(maker.root).tarball, list(tmp_path.glob("out*"))) == (None, [])


def test_the_wrong_round_or_no_results_is_an_error(maker, project):
    assert project.run("package", maker.root, "-o", "x.tar.gz", "--round", "v6.0").returncode == 1
    (project.root / "empty").mkdir()
    assert "There are no results" in project.run("package", "empty", "-o", "x.tar.gz").stdout
    assert project.run("package", maker.root, "-o", maker.root / "x.tar.gz").returncode == 2
    assert not list(project.root.rglob("*.tar.gz"))


def test_a_truncated_log_that_lost_its_hash_is_not_given_a_false_one(maker, tmp_path):
    pack(maker.root)
    scores = tmp_path / "out" / maker.server.accuracy / "accuracy.txt"
    scores.write_text(scores.read_text().partition("hash=")[0])
    assert [f.code for f in pack(tmp_path / "out", name="x").report.errors] == ["ACC003"]


@pytest.mark.parametrize("target", ["../../../../outside", "nothing", ".."])
def test_a_link_that_leads_out_or_round_is_refused(maker, tmp_path, target):
    (tmp_path / "outside").write_text("private")
    (maker.root / maker.submitter.src / "link").symlink_to(target)
    with pytest.raises(BadInput, match="link"):
        pack(maker.root)


def test_the_number_of_results_must_be_the_plans(maker):
    with pytest.raises(RunFailed, match="holds 7 results, and 8 are planned"):
        pack(maker.root, planned=8)


@pytest.mark.parametrize(
    "text",
    [
        "export HF_TOKEN=hf_" + "aB3" * 11 + "z",
        "aws_secret_access_key = " + "k/9" * 14,
        "-----BEGIN OPENSSH " + "PRIVATE KEY-----\n",
        "git clone https://me:" + "p4ss" * 4 + "@git.test/x",
        "curl -H 'X: from-the-environment'",
    ],
)
def test_a_secret_is_refused_without_being_shown(maker, monkeypatch, text):
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    monkeypatch.setattr(secrets, "_CHUNK_BYTES", 5003)  # so that it lies across two
    maker.write(path := f"{maker.submitter.src}/run.sh", "#\n" * 2490 + text)
    done = pack(maker.root)
    assert (done.tarball, [(f.code, f.path, f.line) for f in done.report.errors]) == (
        None,
        [("PACK002", path, 2491)],
    )
    assert text[-12:] not in str(done.findings)
    assert pack(maker.root, allowed_secrets=["*/run.sh"]).tarball


@pytest.mark.parametrize("round_name", ["v5.1", "v6.0"])
def test_results_are_inferred_only_on_request(tmp_path, round_name):
    maker = TreeMaker(tmp_path / "tree", round_name)
    maker.add("llama2-70b-99.9")
    assert len(pack(maker.root).report.results) == 3
    edge = TreeMaker(maker.root, round_name, system_type="edge", system="small")
    edge.add_result("3d-unet-99.9", "SingleStream")
    assert not pack(maker.root).tarball
    done = pack(maker.root, name="more", infer=True)
    assert [result.valid for result in done.report.results] == [True] * 10
    assert len(done.changes) == 6


def test_trees_of_several_systems_and_divisions_go_into_one(maker, tmp_path):
    second = TreeMaker(tmp_path / "second", system="other")
    second.add("whisper")
    second.write(second.submitter.calibration, "Another account.")
    third = TreeMaker(tmp_path / "third", division="open")
    third.add("whisper")
    done = pack(maker.root, second.root, third.root / "open/Acme")
    assert len(done.report.results) == 9
    assert "care" in (text := (tmp_path / "out" / second.submitter.calibration).read_text())
    assert "Another" in text
    shutil.copytree(second.root, tmp_path / "twin")
    next((tmp_path / "twin").rglob("user.conf")).write_text("# Other settings.")
    with pytest.raises(BadInput, match=r"^closed/Acme/results/.*Two of the trees have this"):
        pack(second.root, tmp_path / "twin", name="x")


@pytest.mark.whole_campaign
def test_submit_puts_several_systems_into_one_tarball(project):
    project.save().rename(project.root / "a.yaml")
    project.only("Offline")
    project.file["system"]["id"] = "second"
    done = project.run("submit", "a.yaml", project.save(), "--format=json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [r["path"].split("/")[0] for r in report["results"]] == ["closed", "closed", "open"]
    listing = json.loads(Path(report["manifest"]).read_text())
    stores = map(read_store, project.root.glob("work/*/"))
    attempts = [attempt for store in stores for attempt in store.snapshot().finished()]
    stored = {fingerprint(attempt.record.key.flattened()) for attempt in attempts}
    assert (len(listing["runs"]), set(listing["runs"].values())) == (8, stored)

    listing["runs"][min(listing["runs"])] = "0" * 64
    Path(report["manifest"]).write_text(json.dumps(listing))
    assert [f.message for f in check(report["tarball"], select="PACK").findings] == [
        "This run differs from the one in the manifest."
    ]


def test_check_verifies_the_manifest(maker, tmp_path):
    tarball = pack(maker.root).tarball
    listing = tarball.with_name("out.tar.gz.manifest.json")
    assert check(tarball).findings == check(tmp_path / "out", manifest=listing).findings == ()
    (tmp_path / "out" / maker.server.config / "README.md").write_text("Edited later.")
    (tmp_path / "out/closed/Acme/src/new.py").write_text("pass")
    with tarfile.open(tarball, "w:gz") as tar:
        tar.add(tmp_path / "out/closed", "closed")
    assert [(f.code, f.path.rpartition("/")[2]) for f in check(tarball).errors] == [
        ("PACK001", "README.md"),
        ("PACK001", "new.py"),
    ]
    listing.write_text("{")
    assert "not a manifest" in check(tarball).errors[0].message
