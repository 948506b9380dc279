"""user.conf and audit.config: lines of `model.scenario.key = number`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# LoadGen splits on white space, so it silently ignores `key=value`. So do we.
_SETTING = re.compile(r"\s*(\S+)\s+=\s+([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:\s|$)")


@dataclass(frozen=True)
class Setting:
    value: float
    line: int


@dataclass(frozen=True)
class Conf:
    settings: dict[str, Setting]

    def lookup(self, model: str, scenario: str, key: str) -> Setting | None:
        """The setting that LoadGen would apply. A named scenario outranks a named model."""
        for scope in (f"{model}.{scenario}", f"*.{scenario}", f"{model}.*", "*.*"):
            if found := self.settings.get(f"{scope}.{key}"):
                return found
        return None


def parse_conf(text: str) -> Conf:
    matches = enumerate(map(_SETTING.match, text.split("\n")), start=1)
    return Conf({found[1]: Setting(float(found[2]), line) for line, found in matches if found})


def format_conf(model: str, scenario: str, settings: Mapping[str, float]) -> str:
    return "".join(f"{model}.{scenario}.{key} = {value}\n" for key, value in settings.items())
