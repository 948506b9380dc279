"""`tune --apply` changes its settings, and keeps every comment and every other value."""

import difflib

import pytest

from mlperf_submit.campaign.runs import runs_of
from mlperf_submit.config.load import load_system
from mlperf_submit.tuning import change
from tests.support.project import shipped

FILE = """\
# Above the mark.
---
# Our box.
round: v6.1   # aligned
submitter: "Acme"
division: 'closed'
system: {id: box, type: datacenter, status: available}
engine:
    kind: local
    env: {A: True, B: 010, C: 6.10, D: on, E: 1_000, F: +1, G: 2026-1-2, H: naïve}
benchmarks:
    llama3.1-8b:
        model: &unused some/model
        data: data.json
        vllm: &shared
            seed: 1   # fixed
        scenarios:
            Offline:
                target_qps: 5  # measured
                vllm:
                    max_num_seqs: "3"  # why
                    no-eager: true  # slow
                    x:
                        - 1
                    # About y.
                    y: 2

            # About Server.
            Server:
                vllm:
                    <<: *shared
                    z: 1
            Interactive:
                vllm: *shared
"""


def changed_lines(path, scenario, settings):
    system = load_system(path)
    run = next(run for run in runs_of(system) if scenario in (None, run.scenario.name))
    text = change.edited(system.document, run, settings)
    lines = list(difflib.ndiff(system.document.text.splitlines(), text.splitlines()))
    return [line[0] + " ".join(line[1:].split()) for line in lines if line[0] in "+-"], text


@pytest.mark.parametrize(
    ("scenario", "settings", "expected"),
    [
        ("Offline", {}, []),
        (
            "Offline",
            {"target_qps": "auto"},
            ["-target_qps: 5 # measured", "+target_qps: auto # measured"],
        ),
        (
            "Offline",
            {"vllm.max-num-seqs": 4},
            ['-max_num_seqs: "3" # why', '+max_num_seqs: "4" # why'],
        ),
        ("Offline", {"vllm.eager": True}, ["-no-eager: true # slow", "+eager: true # slow"]),
        ("Offline", {"vllm.w": "on"}, ["+w: 'on'"]),
        ("Offline", {"harness.workers": 2}, ["+harness:", "+workers: 2"]),
        ("Server", {"vllm.seed": 2}, ["+seed: 2"]),
        ("Interactive", {"vllm.w": 2}, ["-vllm: *shared", "+vllm:", "+w: 2", "+seed: 1"]),
    ],
)
def test_only_the_settings_lines_change(tmp_path, scenario, settings, expected):
    (path := tmp_path / "system.yaml").write_text(FILE, encoding="utf-8")
    lines, text = changed_lines(path, scenario, settings)
    assert sorted(lines) == sorted(expected)
    assert "# About Server.\n            Server:" in text
    assert "# About y.\n                    y: 2" in text


def test_the_neighbours_on_a_changed_line_keep_their_spelling(tmp_path):
    variables = FILE.partition("    kind: local\n    ")[2].partition("\n")[0]
    rate = "                target_qps: 5"
    file = FILE.replace(f"    {variables}\n", "")
    file = file.replace(rate, f"                engine:\n{' ' * 20}{variables}\n{rate}")
    (path := tmp_path / "system.yaml").write_text(file, encoding="utf-8")
    _, text = changed_lines(path, "Offline", {"env.Z": "no"})
    assert text == file.replace("{A: True", "{Z: 'no', A: True")


@pytest.mark.parametrize("path", shipped("v*"), ids=lambda p: p.stem)
def test_a_shipped_system_changes_only_where_the_setting_goes(path):
    lines, _ = changed_lines(path, None, {"harness.workers": 7})
    assert any("workers: 7" in line for line in lines)
    assert len(lines) == 2


def test_an_anchored_mapping_changes_without_its_aliases_or_the_comments(tmp_path):
    shared = FILE.replace(
        "measured\n                vllm:", "measured\n                vllm: &own"
    ).replace("vllm: *shared", "vllm: *own")
    (path := tmp_path / "system.yaml").write_text(shared, encoding="utf-8")
    before = load_system(path).benchmarks[0].scenarios
    _, text = changed_lines(path, "Offline", {"vllm.y": 3})
    path.write_text(text, encoding="utf-8")
    after = load_system(path).benchmarks[0].scenarios
    assert [new.name for old, new in zip(before, after, strict=True) if old != new] == ["Offline"]
    assert text.count("# ") == shared.count("# ")


@pytest.mark.parametrize(
    "text",
    [
        FILE.replace("5  # measured", "5\t# measured"),
        FILE.replace("round: v6.1", "round:     v6.1"),
        f"%YAML 1.1\n{FILE}",
        f"{FILE}...\n",
        f"{FILE}---\n",
        FILE.replace("    llama3.1-8b:", "    llama3.1-8b: &all"),
        FILE.replace("seed: 1   # fixed", "max_num_seqs: 1   # fixed"),
    ],
)
@pytest.mark.parametrize("scenario", ["Offline", "Server", "Interactive"])
def test_other_forms_of_the_file_get_the_same_change(tmp_path, text, scenario):
    (path := tmp_path / "system.yaml").write_text(text, encoding="utf-8")
    before = load_system(path).benchmarks[0].scenarios
    _, changed = changed_lines(path, scenario, {"vllm.max-num-seqs": 9})
    path.write_text(changed, encoding="utf-8")
    for old, new in zip(before, load_system(path).benchmarks[0].scenarios, strict=True):
        assert new.vllm == old.vllm | ({"max-num-seqs": 9} if old.name == scenario else {})
    assert changed.count("# ") == text.count("# ")


@pytest.mark.parametrize("indent", ["", "    "])
def test_a_list_keeps_its_indent(tmp_path, indent):
    written = FILE.replace("    - 1", f"{indent}- 1")
    (path := tmp_path / "box.yaml").write_text(written)
    assert changed_lines(path, "Offline", {})[1] == written
