"""A YAML file, read as its JSON Schema directs, with the line of every key.

`yaml.safe_load` would keep the last of two equal keys, and read `6.10` as 6.1 and `on` as true.
Here a value is text unless the schema asks for something else.
"""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from jsonschema import Draft202012Validator, ValidationError, validators

from mlperf_check.errors import BadInput
from mlperf_check.files import read_text

Keys = tuple[str | int, ...]
Schema = dict[str, Any]

MAX_MIB = 1
MAX_VALUES = 10_000  # counted with aliases expanded
MAX_TEXT_MIB = 2  # and so is this
MAX_DEPTH = 32
_KEY_COST = 16  # in characters, on top of its own, since short keys take time too

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?\d{1,20}")
_NUMBER = re.compile(r"[-+]?(\d{1,18}\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_KINDS = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number, such as 9.3",
    "object": "a mapping of keys to values",
    "string": "text",
}
# To JSON Schema, 2.0e18 is an integer. Here it is a number that may have been rounded.
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, v: type(v) is int),
)


class Scalar(NamedTuple):
    """A value as it was typed. Spaces at its ends are kept only where it is in quotes."""

    text: str
    is_quoted: bool


@dataclass(frozen=True)
class Document:
    path: Path | str
    text: str
    lines: dict[Keys, int] = field(default_factory=dict)
    scalars: dict[Keys, Scalar] = field(default_factory=dict)

    def error(self, keys: Keys, message: str, fix: str) -> BadInput:
        """An error at the line of `keys`, or of the nearest key above that the file has."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return BadInput(message, fix, self.path, self.lines.get(keys))

    def unknown(self, keys: Keys, found: str, valid: Iterable[str], what: str) -> BadInput:
        names = {name.lower(): name for name in valid}
        near = difflib.get_close_matches(found.lower(), names, n=1)
        fix = f"Did you mean {names[near[0]]}?" if near else f"Use: {', '.join(names.values())}."
        return self.error(keys, f"{found!r} is not {what}.", fix)


def read_document(path: Path, schema: Schema) -> tuple[Document, dict[str, Any]]:
    return parse_document(read_text(path, MAX_MIB), path, schema)


def parse_document(text: str, path: Path | str, schema: Schema) -> tuple[Document, dict[str, Any]]:
    document = Document(path, text)
    data = _Reader(document, schema).value(_compose(document), schema, ())
    validate(document, data, schema)
    return document, data


def validate(document: Document, data: dict[str, Any], schema: Schema) -> None:
    """Raise what the schema has against a document's data."""
    errors = _Validator(schema).iter_errors(data)
    # A misspelt key also makes the right one missing. The misspelling is the cause.
    if error := min(errors, key=lambda e: e.validator != "additionalProperties", default=None):
        raise _explain(document, error)


def without_idle_tabs(text: str) -> str:
    """YAML allows tabs at the end of a line and before a comment, and its parsers do not."""
    return re.sub(r"(?<![ \t])[ \t]+(?=#|$)", lambda m: " " * len(m[0]), text, flags=re.M)


