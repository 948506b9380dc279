"""The places that a system file's paths get in its recipe folder, and the commands there."""

import json
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlperf_check.document import parse_document
from mlperf_submit.campaign import checks
from mlperf_submit.campaign.contents import contents_of
from mlperf_submit.campaign.pins import pinned
from mlperf_submit.config import EngineConfig, Model
from mlperf_submit.config.load import load_system
from mlperf_submit.config.lock import BaseImage, Lock, Pins, read_lock_file
from mlperf_submit.config.paths import with_values
from mlperf_submit.engines import in_process_host
from mlperf_submit.engines.container.launcher import ContainerLauncher
from mlperf_submit.engines.server import ProcessLauncher
from mlperf_submit.packaging import places
from mlperf_submit.packaging.commands import Starter, lines_of
from mlperf_submit.packaging.places import Kind, Places
from mlperf_submit.packaging.tree import assemble
from mlperf_submit.progress import Progress
from mlperf_submit.runs import Image, Placement
from mlperf_submit.store.records import Machine
from tests.support.project import Project, write

DIGEST = "sha256:" + "a" * 64
TEXT = """\
# A comment.
---
base: &base {a: 'one',   b: two}   # stays
list:
- &path !!str "three"
- *path
own:
  <<: *base
  b: >-
    four

last: [five, six]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    project = Project(tmp_path / "team")
    project.only("Offline")
    project.engine["kind"] = "local"
    return project


def published(project):
    found = Places(project.load())
    copied = (place for place in found.all if place.kind is Kind.COPIED)
    files = {name: p.read_text().strip() for one in copied for name, p in found.files_of(one)}
    return yaml.safe_load(found.text), files


def tree_of(in_memory, name="tree"):
    with in_memory.open() as executor:
        assemble(contents_of(executor), root := in_memory.project.root.with_name(name))
    return next(root.glob("*/Acme"))


def test_only_the_values_change():
    document, _ = parse_document(TEXT, "", {})
    values = {("own", "a"): "./1", ("own", "b"): "a: b", ("list", 1): "./3", ("last", 1): "./6"}
    expected = TEXT.replace("'one'", "./1").replace(">-\n    four", '"a: b"')
    assert with_values(document, values) == expected.replace('"three"', "./3").replace("six", "./6")


@given(st.text(st.characters(exclude_categories=("C", "Zl", "Zp")), min_size=1), st.data())
def test_any_value_reads_back(value, data):
    document, _ = parse_document(TEXT, "", {})
    keys = data.draw(st.sampled_from(sorted(document.scalars, key=str)))
    changed, _ = parse_document(with_values(document, {keys: value}), "", {})
    assert changed.scalars[keys].text == value


def test_paths_of_every_spelling_and_of_one_name(project):
    top = project.root.parent
    write(top, {"home/notes.md": "home", "above/notes.md": "above", "far/real.md": "linked"})
    write(
        top,
        {"far/my box.json": '{"cooling": "air"}', "far/code/run.py": "run", "far/code/.env": ""},
    )
    write(project.root, {"next.yaml": "name: v7.0\nextends: v6.1"})
    (project.root / "link.md").symlink_to(top / "far/real.md")
    (top / "far/code/lib.py").symlink_to("../real.md")
    (top / "far/code/loop").symlink_to("..")
    (top / "far/code/weights").symlink_to(project.model)
    project.file |= {"round": "next.yaml", "documents": ["~/notes.md", "link.md"]}
    project.file["system"]["start_from"] = str(top / "far/my box.json")
    project.file["reference_checkout"] = "~/inference"
    project.benchmark |= {"calibration": "../above/notes.md", "source": str(top / "far/code")}
    project.benchmark["reference_python"] = "/srv/scoring/bin/python"
    project.engine["executable"] = "~/venv/bin/vllm"
    file, files = published(project)
    benchmark = file["benchmarks"]["llama3.1-8b"]
    named = [*file["documents"], benchmark["calibration"], file["system"]["start_from"]]
    contents = [files[path.removeprefix("./")] for path in named]
    assert contents == ["home", "linked", "above", '{"cooling": "air"}']
    assert [Path(path).name for path in named] == ["notes.md", "link.md", "notes.md", "my_box.json"]
    assert [name for name in files if "code" in name] == ["files/code/lib.py", "files/code/run.py"]
    assert file["round"] == "./files/next.yaml"
    assert benchmark["data"] == f"./data/llama3.1-8b/{project.data.name}"
    assert file["engine"]["executable"] == "./envs/vllm/bin/vllm"
    assert not [text for text in (str(top), "~", "/srv", "../") if text in json.dumps(file)]


def test_the_files_of_flags_and_variables_are_found_under_any_engine(project):
    root = project.root
    write(root, {"t.jinja": "t", "gemm.csv": "g", "a/moe.json": "m", "tls.pem": "k", "auto/x": ""})
    write(root, {"hub/token": "private", "head/config.json": "{}"})
    project.benchmark["vllm"] = {
        "chat-template": "t.jinja",
        "generation-config": str(project.model),
        "dtype": "auto",
        "ssl-keyfile": "./tls.pem",
        "download-dir": str(root / "hub"),
        "compilation-config": {"splitting_ops": ["vllm.unified_attention"]},
        "additional-config": json.dumps({"table": f"{root}/gemm.csv", "at": "http://a.b/c.json"}),
        "speculative-config": {"method": "eagle", "model": "head"},
    }
    preloaded = "/usr/lib/libtcmalloc.so.4:/opt/venv/lib/libiomp5.so"
    env = {"VLLM_TUNED_CONFIG_FOLDER": f"{root}/a", "LD_PRELOAD": preloaded}
    project.benchmark["scenarios"]["Offline"]["engine"] = {"env": env}
    file, files = published(project)
    benchmark = file["benchmarks"]["llama3.1-8b"]
    assert files == {"files/t.jinja": "t", "files/gemm.csv": "g", "files/a/moe.json": "m"}
    assert benchmark["vllm"] == project.benchmark["vllm"] | {
        "chat-template": "./files/t.jinja",
        "generation-config": "./models/model",
        "download-dir": "./cache/hub",
        "additional-config": '{"table": "./files/gemm.csv", "at": "http://a.b/c.json"}',
        "speculative-config": {"method": "eagle", "model": "./models/head"},
    }
    own = benchmark["scenarios"]["Offline"]["engine"]["env"]
    assert own == env | {"VLLM_TUNED_CONFIG_FOLDER": "./files/a"}


def test_a_container_reads_only_its_mounts(project, monkeypatch):
    monkeypatch.setattr(places, "MOST_BYTES", 100)
    root = project.root
    write(
        root, {"small/a.json": "a", "large/weights": "w" * 200, "large/t.jinja": "t", "b.json": ""}
    )
    write(root, {"small/token": "private", ".aws/config": "private"})
    mounts = ["small", f"{root}/large", "/dev/dri/by-path", ".aws"]
    env = {"A": f"{root}/small/a.json", "IN_THE_IMAGE": f"{root}/b.json"}
    project.engine.update(kind="container", mounts=mounts, env=env, executable="/app/bin/vllm")
    project.benchmark["vllm"] = {"chat-template": f"{root}/large/t.jinja"}
    file, files = published(project)
    assert files == {"files/small/a.json": "a", "files/large/t.jinja": "t"}
    assert file["engine"] == project.engine | {
        "mounts": ["./files/small", "./files/large", "/dev/dri/by-path", "./files/_aws"],
        "env": env | {"A": "./files/small/a.json"},
    }


def test_a_wrapper_is_published_unless_it_holds_a_secret(project, monkeypatch):
    write(project.root, {"vllm": "#!/bin/sh\nlogin s3cret-value"})
    project.engine.update(executable="./vllm", pass_env=["MY_LOGIN"])
    assert list(published(project)[1]) == ["files/vllm"]
    monkeypatch.setenv("MY_LOGIN", "s3cret-value")
    (warning,) = places.left_out(project.load())
    assert published(project)[1] == {} and "may hold a secret" in warning.message


def test_what_is_on_a_clusters_volume_stays_there(project):
    write(project.root, {"t.jinja": "t"})
    cluster = {"image": f"vllm@{DIGEST}", "volumes": {str(project.root): {"claim": "models"}}}
    project.engine.update(kind="kubernetes", cluster=cluster)
    project.benchmark["vllm"] = {"chat-template": f"{project.root}/t.jinja"}
    project.benchmark["model"] = "inputs/model"
    file, files = published(project)
    project.benchmark["model"] = str(project.model)
    data = f"./data/llama3.1-8b/{project.data.name}"
    assert file["benchmarks"]["llama3.1-8b"] == project.benchmark | {"data": data}
    assert files == {"files/t.jinja": "t"}


def test_a_users_own_command_serves_the_model_by_the_name_that_the_file_gives(project, tmp_path):
    write(project.root, {"t.jinja": "t", "vllm.log": "private"})
    command = f'~/venv/bin/vllm serve {project.model} --chat-template="t.jinja" # > vllm.log'
    project.file["engine"] = {"kind": "endpoint", "urls": ["http://a"], "started_with": command}
    file, files = published(project)
    assert files == {"files/t.jinja": "t"}
    words = words_of(file["engine"]["started_with"], "vllm", tmp_path)
    assert words == [
        "serve",
        f"{tmp_path}/models/model",
        f"--chat-template={tmp_path}/files/t.jinja",
    ]

    project.benchmark["model"] = {"id": "/models/theirs", "tokenizer": str(project.model)}
    model = published(project)[0]["benchmarks"]["llama3.1-8b"]["model"]
    assert model == {"id": "/models/theirs", "tokenizer": "./models/model"}


def test_the_lock_holds_for_two_models_of_one_name(project, tmp_path):
    other = shutil.copytree(project.model, project.root / "other/model")
    write(other, {"more.json": "{}"})
    project.file["benchmarks"]["mine"] = project.benchmark | {
        "benchmark": "llama3.1-8b",
        "model": "other/model",
    }
    system = project.load()
    found = Places(system)
    write(tmp_path, {"recipe/box.yaml": found.text})
    for place in found.all:
        (target := tmp_path / "recipe" / place.path).parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(place.source)
    theirs = load_system(tmp_path / "recipe/box.yaml")
    assert pinned(theirs, Progress()).lock == pinned(system, Progress()).lock


def test_each_image_has_its_lock_and_its_changes_in_the_recipe(in_memory, project):
    in_memory.complete()
    with in_memory.open() as executor:
        contents = contents_of(executor)
    patch = "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-a\n+b"
    write(
        project.root, {"a/fix.patch": patch, "b/fix.patch": patch, "steps": "COPY x /", "c/x": ""}
    )
    own = {"patches": ["b/fix.patch", "a/fix.patch"], "build_steps": "steps", "build_context": "c"}
    project.engine["kind"] = "container"
    project.benchmark["scenarios"]["Server"] = {"engine": own}
    system, (benchmark,), results = project.load(), contents.benchmarks, []
    for scenario in system.benchmarks[0].scenarios:
        lock = Lock(BaseImage(scenario.name, DIGEST), {"llama3.1-8b": Pins("model")}, "a==1\n")
        machine = Machine(image=Image("tag", scenario.name, None, True, lock))
        changed = {"scenario": scenario, "setup": system.setup(scenario.setup), "machine": machine}
        results.append(replace(benchmark.results[0], **changed))
    benchmarks = (replace(benchmark, results=results),)
    assemble(replace(contents, written=system, benchmarks=benchmarks), project.root / "tree")
    (recipe,) = project.root.glob("tree/*/*/src/box-*")
    locks = read_lock_file(recipe / "box.lock").locks
    assert [lock.base_image.name for lock in locks] == ["Offline", "Server"]
    assert load_system(recipe / "box.yaml").engines[1].changes == system.engines[1].changes
    readme = (recipe / "README.md").read_text()
    assert readme.count("with the changes in") == 1 and "`./files-2/fix.patch`" in readme
    assert "build box.yaml --benchmark llama3.1-8b --scenario Server\n" in readme


def words_of(command, program, folder):
    """What a program gets from a shell command."""
    script = f"{program}() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    env = {"HOME": "/home/auditor", "PORT": "9000", "image": "built", "PATH": "/usr/bin:/bin"}
    output = subprocess.check_output(["bash", "-ec", script], cwd=folder, env=env, text=True)
    return output.split("\0")[:-1]


@given(st.lists(st.lists(st.text(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_a_recorded_command_is_split_as_it_was_joined(lines):
    assert lines_of("\n".join(map(shlex.join, lines))) == lines


def test_a_containers_command_has_the_auditors_image_folders_and_ports(project, tmp_path):
    config = EngineConfig(
        "container", mounts=("/team/files", "/dev/dri"), env={"A": "/team/files/a"}
    )
    image = Image("localhost/old:1", DIGEST, None, True, Lock(BaseImage("base", DIGEST)))
    model = Model(str(project.model))
    flags = ["serve", model.id, "--chat-template", "a\n&", "--port", "41234"]
    shown = ContainerLauncher(config, image, "podman").shown(model, flags, Placement())
    moves = {model.id: "models/model", "/team/files": "files/files"}
    command = Starter(moves, ["/dev/dri"], "harness", ()).command(f"{shown} &\n{shown} &")
    words = words_of(command.replace(" &\n", "\n"), "podman", tmp_path)
    assert command.endswith(" &\nwait") and "--env=A=./files/files/a" in words
    assert {word for word in words if word.startswith(("--volume", "--workdir"))} == {
        "--volume=/home/auditor/.cache/huggingface/hub:/opt/mlperf-submit/models",
        "--volume=/dev/dri:/dev/dri:ro",
        f"--volume={tmp_path}/files/files:{tmp_path}/files/files:ro",
        f"--volume={tmp_path}/models/model:{tmp_path}/models/model:ro",
        f"--workdir={tmp_path}",
    }
    assert "--env=HF_HUB_CACHE=/opt/mlperf-submit/models" in words
    assert words[-7:] == ["built", "serve", "./models/model", *flags[2:5], "9001"]


def test_an_in_process_engines_command_names_its_file_in_the_harness(tmp_path):
    launcher = ProcessLauncher(("/env/bin/python3.12", "-P", in_process_host.__file__), {})
    shown = launcher.shown(Model("a/b"), ["serve", "a/b"], Placement())
    words = words_of(Starter({}, (), "harness-1", ()).command(shown), "python", tmp_path)
    host = "../harness-1/submission/mlperf_submit/engines/in_process_host.py"
    assert words == ["-P", host, "serve", "a/b"]


def test_each_result_names_its_own_engine_and_its_recipe(in_memory, project):
    project.engine["env"] = {"BOTH": "1"}
    own = {"env": {"ONLY_SERVER": "a `b`"}, "replicas": 2, "gpus": [0, 1, 2, 3]}
    project.benchmark["scenarios"]["Server"] = {"target_qps": 50, "engine": own}
    in_memory.complete()
    tree = tree_of(in_memory)
    (recipe,) = tree.glob("src/box-*")
    offline, server = (path.read_text() for path in sorted(tree.glob("results/*/*/*/README.md")))
    assert "- Replicas: 2\n- GPUs: 4\n- Variables: `BOTH=1`, `` ONLY_SERVER=a `b` ``\n" in server
    assert "- Replicas: 1\n" in offline and "ONLY_SERVER" not in offline
    assert f"src/{recipe.name}/README.md" in offline


def test_a_copied_store_is_packaged_and_says_what_it_lacks(in_memory, project):
    write(project.root, {"t.jinja": "t"})
    project.benchmark |= {"vllm": {"chat-template": "t.jinja"}}
    in_memory.complete()
    (whole,) = tree_of(in_memory, "whole").glob("src/box-*")
    shutil.rmtree(project.root / "inputs")
    assert [path.name for path in tree_of(in_memory, "copied").glob("src/box-*")] == [whole.name]

    (project.root / "t.jinja").unlink()
    (warning,) = checks.for_packaging(in_memory.plan()).items["documents"].warnings
    assert "t.jinja is not here" in warning.message
    (readme,) = tree_of(in_memory, "lacking").glob("src/box-*/README.md")
    assert (
        "`files/t.jinja`, for `vllm.chat-template` of llama3.1-8b.\n  **Ask" in readme.read_text()
    )
