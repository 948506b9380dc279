"""Writes settings into a system file's text, and leaves its comments and its layout as they are."""

import difflib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mlperf_check.document import Document, parse_document
from mlperf_submit.campaign.planning.plan import Slot
from mlperf_submit.config import read_text
from mlperf_submit.config.load import SCHEMA
from mlperf_submit.config.vllm_flags import read_flags
from mlperf_submit.errors import BadInput
from mlperf_submit.files import write_atomically
from mlperf_submit.tuning.settings import Settings, in_group

_MAX_MIB = 1


@dataclass(frozen=True)
class _Edit:
    holder: tuple[str, ...]
    key: str
    value: Any
    replaces: str  # the key as it is spelt now, if the file has it


def edited(document: Document, slot: Slot, settings: Settings) -> str:
    """`settings` can have target_qps too. If aliases are in the way, the file is laid out anew."""
    text = document.text
    wanted = _data(document.text)
    edits = list(_edits(document, wanted, slot, settings))
    for edit in edits:
        holder = wanted
        for key in edit.holder:
            holder = holder.setdefault(key, {})
        holder.pop(edit.replaces, None)
        holder[edit.key] = edit.value
    with suppress(BadInput, yaml.YAMLError):
        for edit in edits:
            text = _spliced(text, edit)
        if _data(text) == wanted:
            return text
    return yaml.safe_dump(wanted, sort_keys=False, allow_unicode=True)


def diff(document: Document, text: str) -> str:
    before, after = (whole.splitlines() for whole in (document.text, text))
    name = str(document.path)
    return "\n".join(difflib.unified_diff(before, after, name, name, lineterm=""))


def apply(document: Document, text: str) -> None:
    path = Path(document.path).resolve()
    if read_text(path, _MAX_MIB) != document.text:
        raise BadInput("This file has changed since the study began.", "Run it again.", path)
    mode = path.stat().st_mode
    is_windows = b"\r\n" in path.read_bytes()
    write_atomically(path, (text.replace("\n", "\r\n") if is_windows else text).encode())
    path.chmod(mode)


def _data(text: str) -> dict[str, Any]:
    return parse_document(text, "", json.loads(SCHEMA.read_bytes()))[1]


def _edits(
    document: Document, data: dict[str, Any], slot: Slot, settings: Settings
) -> Iterator[_Edit]:
    scenarios = data["benchmarks"][slot.benchmark.name]["scenarios"]
    name = next(key for key in scenarios if key.lower() == slot.scenario.name.lower())
    own = ("benchmarks", slot.benchmark.name, "scenarios", name)
    alone = Document(document.path, "")
    spellings = {}
    for key, value in scenarios[name].get("vllm", {}).items():
        if len(flags := read_flags(alone, (), {key: value}, "open", [])) == 1:
            spellings[next(iter(flags))] = key
    if "target_qps" in settings:
        yield _Edit(own, "target_qps", settings["target_qps"], "target_qps")
    for key, value in in_group(settings, "vllm").items():
        yield _Edit((*own, "vllm"), key, value, spellings.get(key, key))
    for key, value in in_group(settings, "harness").items():
        yield _Edit((*own, "harness"), key, value, key)
    for key, value in in_group(settings, "env").items():
        yield _Edit(("engine", "env"), key, value, key)


def _spliced(text: str, edit: _Edit) -> str:
    node: Any = yaml.compose(text, yaml.SafeLoader)
    path = [*edit.holder, edit.replaces]
    while True:
        name = path.pop(0)
        entry: Any = edit.value
        for inner in reversed([*path[:-1], edit.key] if path else []):
            entry = {inner: entry}
        pair = {name if path else edit.key: entry}
        written = yaml.safe_dump(pair, default_flow_style=True, width=math.inf).strip()[1:-1]
        key, value = next((each for each in node.value if each[0].value == name), (None, None))
        if key is None or value is None:
            return _added(text, node, written)
        if not (path and isinstance(value, yaml.MappingNode)):
            return text[: key.start_mark.index] + written + text[_end(value) :]
        node = value


def _added(text: str, mapping: yaml.MappingNode, written: str) -> str:
    if mapping.flow_style:
        at = mapping.value[-1][1].end_mark.index if mapping.value else mapping.end_mark.index - 1
        return text[:at] + ", " * bool(mapping.value) + written + text[at:]
    at = f"{text}\n".index("\n", _end(mapping) - 1)
    return f"{text[:at]}\n{' ' * mapping.value[0][0].start_mark.column}{written}{text[at:]}"


def _end(node: Any) -> int:
    """By its marks, a block goes on to the next key, with the comments in between."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)
