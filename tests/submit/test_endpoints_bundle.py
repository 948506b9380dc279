"""An Endpoints bundle, before MLCommons' real checker and the offline half of its CLI."""

import json
import shlex
import subprocess
import tarfile
from dataclasses import replace

import msgspec
import pytest
import yaml

from mlperf_check.violations import violations
from mlperf_submit.drivers.endpoints.result import read_summary
from mlperf_submit.errors import BadInput
from mlperf_submit.progress import Progress
from mlperf_submit.suites.endpoints import power, rules
from mlperf_submit.suites.endpoints.bundle import write_bundle
from mlperf_submit.suites.endpoints.checking import check_bundle, judge_point
from mlperf_submit.suites.endpoints.measured import Serving
from mlperf_submit.suites.endpoints.package import package
from mlperf_submit.suites.endpoints.point_yaml import steady_state
from mlperf_submit.suites.endpoints.system_desc import power_of, shortfall, undeclared
from tests.support.bundles import FIELDS, LLAMA, QWEN, STEADY, change, submission, write_output

# What the commands do short of the network: read their options, register runs, and assemble those.
THEIR_CLI = """
import json, shlex, sys
from pathlib import Path
from click.testing import CliRunner
from endpoints_submission_cli.main import app
from endpoints_submission_cli.runs.parser import build_archive
from endpoints_submission_cli.submissions.builder import build_submission_folder

scratch, *registrations, last = sys.argv[1:]
archives, kilowatts = [], set()
for number, words in enumerate(map(shlex.split, registrations)):
    done = CliRunner().invoke(app, [*words[1:], "--dry-run"], catch_exceptions=False)
    kilowatts.add(json.loads(done.stdout)["system_power"]["derived"]["provisioned_power_kw"])
    archives.append((str(number), build_archive(Path(words[-1]), Path(scratch, f"{number}.tgz"))))
_, group, command, *words = shlex.split(last)
options = app.commands[group].commands[command].make_context(command, words).params
assert len(options["run_ids"]) == len(archives)
build_submission_folder(archives, options["division"], options["availability"], Path(scratch, "b"))
print(*kilowatts)
"""
THEIR_POWER = """
import json, sys
from submission_checker.power_summary import derive_point_power
system = {"node_types": [{"system_node_ensemble_id": 0, "host_processor_core_count": 32}]}
print(json.dumps([derive_point_power(one, {}, system, {}) for one in json.load(sys.stdin)]))
"""
RATED = {"watts": 500, "source": "https://acme.example/spec"}


def errors(findings):
    return sorted({finding.code for finding in findings if finding.severity == "error"})


def contents(root):
    """Their CLI writes JSON anew, with null for each field that was left out."""

    def read(path):
        if path.suffix != ".json":
            return path.read_text()
        hook = lambda pairs: {key: value for key, value in pairs if value is not None}  # noqa: E731
        return json.loads(path.read_text(), object_pairs_hook=hook)

    return {path.relative_to(root): read(path) for path in root.rglob("*") if path.is_file()}


def test_full_curves_pass_and_their_cli_assembles_the_same_bundle(tmp_path, endpoints_checker):
    whole = submission(tmp_path, LLAMA, QWEN)
    done = package(whole, tmp_path / "a b/Acme.tar.gz", Progress())
    assert errors(done.report.findings) == []
    assert {finding.code for finding in done.findings} == {"power-estimated", "steady-state-basis"}
    assert [result.valid for result in done.report.results] == [True] * 14

    assert (done.run_folders / "UPLOAD.txt").read_text().splitlines()[1:] == list(done.upload)
    assert done.commands(done.tarball.parent)[0] == "cd Acme.runs"
    enter, *commands = (line for line in done.commands() if not line.startswith("#"))
    command = [endpoints_checker, "-I", "-c", THEIR_CLI, tmp_path, *commands]
    said = subprocess.run(command, cwd=shlex.split(enter)[1], capture_output=True, text=True)
    assert said.stdout.split() == [str(power_of(whole).kilowatts)], said.stderr
    with tarfile.open(done.tarball) as tar:
        tar.extractall(tmp_path / "ours", filter="data")
    assert contents(tmp_path / "ours") == contents(tmp_path / "b")


