"""The exact text of qwen3-vl's prompt. Round v6.0 has it from LoadGen's reference, and later
rounds from mlcommons/endpoints, which mends two typos and lists the categories as JSON."""

import ast
import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from mlperf_submit.workloads import literals
from mlperf_submit.workloads.base import Reading

_USER_DIGEST = "60ecc217db309f4e0d5710d818d28fb4bcab5ed0e4b389c30c931e13179a83e0"
_JSON_TYPES = {"str": "string", "bool": "boolean"}


@dataclass(frozen=True)
class Prompt:
    system: str
    around: Sequence[str]  # the text before, between and after a product's three fields
    show: Callable[[list[str]], str]

    def user(self, title: object, description: object, categories: list[str]) -> str:
        fields = (str(title), str(description), self.show(categories))
        return "".join(a + b for a, b in zip_longest(self.around, fields, fillvalue=""))


@dataclass(frozen=True)
class _Source:
    key: str
    prompt_file: str
    schema_file: str
    describes_fields: bool
    show: Callable[[list[str]], str]
    digest: str  # of the system message, with its schema


_LOADGEN = "multimodal/qwen3-vl/src/mlperf_inf_mm_q3vl"
_ENDPOINTS = "src/inference_endpoint/dataset_manager/predefined/shopify_product_catalogue"
_FIRST = _Source(
    "reference_checkout",
    f"{_LOADGEN}/task.py",
    f"{_LOADGEN}/schema.py",
    describes_fields=True,
    show=str,
    digest="0d1878a7ddab0ca73999e3b7db2e0b8aaa74069f1bcc4c4f8a49201b82151c48",
)
_LATER = _Source(
    "endpoints_checkout",
    f"{_ENDPOINTS}/presets.py",
    f"{_ENDPOINTS}/metadata.py",
    describes_fields=False,
    show=json.dumps,
    digest="2ff8c5d5405714082f8082a3322f6faeddf49149498bd41e692ccc29725722b3",
)


def read_prompt(reading: Reading) -> Prompt:
    if reading.is_stand_in:
        return Prompt("Name the product's category.", ("", "\n", "\n"), json.dumps)
    source = _FIRST if reading.round == "v6.0" else _LATER
    path, module = literals.parse(reading, source.key, source.prompt_file)
    schema = _schema(literals.parse(reading, source.key, source.schema_file)[1], source)
    filled = (json.dumps(schema, indent=2).join(pieces) for pieces in literals.texts(module))
    system = next((text for text in filled if literals.digest(text) == source.digest), "")
    if not system:
        raise literals.changed(path)
    return Prompt(system, literals.find(path, module, _USER_DIGEST), source.show)


def _schema(module: ast.Module, source: _Source) -> dict[str, object]:
    """As Pydantic writes it for the class ProductMetadata."""
    classes = (
        n for n in module.body if isinstance(n, ast.ClassDef) and n.name == "ProductMetadata"
    )
    if not (model := next(classes, None)):
        return {}
    properties = {}
    for field, after in pairwise([*model.body, None]):
        if isinstance(field, ast.AnnAssign):
            name = ast.unparse(field.target)
            about = getattr(getattr(after, "value", 0), "value", "")
            properties[name] = {
                **({"description": inspect.cleandoc(about)} if source.describes_fields else {}),
                "title": name.replace("_", " ").title(),
                "type": _JSON_TYPES.get(ast.unparse(field.annotation)),
            }
    return {
        "additionalProperties": False,
        "description": ast.get_docstring(model),
        "properties": properties,
        "required": list(properties),
        "title": model.name,
        "type": "object",
    }
