"""user.conf and audit.config: lines of `model.scenario.key = number`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_SETTING = re.compile(
    r"\s*+([^\s=#]++)(\s*+=\s*+)([-+]?(?:\d{1,25}(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d\d?)?)(?:\s|$)"
)


@dataclass(frozen=True)
class Setting:
    value: float
    line: int


@dataclass(frozen=True)
class Conf:
    settings: dict[str, Setting]
    unusable: list[int]  # lines that LoadGen would ignore or refuse, such as key=value

    def lookup(self, model: str, scenario: str, key: str) -> Setting | None:
        """The setting that LoadGen would apply. A named scenario outranks a named model."""
        for scope in (f"{model}.{scenario}", f"*.{scenario}", f"{model}.*", "*.*"):
            if found := self.settings.get(f"{scope}.{key}"):
                return found
        return None


def parse_conf(text: str) -> Conf:
    conf = Conf({}, [])
    for number, line in enumerate(text.split("\n"), start=1):
        if found := _SETTING.match(line):
            conf.settings[found[1]] = Setting(float(found[3]), number)
        spaced = found and found[2][0] in " \t" and found[2][-1] in " \t"
        if not spaced and line.strip() and not line.lstrip().startswith("#"):
            conf.unusable.append(number)
    return conf


def format_conf(model: str, scenario: str, settings: Mapping[str, float]) -> str:
    return "".join(f"{model}.{scenario}.{key} = {value}\n" for key, value in settings.items())
