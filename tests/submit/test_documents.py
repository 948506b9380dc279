"""The tree's documents: bandwidth, the user's own, the licence, and whose scores it has."""

import sys

import pytest

from mlperf_submit.campaign import checks, reference
from mlperf_submit.campaign.contents import contents_of
from mlperf_submit.errors import NotReady, RunFailed
from mlperf_submit.packaging import bandwidth
from mlperf_submit.packaging.tree import assemble
from mlperf_submit.scoring import LogScorer
from tests.support import small
from tests.support.project import write

# A scorer that notes how many answers it got, and prints what ours does.
SCRIPT = """
import json, pathlib, sys
log = sys.argv[2]
with pathlib.Path(__file__).with_name("calls").open("a") as calls:
    print(sorted(r["qsl_idx"] for r in json.load(open(log))), file=calls)
print(pathlib.Path(__file__).with_name("scores").read_text())
"""


def tree_of(in_memory):
    in_memory.complete()
    with in_memory.open() as executor:
        assemble(contents_of(executor), root := in_memory.project.root / "tree")
    return next(root.glob("*/Acme"))


def test_the_tree_has_the_bandwidth_the_documents_the_licence_and_the_scorer(in_memory, project):
    write(project.root, {"docs/diagram.txt": "boxes", "docs/recipe/run.sh": "true"})
    project.file["documents"] = ["docs/diagram.txt", "docs/recipe"]
    project.file["system"]["bandwidth"] = {"nics": "2 x ``` 400 Gb/s", "data_path": "TODO"}
    project.file["system"]["declared"] = {"host_networking": "InfiniBand NDR"}
    tree = tree_of(in_memory)
    text = (tree / "documentation/bandwidth.md").read_text()
    assert "| llama3.1-8b Offline | 100.00 | 6.55 | 0.41 |" in text  # of 2,048 and 128 tokens
    assert "````text\n2 x ``` 400 Gb/s\n````" in text and "`InfiniBand NDR`" in text
    assert text.count("has not stated") == 2 and "TODO" not in text
    assert (tree / "documentation/diagram.txt").read_text() == "boxes\n"
    assert (tree / "documentation/recipe/run.sh").exists()
    assert "Apache License" in next(tree.glob("src/harness-*/LICENSE")).read_text()
    readme = (tree / "results/box/llama3.1-8b/Server/README.md").read_text()
    assert "`accuracy.txt` is from mlperf-submit's own scorer" in readme


def test_a_clip_counts_as_its_30_seconds(project):
    project.run_instead("whisper", "Offline")
    need = bandwidth.need(project.load().benchmarks[0], "Offline", 100)
    assert need.ingress == pytest.approx(100 * 30 * 16_000 * 32 / 1e6)


def test_a_closed_campaign_asks_for_the_rest_unless_it_brings_a_document(
    in_memory, project, blank_punkt
):
    small.shrink(project)
    project.file["engine"] = {"kind": "local"}

    def said():
        item = checks.for_packaging(in_memory.plan()).items["documents"]
        return " ".join(f"{one.message} {one.fix}" for one in item.errors + item.warnings)

    project.file["system"]["bandwidth"] = {"nics": "2 x 400 Gb/s", "data_path": None}
    assert "bandwidth:\n    data_path:\n    sustained_rate:" in said()
    project.file["documents"] = ["bandwidth.adoc"]
    assert "bandwidth.adoc is not there" in said()
    write(project.root, {"bandwidth.adoc": "Enough.", "old/bandwidth.adoc": "Too little."})
    assert said() == ""
    project.file["documents"].append("old/bandwidth.adoc")
    assert "another document named" in said()


@pytest.fixture
def script(in_memory, project, monkeypatch, blank_punkt):
    """A full campaign with a reference script, whose folder this gives."""
    small.shrink(project)
    project.file |= {"engine": {"kind": "local", "warm_up_seconds": 0}}
    project.file["reference_checkout"] = "inference"
    project.only("Offline")
    project.benchmark["reference_python"] = sys.executable
    folder = project.root / "inference/language/llama3.1-8b"
    write(folder, {"evaluation.py": SCRIPT})
    write(project.root, {"inference/tools/submission/submission_checker/main.py": ""})
    monkeypatch.setattr(reference, "require_downloads", lambda *arguments: None)
    score = LogScorer.score

    def and_tell_the_script(*arguments, **options):
        (folder / "scores").write_text(text := score(*arguments, **options))
        return text

    monkeypatch.setattr(LogScorer, "score", and_tell_the_script)
    return folder


def test_the_references_script_is_tried_first_and_then_named(in_memory, script):
    tree = tree_of(in_memory)
    assert (script / "calls").read_text() == "[0, 1, 2]\n[0, 1, 2, 3]\n"
    readme = (tree / "results/box/llama3.1-8b/Offline/README.md").read_text()
    assert "from the reference's language/llama3.1-8b/evaluation.py" in readme


@pytest.mark.parametrize(
    ("code", "error"), [("import no_such_module", NotReady), ("print({'rouge1': 1})", RunFailed)]
)
def test_a_script_that_fails_or_disagrees_stops_before_any_long_run(in_memory, script, code, error):
    write(script, {"evaluation.py": code})
    with pytest.raises(error):
        in_memory.complete()
    assert in_memory.project.attempts() == []