def test_a_users_seeds_and_drafters_reach_their_checker(tmp_path, endpoints_checker):
    seeds = msgspec.structs.asdict(rules.load_rules().seed_sets["A"])
    own = {
        "extends": "endpoints-v1.0",
        "seed_sets": {"B": seeds | {"first_cohort": "2027-01-C0"}},
        "models": {QWEN: {"drafters": {"a/b": {"revision": "f" * 40, "approved": "2026-12-C0"}}}},
    }
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(own))
    whole = submission(tmp_path, QWEN, seed_set="B", cohort="2027-01-C0")
    points = tuple(replace(point, drafter_revision="f" * 40) for point in whole.curves[0].points)
    curves = (replace(whole.curves[0], points=points),)
    whole = replace(whole, rules=rules.load_rules(tmp_path / "r.yaml"), curves=curves)

    done = package(whole, tmp_path / "Acme.tar.gz", Progress())
    assert errors(done.report.findings) == []
    assert 'export MLPERF_ENDPOINTS_SEED_SETS="$PWD/seed_sets.yaml"' in done.upload
    assert "id: B" in (done.run_folders / "seed_sets.yaml").read_text()
    without = check_bundle(done.tarball, Progress())
    assert errors(without.findings) == ["approved-drafter", "seed-set-membership"]


def test_a_point_is_judged_without_the_rest_of_its_curve(tmp_path, endpoints_checker):
    whole = submission(tmp_path, QWEN)
    curve = whole.curves[0]
    point = curve.points[4]
    assert errors(judge_point(whole, curve, point, Progress())) == []

    change(point.output / "config.yaml", model_params={"seed": 42})
    inline = {"dataset_name": "performance", "score": 0.5}
    change(point.output / "accuracy/accuracy_results.json", accuracy_scores=[inline])
    point = replace(point, serving=replace(point.serving, replicas=3))
    found = errors(judge_point(whole, curve, point, Progress()))
    assert found == ["agentic-accuracy-inline", "maximal-engagement", "seed-runtime-match"]


def test_a_rehearsal_is_marked_and_has_no_commands(tmp_path, endpoints_checker):
    fields = {name: FIELDS[name] for name in FIELDS if name not in ("cooling", "availability_url")}
    whole = submission(tmp_path, LLAMA, fields=fields, cohort="2027-01-C0")
    with pytest.raises(BadInput, match="2 problems"):
        package(whole, tmp_path / "Acme.tar.gz", Progress())

    done = package(replace(whole, is_rehearsal=True), tmp_path / "Acme.tar.gz", Progress())
    assert errors(done.report.findings) == ["TREE009", "seed-set-adoption"]
    assert done.tarball.exists()
    assert done.commands() == ()
    assert not (done.run_folders / "UPLOAD.txt").exists()


def test_a_secret_in_an_event_log_leaves_nothing_behind(tmp_path, endpoints_checker, monkeypatch):
    monkeypatch.setenv("GATEWAY", "k9-Zr41-qq77-Lm02")
    whole = submission(tmp_path, LLAMA)
    (whole.curves[0].points[2].output / "events.jsonl").write_text('"k9-Zr41-qq77-Lm02"')
    done = package(whole, tmp_path / "out/Acme.tar.gz", Progress(), secret_variables=["GATEWAY"])
    assert [f.path for f in done.report.errors] == ["llama3_1-8b/r64/events.jsonl"]
    assert (done.tarball, done.commands()) == (None, ())
    assert list((tmp_path / "out").iterdir()) == []


def test_rated_power_is_what_their_checker_works_out(tmp_path, endpoints_checker):
    b200 = {"accelerator_model_name": "NVIDIA B200-SXM-180GB"}
    b200["accelerator_interconnect"] = "18x NVLink 5.0"
    network = {"cabling": "passive", "cards": 8, "gigabits": 800}
    own = {"model": "X", "count": 4, "terabits": 25.6, "switch": RATED}
    ten = {"number_of_nodes": "10"}
    cases = [
        (b200, {}, 13.91),
        (b200 | {"accelerator_model_name": "NVIDIA GB200", "cooling": "Water"}, {}, 14.14),
        ({"accelerators_per_node": "1"}, {"accelerator": RATED, "processor": RATED}, 2.25),
        ({"accelerators_per_node": "0"}, {}, 1.05),
        (b200, {"scale_up": {"switches": 2, "switch": RATED}}, 14.55),
        (ten, {"node": RATED | {"watts": 14500}, "scale_out": network}, 146.8),
        (ten | b200, {"scale_out": network | {"cabling": "active_optical"}}, 150.1),
        (ten | b200, {"scale_out": network | {"card": RATED, "switches": own}}, 201.14),
    ]
    ratings = []
    for fields, declared, _ in cases:
        assert not list(violations(declared, power.power_schema()))
        declared = msgspec.convert(declared, power.DeclaredPower)
        ratings.append(power_of(submission(tmp_path, fields=FIELDS | fields, power=declared)))
    files = json.dumps([rating.content for rating in ratings])
    command = [endpoints_checker, "-I", "-c", THEIR_POWER]
    theirs = json.loads(subprocess.check_output(command, input=files, text=True))
    assert [(one["provisioned_power_kw"], one["mlc_estimated_power"]) for one in theirs] == [
        (rating.kilowatts, bool(rating.estimated)) for rating in ratings
    ]
    assert [rating.kilowatts for rating in ratings] == [case[2] for case in cases]


