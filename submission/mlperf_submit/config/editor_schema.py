"""The system file's JSON Schema for editors, which can only offer the names that it lists."""

from mlperf_check import schemas
from mlperf_check.document import Schema
from mlperf_check.rounds import load_round, round_names
from mlperf_check.rounds.types import SCENARIOS
from mlperf_submit.config.load import DECLARABLE, system_schema

# We read any value here as text, and take a blank. An editor's YAML has types of its own.
_ANY_VALUE = {"type": ["string", "number", "boolean", "null"]}


def editor_schema() -> Schema:
    schema = system_schema()
    top, definitions = schema["properties"], schema["$defs"]
    benchmark = top["benchmarks"]["additionalProperties"]
    benchmarks = sorted({name for one in round_names() for name in load_round(one).benchmarks})
    for holder, names, kind in (
        (top["benchmarks"], benchmarks, "benchmark"),
        (benchmark["properties"]["scenarios"], SCENARIOS, "scenario"),
    ):
        reference = {"$ref": f"#/$defs/{kind}"}
        definitions[kind] = holder["additionalProperties"]
        holder |= {"properties": dict.fromkeys(names, reference), "additionalProperties": reference}
    for holder, fields in (
        (top["system"]["properties"]["declared"], DECLARABLE),
        (benchmark["properties"]["measurements"], schemas.fields("measurements")),
    ):
        holder |= {"properties": dict.fromkeys(fields, _ANY_VALUE), "additionalProperties": False}
        holder["type"] = ["object", "null"]
    definitions["scenario"]["type"] = ["object", "null"]
    for engine in (top["engine"], definitions["engine_layer"]):
        engine["properties"]["env"]["additionalProperties"] = _ANY_VALUE
        engine["properties"]["cpus"]["items"]["type"] = ["string", "integer"]
    for text in (
        definitions["label_value"],
        definitions["resources"]["additionalProperties"],
        definitions["tune"]["properties"]["env"]["additionalProperties"]["items"],
    ):
        text |= _ANY_VALUE
    top["round"]["examples"] = round_names()[::-1]
    return schema
