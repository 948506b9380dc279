"""Podman with storage of its own, and a base image that needs no registry."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from mlperf_submit.resources import cache_dir

BASE = "localhost/test-base:1"

# These suit a machine that is itself a container: crun refuses its cgroups, and no limit can rise.
_SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{root}/tmp"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{root}/graph"\nrunroot = "{root}/run"\n'
# The stand-in server, from the harness that the Containerfile adds. It lets a secret slip,
# and notes each start where vLLM would keep what it compiles. It can show a file.
_VLLM = """#!/bin/sh
[ "$1" = serve ] && echo "The token is [$MY_TOKEN], and /dev/shm has $(df -m /dev/shm | tail -1)"
[ "$1" = serve ] && echo "$VLLM_ENGINE_READY_TIMEOUT_S" >> "$VLLM_CACHE_ROOT"
[ "$1" = serve ] && [ -n "$SHOWN_FILE" ] && cat "$SHOWN_FILE"
exec /opt/mlperf-submit/env/bin/python -m mlperf_submit.engines.stand_in "$@" $FAULT
"""


@dataclass
class Podman:
    root: Path

    @property
    def env(self):
        return {
            "CONTAINERS_CONF": str(self.root / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self.root / "storage.conf"),
        }

    def __call__(self, *arguments, cwd=None):
        command = ["podman", *map(str, arguments)]
        done = subprocess.run(
            command, env=os.environ | self.env, cwd=cwd, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def derive(self, name, *steps):
        folder = self.root / "derived"
        folder.mkdir(exist_ok=True)
        (folder / "vllm").write_text(_VLLM)
        (folder / "vllm").chmod(0o755)
        (folder / "Containerfile").write_text("\n".join(steps))
        self("build", "--pull=never", "--network=host", "--tag", name, folder)

    def containers(self):
        return self("ps", "--all", "--format", "{{.Names}}").split()


def set_up(root):
    missing = [name for name in ("podman", "runc", "debootstrap") if not shutil.which(name)]
    if missing or os.geteuid():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs root, podman, runc and debootstrap")
    (root / "containers.conf").write_text(_SETTINGS.format(root=root))
    (root / "storage.conf").write_text(_STORAGE.format(root=root))
    podman = Podman(root)
    podman("import", _debian(root), "localhost/debian:12")
    podman.derive(BASE, "FROM localhost/debian:12", "COPY vllm /usr/local/bin/")
    return podman


def _debian(scratch):
    archive = cache_dir() / "tests/debian-12-python.tar"
    if not archive.exists():
        listed = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian"]
        mirror = subprocess.check_output([*listed, "Codename: bookworm"], text=True).split()[:1]
        options = ["--variant=minbase", "--include=python3,python3-venv,ca-certificates"]
        subprocess.run(["debootstrap", *options, "bookworm", scratch / "os", *mirror], check=True)
        archive.parent.mkdir(parents=True, exist_ok=True)
        draft = archive.with_suffix(".new")
        pack = ["tar", "-cf", draft, "--exclude=*.deb", "-C", scratch / "os", "."]
        subprocess.run(pack, check=True)
        draft.replace(archive)
    return archive
