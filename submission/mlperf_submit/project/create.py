"""Writes a project's files."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cookiecutter.generate import generate_context, generate_files

from mlperf_submit.config.editor_schema import editor_schema
from mlperf_submit.errors import BadInput
from mlperf_submit.files import write_atomically, write_record
from mlperf_submit.progress import Progress
from mlperf_submit.project import wheel
from mlperf_submit.project.answers import Ask, gather
from mlperf_submit.resources import PROJECT_TEMPLATE, REQUIREMENTS, bundled

_LOCK = "tools/requirements.lock"
_OFTEN_THERE = ("README.md", ".gitignore")  # as in a new repository


def create(folder: Path, ask: Ask, progress: Progress) -> Path:
    """Returns the system file. The folder may hold other files, and none of them is replaced."""
    if (folder / _LOCK).exists():
        raise BadInput("This is a project already.", "To renew its tools, add --update.", folder)
    packed = wheel.wheel()
    template = bundled(PROJECT_TEMPLATE)
    answers = gather(folder.resolve().name, ask, progress)
    # Not cookiecutter's main function, which reads and writes files in the user's home.
    context = generate_context(template / "cookiecutter.json")
    context["cookiecutter"] |= answers
    with TemporaryDirectory(prefix="mlperf-init-") as scratch:
        draft = Path(generate_files(template, context, scratch))
        _write_tools(draft, packed)
        made = (p for p in sorted(draft.rglob("*")) if p.is_file() and p.suffix != ".pyc")
        _add(folder, draft, [str(path.relative_to(draft)) for path in made], progress)
    return folder / f"systems/{answers['system_id']}.yaml"


def update(folder: Path) -> None:
    if not (folder / _LOCK).exists():
        raise BadInput(f"This is not a project: it has no {_LOCK}.", "Leave out --update.", folder)
    _write_tools(folder, wheel.wheel())


def _write_tools(project: Path, packed: bytes) -> None:
    (tools := project / "tools").mkdir(exist_ok=True)
    write_atomically(tools / wheel.NAME, packed)
    for earlier in set(tools.glob("mlperf_submit-*.whl")) - {tools / wheel.NAME}:
        earlier.unlink()
    write_atomically(project / _LOCK, bundled(REQUIREMENTS).read_bytes())
    write_record(tools / "system.schema.json", editor_schema())


def _add(folder: Path, draft: Path, names: list[str], progress: Progress) -> None:
    there = [name for name in names if (folder / name).exists()]
    if clashing := [name for name in there if name not in _OFTEN_THERE]:
        message = f"It already has {', '.join(clashing)}."
        raise BadInput(message, "Move those away, or choose another folder.", folder)
    for name in names:
        if name not in there:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(draft / name, folder / name)
    if ".gitignore" in there:
        ignored = ", ".join((draft / ".gitignore").read_text().split())
        progress.note(f"Your .gitignore is kept. It should list {ignored}")
