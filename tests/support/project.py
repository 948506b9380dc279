"""A user's folder: a system file to edit, and the command to run on it."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from fnmatch import fnmatch

import psutil
import yaml

from mlperf_submit.campaign.submit import submit
from mlperf_submit.config.load import load_system
from mlperf_submit.packaging.package import Options
from mlperf_submit.progress import Progress
from mlperf_submit.resources import bundled
from mlperf_submit.workloads import WORKLOADS
from tests.support import forked

COMMAND = [sys.executable, "-m", "mlperf_submit"]


def shipped(rounds):
    """The shipped system files whose round fits this pattern."""
    paths = sorted(bundled("systems").glob("*.yaml"))
    return [path for path in paths if fnmatch(yaml.safe_load(path.read_text())["round"], rounds)]


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


class Project:
    def __init__(self, root):
        self.root = root
        self.path = root / "system.yaml"
        self.store = root / "work/system/store"
        self.data = WORKLOADS["llama3.1-8b"].write_stand_in(root / "inputs", 4)["performance"]
        self.model = root / "inputs/model"
        self.benchmark = {
            "model": str(self.model),
            "data": str(self.data),
            "scenarios": {"Offline": {"target_qps": 50}, "Server": {"target_qps": 50}},
        }
        self.engine = {"kind": "simulated", "retries": 0, "warm_up_seconds": 0}
        self.file = {
            "round": "v6.1",
            "submitter": "Acme",
            "division": "closed",
            "rehearsal": {"always": True, "samples": 4},
            "system": {"id": "box", "type": "datacenter", "status": "available"},
            "engine": self.engine,
            "benchmarks": {"llama3.1-8b": self.benchmark},
        }

    def only(self, scenario):
        """Two runs in place of six."""
        self.file["division"] = "open"
        self.benchmark["scenarios"] = {scenario: {"target_qps": 50}}

    def run_instead(self, name, *scenarios):
        """Another benchmark, which a simulation gives its own model and data."""
        self.benchmark["scenarios"] = {scenario: {"target_qps": 50} for scenario in scenarios}
        self.file["benchmarks"] = {name: self.benchmark}

    def save(self):
        self.path.write_text(yaml.safe_dump(self.file, sort_keys=False))
        return self.path

    def load(self, **options):
        return load_system(self.save(), **options)

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=self.root,
            env={**os.environ, "STARTED_IN": str(self.root), **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, env=None):
        env = {**os.environ, "STARTED_IN": str(self.root), **(env or {})}
        if forked.can_run(env):
            done = forked.run(list(map(str, arguments)), self.root, env)
        else:
            command = [*COMMAND, *map(str, arguments)]
            done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr.partition("The last lines")[0]
        assert self.processes() == []
        return done

    def submit(self, *arguments, env=None):
        return self.run("submit", self.save(), *arguments, env=env)

    def submit_here(self, waivers=(), **options):
        """In this process, where a test's patches apply."""
        workdir = self.store.parent
        packing = Options(waivers=waivers)
        return submit({workdir: self.load()}, workdir, packing, Progress(), **options)

    def report(self, command, *arguments):
        done = self.run(command, self.save(), "--format=json", *arguments)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def attempts(self, record=""):
        folders = self.store.glob("runs/*/*/*/*")
        return sorted("/".join(p.parts[-3:]) for p in folders if (p / record).exists())

    def processes(self):
        """Everything alive that a command of this project started, however indirectly."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("STARTED_IN") == str(self.root):
                    found.append(process)
        return found

    def run_folder(self, scenario, kind, attempt=1):
        return (
            self.store
            / "runs"
            / next(iter(self.file["benchmarks"]))
            / scenario
            / kind
            / str(attempt)
        )
