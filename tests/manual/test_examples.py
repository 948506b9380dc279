"""Runs the commands that the manual shows, through --simulate, with the files that they name."""

import json
import os
import re
import shutil

import click
import pytest

from mlperf_check import check
from mlperf_check.render import as_csv
from mlperf_submit.packaging.package import Options, package
from mlperf_submit.resources import bundled
from tests.manual.reference import commands
from tests.manual.shown import everything_shown
from tests.support import forked
from tests.support.pages import published
from tests.support.trees import TreeMaker

pytestmark = [pytest.mark.slow, pytest.mark.no_cover, pytest.mark.xdist_group("manual")]

# These need vLLM, containers, a cluster, a download or other people's code, and have own tests.
# So does a waiver, which needs the very error that it names.
_NEEDS_MORE = {
    *("build", "deploy", "fetch", "quantize", "selftest"),
    *("--reference-checkout", "--reference-python", "--waive"),
}
_ELSEWHERE = re.compile(r"(^|=)(/|~|\.\.)|://")  # outside the test's folder
_FEWER = {"--trials": "2"}


def runnable():
    """Each once, with those that look at a campaign after those that make one.

    `import` comes last, since another harness's runs cannot be repeated.
    """
    found = {}
    for shown in everything_shown():
        if shown.is_synopsis or not shown.arguments or _NEEDS_MORE & set(shown.arguments):
            continue
        name, *rest = shown.arguments
        if any(map(_ELSEWHERE.search, rest)) or (name == "describe" and _is_remote(rest)):
            continue
        rest = [_FEWER.get(before, word) for before, word in zip(["", *rest], rest, strict=False)]
        if (
            name in commands()
            and "--logs" not in rest
            and any("--simulate" in one.opts for one in commands()[name].params)
        ):
            rest = [word for word in rest if word not in ("--rehearse", "--simulate")]
            rest.append("--simulate")
        if (name, rest) != ("submit", ["--simulate"]):  # which `desk` runs
            found[name, *rest] = None
    return sorted(found, key=lambda words: (words[0] != "submit", words[0] == "import"))


def _is_remote(words):
    """`describe` has no --simulate, and would ask a shipped example's servers or cluster."""
    files = (bundled(f"systems/{word}.yaml") for word in words)
    return any(re.search("kind: (endpoint|kubernetes)", f.read_text()) for f in files if f.exists())


def run(folder, *words):
    return forked.run(list(words), folder, dict(os.environ))


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """One folder for all, so that a campaign's runs are made once."""
    folder = tmp_path_factory.mktemp("desk")
    assert run(folder, "submit", "--simulate").returncode == 0
    return folder


def provide(desk, command, parameter, name):
    """Makes the file that an example takes the reader to have."""
    path, store = desk / name, desk / "work/demo/store"
    runs = store / "runs/llama3.1-8b"
    if parameter in ("name", "names"):
        path = path if path.suffix == ".yaml" else desk / f"systems/{name}.yaml"
        if not path.exists() and not bundled(f"systems/{name}.yaml").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            example = "8xh200-whisper" if "whisper" in name else "l40s-llama3.1-8b"
            shutil.copy(bundled(f"systems/{example}.yaml"), path)
        return
    if path.exists() or (command == "report" and (desk / "work" / name).exists()):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if command in ("import", "audit"):  # the demo has too few samples for these
        provide(desk, "submit", "name", "mine")
        if not (runs := desk / "work/mine/store/runs/llama3.1-8b").exists():
            assert run(desk, "submit", "mine", "--simulate").returncode == 0
    match command, parameter:
        case "import", "paths":
            scenario = "Server" if "server" in name.lower() else "Offline"
            ours = shutil.ignore_patterns("probe", "[2-9]", "choices.json")  # such as the reruns
            shutil.copytree(runs / scenario, path, ignore=ours)
        case "audit", "logs":
            log = shutil.copytree(runs / "Server/TEST06/1", path) / "mlperf_log_detail.txt"
            # A simulation samples fewer responses than the test asks for.
            log.write_text(
                log.read_text().replace('target", "value": 64,', 'target", "value": 100,')
            )
        case "score", "log":
            shutil.copytree(runs / "Server/accuracy/1", path)
        case _, "data":
            shutil.copy(store / "stand-ins/llama3.1-8b/performance.json", path)
        case "score", "model":
            shutil.copytree(store / "stand-ins/llama3.1-8b/model", path)
        case _, "path" | "trees" | "against" | "official_path":
            _a_submission(desk, path)


def _a_submission(desk, path, system=None):
    system = system or path.name.partition(".")[0]
    TreeMaker(tree := desk / ".trees" / path.name, system=system).add("llama3.1-8b")
    if path.suffix == ".json":
        path.write_text(json.dumps([published(chip, 900, 1, chip) for chip in ("L40S", "H100")]))
    elif path.suffix == ".csv":
        path.write_text(as_csv(check(tree), "."))
    elif path.suffix == ".gz":
        package([tree], path, Options())
    else:
        shutil.copytree(tree, path)


@pytest.mark.parametrize("words", runnable(), ids=" ".join)
def test_it_runs(desk, blank_punkt, tmp_path, words):
    if command := commands().get(words[0]):
        given, _, _ = command.make_parser(click.Context(command)).parse_args(list(words[1:]))
        if "--drop" in words:  # the tarball must hold that system, so it gets a folder of its own
            desk, system = tmp_path, words[words.index("--drop") + 1].partition("/")[0]
            _a_submission(desk, desk / words[1], system)
        for parameter, value in given.items():
            for name in value if isinstance(value, list | tuple) else [value]:
                if isinstance(name, str):
                    provide(desk, words[0], parameter, name)
    done = run(tmp_path if words[0] == "init" else desk, *words)
    lacks_a_gpu = words[0] == "describe" and "this machine has 0 GPU" in done.stderr
    assert done.returncode == 0 or lacks_a_gpu, done.stderr
