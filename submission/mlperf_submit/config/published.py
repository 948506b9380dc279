"""The system file is published with the submission, so it must hold no secret."""

import re
from collections.abc import Mapping

from mlperf_check.document import Document, Keys
from mlperf_submit.config import EngineConfig
from mlperf_submit.config.secrets import (
    exported,
    find_in_command,
    find_in_prose,
    find_shapes,
    is_secret,
    spellings,
    variables_of,
)
from mlperf_submit.errors import BadInput

_PUBLISHED = ", and this file is published."


def refuse_secrets(document: Document, engine: EngineConfig) -> None:
    """Raise at the first secret in a system file, without quoting it."""
    for keys, scalar in document.scalars.items():
        _refuse_setting(document, keys, scalar.text, engine)
    secrets = exported(variables_of(engine))
    for keys, scalar in document.scalars.items():  # whose text may be folded or escaped in the file
        if found := _first_in(scalar.text, secrets):
            raise document.error(keys, f"This line holds {found[1]}{_PUBLISHED}", "Remove it.")
    if found := _first_in(document.text, secrets):
        line = document.text.count("\n", 0, found[0]) + 1
        raise BadInput(f"This line holds {found[1]}{_PUBLISHED}", "Remove it.", document.path, line)


def _refuse_setting(document: Document, keys: Keys, value: str, engine: EngineConfig) -> None:
    if keys[-2:] == ("engine", "started_with") and any(find_in_command(value)):
        raise document.error(
            keys, f"This command holds a secret{_PUBLISHED}", "Write $NAME in its place."
        )
    if "env" not in keys[:-1] and "vllm" not in keys[:-1]:
        return
    name = next(key for key in reversed(keys) if isinstance(key, str))
    if is_secret(name, value):
        fix = "Export it in your shell, and list its name under engine.pass_env."
        if engine.cluster:
            fix = "Keep it in a Secret, and name that under engine.cluster.secrets."
        # A key that holds more than a name may hold the secret too.
        shown = name if re.fullmatch(r"[\w.-]+", name) else "This"
        raise document.error(keys, f"{shown} looks like a secret{_PUBLISHED}", fix)


def _first_in(text: str, secrets: Mapping[str, str]) -> tuple[int, str] | None:
    for name, secret in secrets.items():
        for form in spellings(secret):
            if form in text:
                return text.index(form), f"the value of {name}"
    for found in (*find_shapes(text), *find_in_prose(text)):
        return found.start, "what looks like a secret"
    return None
