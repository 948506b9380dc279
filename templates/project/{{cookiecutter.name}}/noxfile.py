"""`nox -s COMMAND -- ARGUMENTS` runs that command of the mlperf-submit in tools/."""

import hashlib
import sys
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = []

PYTHON = None if sys.version_info < (3, 14) else "3.13"  # LoadGen has no wheels for 3.14
COMMANDS = (
    *("submit", "plan", "doctor", "status", "run", "audit", "score", "import", "package"),
    *("describe", "build", "deploy", "tune", "quantize", "report", "check", "explain"),
    *("fetch", "selftest", "choose"),
)


def install(session: nox.Session) -> None:
    """Only when tools/ has changed, so that later calls are quick and need no network."""
    (wheel,), lock = Path("tools").glob("*.whl"), Path("tools/requirements.lock")
    wanted = hashlib.sha256(wheel.read_bytes() + lock.read_bytes()).hexdigest()
    installed = Path(session.virtualenv.location, "installed")
    if not installed.exists() or installed.read_text() != wanted:
        session.install("--require-hashes", "-r", str(lock))
        session.install("--no-deps", "--force-reinstall", str(wheel))
        installed.write_text(wanted)


def command(session: nox.Session) -> None:
    install(session)
    session.chdir(session.invoked_from)
    # After Ctrl-C, nox would kill the command within half a second, before it has stopped vLLM.
    session.run("mlperf-submit", session.name.split("-")[0], *session.posargs, interrupt_timeout=60)


for name in COMMANDS:
    command.__doc__ = f"mlperf-submit {name}"
    nox.session(name=name, python=PYTHON, reuse_venv=True)(command)
