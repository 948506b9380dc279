"""Rules on the system description and measurements.json."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from jsonschema import Draft202012Validator

from mlperf_check import layout, schemas
from mlperf_check.rules.registry import Problem, result_rule
from mlperf_check.tree import Result


def _blanks(name: schemas.Name, document: dict[str, Any], path: PurePath) -> Iterator[Problem]:
    if blank := schemas.blank_fields(name, document):
        message = f"These fields are missing or empty: {', '.join(blank)}."
        yield Problem(message, 'Fill them in. Write a zero as "0".', path)


@result_rule("SYS001", official=True)
def system_filled(result: Result) -> Iterator[Problem]:
    """The system description fills in every field that must not be empty."""
    yield from _blanks("system", result.system, result.dir.system_json)


@result_rule("SYS002", official=True)
def system_schema(result: Result) -> Iterator[Problem]:
    """The system description has every other field, and values of the right form."""
    # Blank fields are SYS001's to report.
    blank = schemas.blank_fields("system", result.system)
    validator = Draft202012Validator(schemas.schema("system"))
    for error in validator.iter_errors(dict.fromkeys(blank) | result.system):
        if not error.path or error.path[0] not in blank:
            message = ": ".join([*map(str, error.path), error.message])
            yield Problem(f"{message}.", "See Submission Rules 5.7.", result.dir.system_json)


@result_rule("SYS003", official=True)
def system_matches_path(result: Result) -> Iterator[Problem]:
    """The system description names the submitter and division of its folder."""
    folder = result.dir.submitter
    for field, wanted in (("submitter", folder.name), ("division", folder.division)):
        if (found := result.system.get(field)) and str(found).lower() != wanted.lower():
            message = f"{field} is {found!r}, but the folder says {wanted!r}."
            yield Problem(message, "Make the two agree.", result.dir.system_json)


@result_rule("SYS004", official=True)
def measurements_filled(result: Result) -> Iterator[Problem]:
    """measurements.json fills in its five fields."""
    path = result.dir.path / layout.MEASUREMENTS
    yield from _blanks("measurements", result.tree.json_object(path), path)
