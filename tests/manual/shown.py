"""Finds the commands that the pages show."""

import re
import shlex
from dataclasses import dataclass

from tests.manual.reference import PAGE, ROOT, commands, help_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *(`{3,}).*?\n(.*?)^ *\1", re.MULTILINE | re.DOTALL)

_START = re.compile(
    r"(?:^|&&|;|run:|\$\(|^\s*\$ )\s*(?:\w+=\S* +|watch +|nohup +)*"
    r"(?=(?:mlperf-submit|(?:\./)?nox) )"
)
_END = re.compile(r"\s(?:#|\d?>|\||&)|[;)]")
_PLACEHOLDER = re.compile(r"[A-Z_]+(\.\w+)?|\$\w+")


@dataclass(frozen=True)
class Shown:
    where: str
    words: tuple[str, ...]
    is_synopsis: bool  # it has brackets or placeholders, so it cannot be run as it stands

    def __str__(self):
        return f"{self.where}: {shlex.join(self.words)}"

    @property
    def session(self):
        """Its nox session, if it goes through nox."""
        return self.words[self.words.index("-s") + 1] if "nox" in self.words[0] else None

    @property
    def arguments(self):
        """Those of mlperf-submit. None for a session that is not one of its commands."""
        if not self.session:
            return self.words[1:]
        rest = self.words[self.words.index("--") + 1 :] if "--" in self.words else ()
        return (self.session, *rest) if self.session in commands() else None


def is_placeholder(word):
    return bool(_PLACEHOLDER.fullmatch(word))


def in_block(text, where):
    for line in text.replace("\\\n", " ").splitlines():
        for start in _START.finditer(line):
            written = _END.split(line[start.end() :])[0]
            # Of a synopsis, every optional part is kept, and the first of each choice.
            words = tuple(shlex.split(re.sub(r"[][]|\.\.\.|\|[\w-]+", "", written)))
            if words[0] == "mlperf-submit" or "-s" in words:
                yield Shown(where, words, "[" in written or any(map(is_placeholder, words)))


def everything_shown():
    for name, command in commands().items():
        yield from in_block(help_of(command)[1], f"{name} --help")
    for page in (page for page in PAGES if page != PAGE):  # which repeats the help
        for block in FENCED.finditer(page.read_text()):
            yield from in_block(block[2], page.name)