def _compose(document: Document) -> yaml.Node:
    fix = "Indent with plain spaces, and put quotes around a value that holds ': ' or '#'."
    if found := re.search(r"^(?: *|[\w .-]+:)\xa0", document.text, re.MULTILINE):
        line = document.text.count("\n", 0, found.start()) + 1
        raise BadInput(
            "This line has a no-break space where a plain one belongs.", fix, document.path, line
        )
    text = without_idle_tabs(document.text)
    try:
        nodes = [node for node in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        usual = (f"This is not valid YAML: {error.problem}.", fix, line)
        message, fix, line = _syntax_error(text, line) or usual
        raise BadInput(message, fix, document.path, line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise BadInput(
            "This line holds a control character.", "Remove it.", document.path, line
        ) from None
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape such as \UFFFFFFFF
        raise document.error((), "An escape or a directive is out of range.", fix) from None
    except RecursionError:
        raise document.error((), "The file nests too deeply.", "Check the path.") from None
    if not nodes:
        raise document.error((), "The file is empty.", "Check the path.")
    if len(nodes) > 1:
        line = nodes[1].start_mark.line + 1
        raise BadInput("A second document starts here.", "Keep one a file.", document.path, line)
    root: yaml.Node = nodes[0]
    return root


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


@dataclass
class _Reader:
    document: Document
    root: Schema
    count: int = 0
    characters: int = 0

    def value(self, node: yaml.Node, schema: Schema, keys: Keys) -> Any:
        self._spend(keys, len(keys))
        if reference := schema.get("$ref"):
            schema = self.root["$defs"][reference.rpartition("/")[2]]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, schema, keys)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.document.lines[*keys, index] = item.start_mark.line + 1
            items = schema.get("items", {})
            return [self.value(item, items, (*keys, i)) for i, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        self._spend_text(keys, len(node.value))
        if node.style is None and _has_curly_quotes(node.value):
            fix = 'Use plain quotes (") or none.'
            raise self.document.error(keys, "This value is in curly quotes.", fix)
        if schema.get("type") == "object" and (typo := _syntax_error(node.value, 1)):
            raise BadInput(*typo[:2], self.document.path, node.start_mark.line + 1)
        self.document.scalars[keys] = _as_typed(node)
        return _scalar(node, schema)

    def _spend(self, keys: Keys, depth: int) -> None:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            message = f"The file has over {MAX_VALUES:,} values or {MAX_DEPTH} levels."
            raise self.document.error(keys, message, "Check its aliases (*name).")

    def _spend_text(self, keys: Keys, characters: int) -> None:
        self.characters += characters
        if self.characters > MAX_TEXT_MIB << 20:
            message = f"The file has over {MAX_TEXT_MIB} MiB of text once its aliases are expanded."
            raise self.document.error(keys, message, "Check its aliases (*name).")

    def _mapping(self, node: yaml.MappingNode, schema: Schema, keys: Keys) -> dict[str, Any]:
        result = {}
        for name, (key, value) in self._pairs(node, keys, len(keys)).items():
            self.document.lines[*keys, name] = key.start_mark.line + 1
            inner = schema.get("properties", {}).get(name) or schema.get("additionalProperties")
            if not _is_null(value):
                result[name] = self.value(value, inner or {}, (*keys, name))
            elif inner is False:
                result[name] = None  # an unknown key is an error even with no value
            elif inner and inner.get("type") == "object":
                result[name] = {}
            else:  # a list can be tagged !!null too
                text = value.value if isinstance(value, yaml.ScalarNode) else ""
                self._spend_text(keys, len(text))
                self.document.scalars[*keys, name] = Scalar(text, is_quoted=False)
        return result

    def _pairs(
        self, node: yaml.Node, keys: Keys, depth: int
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries by name, with those of its merge keys (<<) beneath its own."""
        self._spend(keys, depth)
        path = self.document.path
        if not isinstance(node, yaml.MappingNode):
            raise self.document.error(keys, "Only a mapping can be merged.", "Check the << key.")
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput("A key must be plain text.", "Check the brackets.", path, line)
            self._spend_text(keys, len(key.value) + _KEY_COST)
            if key.tag == "tag:yaml.org,2002:merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(source, keys, depth + 1) | merged
            elif (name := _visible(key.value)) in own:
                first = own[name][0].start_mark.line + 1
                raise BadInput(f"{name} was already set on line {first}.", "Keep one.", path, line)
            else:
                own[name] = (key, value)
        return merged | own


def _as_typed(node: yaml.ScalarNode) -> Scalar:
    if node.style in ("'", '"'):
        return Scalar(_INVISIBLE.sub("", node.value), is_quoted=True)
    return Scalar(_visible(node.value), is_quoted=False)


def _scalar(node: yaml.ScalarNode, schema: Schema) -> Any:
    text = _visible(node.value)
    kinds = schema.get("type")
    if kinds is None and "enum" in schema:
        return next((c for c in schema["enum"] if _loosely(c) == _loosely(text)), text)
    if kinds is None:  # free-form: JSON's spellings count, unless they are quoted
        if _is_null(node):
            return None
        plain = node.style is None and text.lower() not in ("yes", "no", "on", "off")
        kinds = ("boolean", "number") if plain else ()
    if "boolean" in kinds and text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if "integer" in kinds or "number" in kinds:
        if _INTEGER.fullmatch(text):
            return int(text)
        if _NUMBER.fullmatch(text):
            number = float(text)
            exact = number.is_integer() and abs(number) < 2**53  # a seed would lose its last digits
            return int(number) if exact and "integer" in kinds else number
    return text


def _loosely(text: str) -> str:
    return text.lower().replace(" ", "")


def _explain(document: Document, error: ValidationError) -> BadInput:
    keys = tuple(error.path)
    value = error.instance
    name = ".".join(map(str, keys)) or "The file"
    schema: Any = error.schema
    wanted: Any = error.validator_value
    hint = schema.get("description", "Change it.")
    match error.validator:
        case "additionalProperties" if isinstance(value, dict):
            key = next(key for key in value if key not in schema["properties"])
            if typo := typo_in_key(key):
                return document.error((*keys, key), *typo)
            where = f"a key of {name}" if keys else "a top-level key"
            return document.unknown((*keys, key), key, schema["properties"], where)
        case "required" if isinstance(value, dict):
            key = next(key for key in wanted if key not in value)
            about = schema["properties"][key].get("description", "")
            return document.error(keys, f"{name} has no {key}.", f"Add {key}. {about}".strip())
        case "enum":
            return document.unknown(keys, str(value), wanted, f"a choice for {name}")
        case "type":
            kinds = " or ".join(
                _KINDS[k] for k in ([wanted] if isinstance(wanted, str) else wanted)
            )
            return document.error(keys, f"{name} must be {kinds}.", hint)
        case "pattern":  # the value is left out: it may be a secret in the wrong place
            return document.error(keys, f"{name} is not in the right form.", hint)
        case "uniqueItems":  # and so are these
            return document.error(keys, f"{name} lists the same value twice.", hint)
        case "minProperties" | "minItems" | "minLength":
            return document.error(keys, f"{name} is empty.", hint)
        case _:
            return document.error(keys, f"{name}: {error.message}.", hint)


# A parser tells only where it gave up. These are looked for after that, since quoted text may
# hold any of them.
_SYNTAX_ERRORS = (
    (r"^(<{7}|>{7}) ", "This line marks a merge conflict.", "Resolve it."),
    (r"^ *```", "This line is a Markdown fence.", "Remove it, and the one that pairs with it."),
    (r"^ *\t|^[ \w.-]+:\t", "This line has a tab where YAML needs spaces.", "Use spaces."),
    (r"^[ \w.-]+\uff1a", "This line has a full-width colon.", "Use a plain colon and a space."),
    (r"^ *[\w.-]+:(?!//)[^\s:]", "This line has no space after its colon.", "Write key: value."),
    (r"^ *[\w.-]+ *=", "This line has = where YAML needs a colon.", "Write key: value."),
    (
        r'^[^#\n]*: +"[^"\n]*\\[^"\n]*"',
        "A backslash is special in double quotes.",
        "Use single quotes.",
    ),
)
_QUOTED = re.compile(r"[\u2018\u201c\u201e].*[\u2019\u201c\u201d]")
_INVISIBLE = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def _syntax_error(text: str, line: int) -> tuple[str, str, int] | None:
    """Name a common typo at `line`, or at the last entry before it, with its fix and its line.

    A line that is no key is taken for text, so the parser may fail only at the next key.
    """
    numbered = enumerate(text.split("\n")[:line], start=1)
    entries = [(n, entry) for n, entry in numbered if entry.strip()[:1] not in ("", "#")]
    for number, entry in entries[-2:]:
        for pattern, message, fix in _SYNTAX_ERRORS:
            if re.match(pattern, entry[:1000]):
                return message, fix, number
    return None


def typo_in_key(key: str) -> tuple[str, str] | None:
    """Name a typo that YAML takes, between braces, for a key with no value. Give its fix too."""
    if key.isdecimal():
        return "A number here has a comma in it.", "Write such as 9.3 or 131072."
    if re.match(r"[\w.-]+[:=]\S", key):
        return f"{key!r} is one word to YAML.", "Write key: value, with a space after the colon."
    return None


def _has_curly_quotes(value: str) -> bool:
    """Tell a word processor's quotes, which YAML would take for part of the value."""
    return bool(_QUOTED.fullmatch(value))


def _visible(text: str) -> str:
    """Remove the zero-width characters that are pasted in from a web page or a chat."""
    return _INVISIBLE.sub("", text).strip()
