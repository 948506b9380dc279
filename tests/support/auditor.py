"""An auditor, who has only a tarball and types what its READMEs show."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.manual.shown import FENCED
from tests.support.servers import free_port, wait_for_health


def blocks(readme):
    """Its shell blocks."""
    found = FENCED.finditer(readme.read_text())
    return [block[2] for block in found if block[0].startswith(f"{block[1]}sh\n")]


class Auditor:
    def __init__(self, project, tarball, folder, env=None):
        """It keeps a copy of the data and the model, and the project is deleted."""
        with tarfile.open(tarball) as tar:
            tar.extractall(folder / "tree", filter="data")
        self.inputs = shutil.copytree(project.root / "inputs", folder / "inputs")
        shutil.rmtree(project.root)
        (self.top,) = folder.glob("tree/*/*")
        (self.readme,) = self.top.glob("*/box-*/README.md")
        self.recipe = self.readme.parent
        self.harness = (
            self.recipe / re.search(r"\.\./harness-\w+", self.readme.read_text())[0]
        ).resolve()
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.env |= env or {}

    def skip_the_installation(self):
        """Put the tests' Python in its place. Give the README's other blocks."""
        first, *others = blocks(self.readme)
        assert "pip install" in first
        python = self.recipe / "env/bin/python"
        python.parent.mkdir(parents=True)
        paths = f"{self.harness}/checkers:{self.harness}/submission"
        python.write_text(f"#!/bin/sh\nPYTHONPATH='{paths}' exec '{sys.executable}' \"$@\"\n")
        python.chmod(0o755)
        return others

    def provide(self):
        """Put the project's data and model where the README asks for them."""
        asked = r"^- `(.*?)`, for .*\n  \*\*Put it there"
        for place in re.findall(asked, self.readme.read_text(), re.MULTILINE):
            (self.recipe / place).parent.mkdir(parents=True, exist_ok=True)
            (self.inputs / Path(place).name).rename(self.recipe / place)

    def type(self, *commands, folder=None):
        """Give the last line of their output."""
        script = ["bash", "-ec", "\n".join(commands)]
        where = folder or self.recipe
        done = subprocess.run(script, cwd=where, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.rstrip().rpartition("\n")[2]

    @contextmanager
    def serving(self, command, folder):
        port = free_port()
        env = self.env | {"PORT": str(port)}
        with subprocess.Popen(
            ["bash", "-ec", command], cwd=folder, env=env, start_new_session=True
        ) as shell:
            try:
                wait_for_health(url := f"http://127.0.0.1:{port}")
                yield url
            finally:
                os.killpg(shell.pid, signal.SIGTERM)  # the session that was started above

    def files_with(self, text):
        """The tree's own files that have this text. LoadGen's logs are as it wrote them."""
        files = (p for p in self.top.rglob("*") if p.is_file() and not p.match("mlperf_log_*"))
        return [str(p.relative_to(self.top)) for p in files if text.encode() in p.read_bytes()]
