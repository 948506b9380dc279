"""From a system file's name to a `System`."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from mlperf_check import schemas
from mlperf_check.document import Document, Keys, read_document
from mlperf_check.rounds import Round, built_in_name, load_round, round_names
from mlperf_check.rounds.types import Scenario
from mlperf_submit.config.earlier import read_earlier
from mlperf_submit.config.secrets import refuse_secrets
from mlperf_submit.config.types import (
    BenchmarkConfig,
    EngineConfig,
    Mode,
    Model,
    ScenarioConfig,
    System,
)
from mlperf_submit.config.vllm_flags import read_flags
from mlperf_submit.errors import BadInput
from mlperf_submit.resources import bundled

SCHEMA = Path(__file__).with_name("system.schema.json")

_SCENARIOS: tuple[Scenario, ...] = ("Offline", "Server")
_DEFAULT_REHEARSAL_SAMPLES = 64
_SET_ELSEWHERE = ("submitter", "division", "status", "system_type")
_SERVER_KEYS = {"gpus", "executable", "env", "pass_env", "start_seconds"}
_ENGINE_KEYS = {  # those that only some kinds of engine take
    "local": _SERVER_KEYS,
    "container": {*_SERVER_KEYS, "base_image", "runtime", "shm_size", "mounts"},
    "endpoint": {"gpus", "urls", "api_key_env", "started_with", "same_host"},
    "imported": {"gpus", "started_with", "same_host"},
    "simulated": {"fault", "start_seconds"},
}


def find_system_file(name: str) -> Path:
    """`name` is a path, or a name in ./systems or among the shipped systems."""
    folders = (Path("systems"), bundled("systems"))
    named = (folder / f"{name}{suffix}" for folder in folders for suffix in (".yaml", ".yml", ""))
    for path in (Path(name).expanduser(), *named):
        if path.exists() and not path.is_dir():
            return path
    known = sorted({path.stem for folder in folders for path in folder.glob("*.y*ml")})
    raise BadInput(
        f"There is no system file {name}.", f"Give a path, or one of: {', '.join(known)}."
    )


def load_system(path: Path, *, rehearse: bool = False, simulate: bool = False) -> System:
    document, data = read_document(path, json.loads(SCHEMA.read_bytes()))
    round_file = None if built_in_name(data["round"]) else _locate(document, data["round"])
    if round_file and not round_file.is_file():
        message = f"Round {data['round']} is neither built in nor a file."
        raise document.error(("round",), message, f"Use one of {', '.join(round_names())}.")
    round_ = load_round(round_file or data["round"])
    engine = _engine(document, data["engine"])
    rehearsal, about = data.get("rehearsal", {}), data["system"]
    mode = Mode.REHEARSAL if rehearse or rehearsal.get("always") else Mode.FULL
    fields = [name for name in schemas.fields("system") if name not in _SET_ELSEWHERE]
    fields.append("host_processor_vcpu_count")
    broken: list[BadInput] = []
    benchmarks = [_benchmark(document, data, name, round_, broken) for name in data["benchmarks"]]
    checkout = data.get("reference_checkout")
    return System(
        document=document,
        mode=Mode.SIMULATION if simulate or engine.kind == "simulated" else mode,
        round=round_,
        round_file=round_file,
        submitter=data["submitter"],
        division=data["division"],
        id=about["id"],
        type=about["type"],
        status=about["status"],
        declared=_declared(document, ("system", "declared"), about.get("declared", {}), fields),
        earlier=about.get("start_from") and read_earlier(_locate(document, about["start_from"])),
        engine=engine,
        benchmarks=tuple(benchmarks),
        reference_checkout=_locate(document, checkout) if checkout else None,
        broken_rules=tuple(broken),
        rehearsal_samples=rehearsal.get("samples", _DEFAULT_REHEARSAL_SAMPLES),
    )


def _engine(document: Document, data: dict[str, Any]) -> EngineConfig:
    kind = data["kind"]
    for key in data:
        takers = [name for name, keys in _ENGINE_KEYS.items() if key in keys]
        if takers and kind not in takers:
            message = f"{key} is for the {' or '.join(takers)} engine, and this one is {kind}."
            raise document.error(("engine", key), message, "Remove it, or change the kind.")
    if kind == "endpoint" and "urls" not in data:
        fix = "Add urls, such as [http://127.0.0.1:8000]."
        raise document.error(("engine",), "An endpoint engine needs its servers.", fix)
    data = data | {"urls": [url.rstrip("/").removesuffix("/v1") for url in data.get("urls", [])]}
    data["mounts"] = [str(_locate(document, folder)) for folder in data.get("mounts", [])]
    if kind == "local" and "/" in data.get("executable", ""):
        data["executable"] = str(_locate(document, data["executable"]))
    engine = msgspec.convert(data, EngineConfig)
    refuse_secrets(document, engine)
    return engine


def _benchmark(
    document: Document, top: dict[str, Any], name: str, round_: Round, broken: list[BadInput]
) -> BenchmarkConfig:
    keys, data, division = ("benchmarks", name), top["benchmarks"][name], top["division"]
    if name not in round_.benchmarks:
        raise document.unknown(keys, name, round_.benchmarks, f"a benchmark of {round_.name}")
    rules = round_.benchmarks[name]

    def flags(at: Keys, holder: dict[str, Any]) -> dict[str, Any]:
        if holder.get("vllm") and top["engine"]["kind"] in ("endpoint", "imported"):
            raise document.error(
                (*at, "vllm"),
                "Flags cannot be applied to servers that are not started here.",
                "Remove them, and record the servers' command in engine.started_with.",
            )
        return read_flags(document, (*at, "vllm"), holder.get("vllm", {}), division, broken)

    common = flags(keys, data)
    scenarios: dict[str, ScenarioConfig] = {}
    for written, scenario in data["scenarios"].items():
        at, canonical = (*keys, "scenarios", written), written.capitalize()
        if canonical not in _SCENARIOS:
            raise document.unknown(at, written, _SCENARIOS, "a scenario that can be run")
        if canonical in scenarios:
            raise document.error(at, f"{canonical} is set twice.", "Keep one.")
        own = common | flags(at, scenario)
        scenarios[canonical] = ScenarioConfig(canonical, _rate(document, at, scenario, top), own)
    if division == "closed" and (
        missing := rules.missing_scenarios(top["system"]["type"], set(scenarios))
    ):
        message = f"The closed division also needs {' and '.join(missing)}."
        raise document.error((*keys, "scenarios"), message, "Add it, or use the open division.")

    model = data["model"] if isinstance(data["model"], dict) else {"id": data["model"]}
    file = data["data"] if isinstance(data["data"], dict) else {"path": data["data"]}
    declared, fields = data.get("measurements", {}), schemas.fields("measurements")
    return BenchmarkConfig(
        name=name,
        rules=rules,
        model=Model(
            id=_hub_or_folder(document, model["id"]),
            revision=model.get("revision"),
            tokenizer=model.get("tokenizer") and _hub_or_folder(document, model["tokenizer"]),
        ),
        data=_locate(document, file["path"]),
        data_checksum=file.get("checksum", "").lower() or None,
        calibration=_locate(document, data["calibration"]) if "calibration" in data else None,
        source=_locate(document, data["source"]) if "source" in data else None,
        measurements=_declared(document, (*keys, "measurements"), declared, fields),
        scenarios=tuple(scenarios[name] for name in _SCENARIOS if name in scenarios),
    )


def _rate(
    document: Document, at: Keys, scenario: dict[str, Any], top: dict[str, Any]
) -> float | None:
    if isinstance(rate := scenario.get("target_qps", "auto"), int | float):
        return float(rate)
    if str(at[-1]).lower() != "offline" and top["engine"]["kind"] != "imported":
        message = f"{at[-1]} needs a target_qps. Only Offline's can be found automatically."
        raise document.error((*at, "target_qps"), message, "Start from 80% of Offline's rate.")
    return None


def _declared(
    document: Document, keys: Keys, data: dict[str, str], fields: Iterable[str]
) -> dict[str, str]:
    """A placeholder such as TODO declares nothing."""
    for key in data:
        if key not in fields:
            raise document.unknown((*keys, key), key, fields, "a field that can be declared here")
    return {
        key: value for key, value in data.items() if value and not schemas.is_placeholder(value)
    }


def _locate(document: Document, written: str) -> Path:
    """A relative path is tried beside the file, above its systems/ folder, and from here."""
    folder = Path(document.path).absolute().parent
    project = folder.parent if folder.name == "systems" else folder
    tried = [base / Path(written).expanduser() for base in (folder, project, Path.cwd())]
    return next((path for path in tried if path.exists()), tried[1])


def _hub_or_folder(document: Document, written: str) -> str:
    path = _locate(document, written)
    return str(path) if path.is_dir() or written.startswith((".", "/", "~")) else written
