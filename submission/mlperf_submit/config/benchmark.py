"""One entry under `benchmarks` in a system file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mlperf_check import schemas
from mlperf_check.document import Document, Keys
from mlperf_check.rounds import Benchmark, Round
from mlperf_check.rounds.types import SCENARIOS, Scenario, as_logged
from mlperf_submit.config import (
    BenchmarkConfig,
    Data,
    EngineConfig,
    HarnessSettings,
    Model,
    ScenarioConfig,
    Space,
)
from mlperf_submit.config.engine import Engines
from mlperf_submit.config.space import read_space
from mlperf_submit.config.values import declared, hub_or_folder, locate
from mlperf_submit.config.vllm_flags import read_flags
from mlperf_submit.config.vllm_rules import Scope
from mlperf_submit.errors import BadInput


def read_benchmark(
    document: Document,
    top: dict[str, Any],
    name: str,
    round_: Round,
    engines: Engines,
    broken: list[BadInput],
) -> BenchmarkConfig:
    """Flags that the rules forbid are added to `broken`."""
    keys, data = ("benchmarks", name), top["benchmarks"][name]
    official = data.get("benchmark", name)
    if official not in round_.benchmarks:
        at = (*keys, "benchmark")
        raise document.unknown(at, official, round_.benchmarks, f"a benchmark of {round_.name}")
    if official != name and (top["division"] == "closed" or name in round_.names()):
        message = "Only the open division runs another model, and under a name of its own."
        raise document.error((*keys, "benchmark"), message, "Change the division, or the name.")

    def path(key: str) -> Path | None:
        return locate(document, data[key]) if key in data else None

    decoding = data.get("decoding", {})
    if decoding and top["division"] == "closed":
        message = "The closed division's rules fix the decoding."
        raise document.error((*keys, "decoding"), message, "Remove it, or use the open division.")
    rules = _decoded_as(round_.benchmarks[official], decoding)
    if (least := rules.sampling.min_tokens or 0) > (rules.max_new_tokens or 0) and decoding:
        message = (
            f"An answer cannot have at least {least} and at most {rules.max_new_tokens} tokens."
        )
        raise document.error((*keys, "decoding"), message, "Change min_tokens or max_new_tokens.")
    python = data.get("reference_python")
    model = data["model"] if isinstance(data["model"], dict) else {"id": data["model"]}
    fields = schemas.fields("measurements")
    return BenchmarkConfig(
        name=name,
        official=official,
        rules=rules,
        model=Model(
            id=hub_or_folder(document, model["id"]),
            revision=model.get("revision"),
            tokenizer=model.get("tokenizer") and hub_or_folder(document, model["tokenizer"]),
        ),
        data=_data(document, data["data"]),
        more_data={role: _data(document, one) for role, one in data.get("more_data", {}).items()},
        code_tests=path("code_tests"),
        reference_python=str(path("reference_python")) if "/" in (python or "") else python,
        calibration=path("calibration"),
        source=path("source"),
        measurements=declared(
            document, (*keys, "measurements"), data.get("measurements", {}), fields
        ),
        scenarios=_Scenarios(document, top, name, rules, engines, broken).read(),
        decoding=decoding,
    )


def _decoded_as(rules: Benchmark, decoding: dict[str, Any]) -> Benchmark:
    """Lay a user's decoding over a round's."""
    sampling = dict(decoding)
    if most := sampling.pop("max_new_tokens", None):
        rules = replace(rules, max_new_tokens=most, accuracy_max_new_tokens=None)
    if "temperature" in sampling:
        rules = replace(rules, temperature=sampling.pop("temperature"), sends_temperature=True)
        if rules.temperature and rules.sampling.top_k == 1:  # which would keep it greedy
            sampling.setdefault("top_k", -1)
    if sampling.get("beams") == 1:
        sampling["beams"] = None
        if rules.sampling.beams:  # without a temperature, the server would sample
            rules = replace(rules, sends_temperature=True)
    return replace(rules, sampling=replace(rules.sampling, **sampling))


def _data(document: Document, written: str | dict[str, Any]) -> Data:
    given: dict[str, Any] = written if isinstance(written, dict) else {"path": written}
    checksum = given.get("checksum", "").lower() or None
    path, is_trusted = locate(document, given["path"]), given.get("trust_pickle", False)
    return Data(path, checksum, is_trusted, given.get("made_from", ""))


@dataclass
class _Scenarios:
    document: Document
    top: dict[str, Any]
    name: str
    rules: Benchmark
    engines: Engines
    broken: list[BadInput]

    @property
    def _scope(self) -> Scope:
        return Scope(self.top["division"], [self.rules.workload])

    def read(self) -> tuple[ScenarioConfig, ...]:
        keys, data = ("benchmarks", self.name), self.top["benchmarks"][self.name]
        offered = self._offered()
        common = self._flags(keys, data)
        found: dict[Scenario, ScenarioConfig] = {}
        for written, own in data["scenarios"].items():
            at = (*keys, "scenarios", written)
            if not (name := next((s for s in offered if s.lower() == written.lower()), None)):
                raise self.document.unknown(at, written, offered, "a scenario that can be run here")
            if name in found:
                raise self.document.error(at, f"{name} is set twice.", "Keep one.")
            setup = self.engines[self.name, written]
            engine = setup.config
            self._require_no_flags(keys, data, engine)
            self._require_no_flags(at, own, engine)
            flags = common | self._flags(at, own)
            least = own.get("min_duration_seconds", 0)
            harness = HarnessSettings(**data.get("harness", {}) | own.get("harness", {}))
            rate = self._rate(at, name, own, engine)
            minutes = own.get("search_minutes")
            space = {**self._space(keys, data, engine), **self._space(at, own, engine)}
            found[name] = ScenarioConfig(
                name,
                rate,
                flags,
                least,
                harness,
                minutes,
                space,
                own.get("run_minutes"),
                setup.name,
            )
        return tuple(found[name] for name in SCENARIOS if name in found)

    def _offered(self) -> list[Scenario]:
        """The open division can take any that the benchmark has on some type of system."""
        kind, rules = self.top["system"]["type"], self.rules
        kinds = [kind] if self.top["division"] == "closed" else rules.scenarios
        if offered := [name for name in SCENARIOS if any(name in rules.offered(k) for k in kinds)]:
            return offered
        message = f"{self.name} is not offered for a system of type {kind}."
        raise self.document.error(
            ("system", "type"), message, f"Use: {'; '.join(rules.scenarios)}."
        )

    def _require_no_flags(self, at: Keys, holder: dict[str, Any], engine: EngineConfig) -> None:
        if holder.get("vllm") and not engine.starts_servers:
            raise self.document.error(
                (*at, "vllm"),
                "Flags cannot be applied to servers that are not started here.",
                "Remove them, and record the servers' command in engine.started_with.",
            )

    def _flags(self, at: Keys, holder: dict[str, Any]) -> dict[str, Any]:
        written = holder.get("vllm", {})
        return read_flags(self.document, (*at, "vllm"), written, self._scope, self.broken)

    def _space(self, at: Keys, holder: dict[str, Any], engine: EngineConfig) -> Space:
        written = holder.get("tune", {})
        return read_space(self.document, (*at, "tune"), written, self._scope, engine.kind)

    def _rate(
        self, at: Keys, name: Scenario, own: dict[str, Any], engine: EngineConfig
    ) -> float | None:
        if "search_minutes" in own and as_logged(name) != "Server":
            message = f"{name} has no rate search."
            raise self.document.error((*at, "search_minutes"), message, "Remove search_minutes.")
        if "run_minutes" in own and name != "Offline":
            message = f"Only Offline's length is chosen by a budget, and this is {name}."
            raise self.document.error((*at, "run_minutes"), message, "Remove run_minutes.")
        if isinstance(rate := own.get("target_qps", "auto"), int | float):
            return float(rate)
        if name == "MultiStream" and engine.kind != "imported":
            message = f"{name} needs a target_qps."
            raise self.document.error((*at, "target_qps"), message, "Try 80% of Offline's rate.")
        return None