@pytest.mark.parametrize(
    "declared",
    [
        {"node": {"watts": 700}},
        {"node": RATED | {"watts": 0}},
        {"node": RATED | {"source": "our lab"}},
        {"scale_out": {}},
    ],
)
def test_a_figure_needs_a_public_source(declared):
    assert list(violations(declared, power.power_schema()))


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({}, ["accelerator"]),
        ({"accelerator_model_name": "AMD Instinct MI355X"}, []),
        ({"host_processor_model_name": "POWER10"}, ["processor", "accelerator"]),
        ({"accelerator_interconnect": "NVLink, 900 GB/s"}, ["accelerator", "scale_up"]),
        ({"number_of_nodes": "2"}, ["accelerator", "scale_out"]),
        ({"cooling": "passive", "filesystem": ""}, ["filesystem", "cooling", "accelerator"]),
        ({"status": "preview"}, ["target_availability_date", "accelerator"]),
        ({"system_name": "A name of over 20 letters"}, ["shortened_system_name", "accelerator"]),
        ({"other_software_stack": "vLLM"}, ["driver", "accelerator"]),
        ({"accelerator_model_name": "1x B200, 1x H200"}, ["accelerator_model_name"]),
    ],
)
def test_what_only_the_user_knows_is_asked_for(tmp_path, fields, asked):
    whole = submission(tmp_path, fields=FIELDS | fields, power=power.DeclaredPower())
    assert [one.keys[-1] for one in undeclared(whole)] == asked


def test_rdi_needs_no_rated_power(tmp_path):
    whole = submission(tmp_path, LLAMA, division="rdi", power=power.DeclaredPower())
    assert undeclared(whole) == []
    assert not list(write_bundle(whole, tmp_path / "b").rglob("system_power.json"))


@pytest.mark.parametrize(
    ("flags", "replicas", "short"),
    [
        ({"tensor-parallel-size": 2}, 3, (3, 4)),
        ({"tensor-parallel-size": 3}, 2, None),
        ({"tensor-parallel-size": 8, "enable-expert-parallel": True}, 1, None),
        ({"data-parallel-size": 4, "enable-expert-parallel": True}, 1, (1, 2)),
        ({"data-parallel-size": 4}, 1, (4, 8)),
    ],
)
def test_replicas_are_counted_as_their_checker_counts_them(flags, replicas, short):
    assert shortfall(FIELDS, Serving(flags, replicas)) == short


@pytest.mark.parametrize(
    ("found", "seconds", "status", "verdict"),
    [
        ({}, 1200, "windowable", "STEADY STATE"),
        ({}, 2400, "insufficient_duration", "STEADY STATE"),
        ({"found": False}, 600, "insufficient_duration", "not found"),
        ({"found": False, "window": None}, 600, "insufficient_passes", "not found"),
        ({"window": None, "superpass_size": 10**6}, 600, "partial_dataset", "not found"),
        ({"global_trend": {"tpot_p90": "up"}}, 600, "windowable", "drifting_up"),
        ({"anomaly": {"detected": True}}, 600, "windowable", "anomaly"),
    ],
)
def test_the_clients_steady_state_is_put_in_the_rules_words(
    tmp_path, found, seconds, status, verdict
):
    write_output(tmp_path, LLAMA, 64, [])
    change(tmp_path / "performance/result_summary.json", steady_state=STEADY | found)
    block = steady_state(read_summary(tmp_path), seconds)
    assert (block["status"], block["verdict"]) == (status, verdict)
