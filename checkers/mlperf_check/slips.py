"""Slips of typing and pasting in YAML, by name. A parser tells only where it gave up."""

import re

# Looked for only once the parser has failed, since quoted text may hold any of them.
_FATAL = (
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


def fatal_slip(text: str, line: int) -> tuple[str, str, int] | None:
    """The message, the fix and the line of a slip at `line`, or at the last entry before it.

    A line that is no key is taken for text, so the parser may fail only at the next key.
    """
    numbered = enumerate(text.split("\n")[:line], start=1)
    entries = [(n, entry) for n, entry in numbered if entry.strip()[:1] not in ("", "#")]
    for number, entry in entries[-2:]:
        for pattern, message, fix in _FATAL:
            if re.match(pattern, entry[:1000]):
                return message, fix, number
    return None


def in_a_key(key: str) -> tuple[str, str] | None:
    """Between braces, these slips are valid YAML that makes a key with no value."""
    if key.isdecimal():
        return "A number here has a comma in it.", "Write such as 9.3 or 131072."
    if re.match(r"[\w.-]+[:=]\S", key):
        return f"{key!r} is one word to YAML.", "Write key: value, with a space after the colon."
    return None


def has_curly_quotes(value: str) -> bool:
    """A word processor's quotes are text to YAML, so they would become part of the value."""
    return bool(_QUOTED.fullmatch(value))


def visible(text: str) -> str:
    """Without the marks of no width that come along from a web page or a chat."""
    return _INVISIBLE.sub("", text).strip()
