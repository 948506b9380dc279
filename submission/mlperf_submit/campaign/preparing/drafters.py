"""Finds the checkpoints that draft tokens, and spells them out in each scenario's flags.

Given a Speculators checkpoint as its model, vLLM serves another model and speculates with no flag.
Spelt out, the tokenizer, the rules, the fingerprints and the READMEs all see what really runs.
"""

from dataclasses import replace
from typing import Any

from mlperf_submit.campaign.preparing.checklist import Checklist
from mlperf_submit.checkpoint import folder_digest, hub_commit, model_config
from mlperf_submit.config import BenchmarkConfig, Mode, Model, ScenarioConfig, System, speculation
from mlperf_submit.config.speculation import HEAD, REVISION, STEPS
from mlperf_submit.config.values import hub_or_folder
from mlperf_submit.errors import Error

_IN_VLLM: dict[str, dict[str, Any]] = {  # where its name for a type of speculator is another
    "peagle": {"method": "eagle3", "parallel_drafting": True},
    "dflash2": {"method": "dflash"},
}


def with_drafters(system: System, checklist: Checklist) -> System:
    """Each head is held to a commit or a digest, so that a run goes stale when it changes."""
    if system.mode is Mode.SIMULATION or not system.engine.starts_servers:
        return system

    def spelt_out(config: BenchmarkConfig) -> BenchmarkConfig:
        if unfolded := _unfolded(system, config):
            config = unfolded
            if system.is_closed:
                checklist.add("engine settings", speculation.objections(system.document, config))
        return replace(config, scenarios=tuple(map(_pinned, config.scenarios)))

    benchmarks = []
    for config in system.benchmarks:
        try:
            benchmarks.append(spelt_out(config))
        except Error as error:
            checklist.add(f"{config.name} speculative head", [error])
            benchmarks.append(config)
    engine = system.engine
    if engine.kind == "container":
        heads = (_head(scenario) for config in benchmarks for scenario in config.scenarios)
        folders = (head.id for head in heads if head and head.folder)
        engine = replace(engine, mounts=tuple(dict.fromkeys((*engine.mounts, *folders))))
    return replace(system, benchmarks=tuple(benchmarks), engine=engine)


def _unfolded(system: System, config: BenchmarkConfig) -> BenchmarkConfig | None:
    """None unless the model is a Speculators checkpoint."""
    try:
        stored = model_config(config.model)
    except Error:  # it is reported when the model is opened
        return None
    if not (own := stored.get("speculators_config")):
        return None
    try:
        verifier, kind = own["verifier"]["name_or_path"], stored["speculators_model_type"]
        usual: dict[str, Any] = {STEPS: own["proposal_methods"][0]["speculative_tokens"]}
        model = Model(hub_or_folder(system.document, verifier), tokenizer=config.model.tokenizer)
    except (LookupError, TypeError):
        raise system.document.error(
            ("benchmarks", config.name, "model"),
            f"The speculators_config of {config.model.id} lacks its verifier, type or tokens.",
            f"Name the main model here, and this one under {speculation.FLAG}.",
        ) from None
    fixed = {"method": kind, **_IN_VLLM.get(kind, {}), HEAD: config.model.id}
    fixed |= {REVISION: config.model.revision} if config.model.revision else {}
    first = speculation.as_flags(usual)
    last = speculation.as_flags(fixed)
    scenarios = (replace(s, vllm={**first, **s.vllm, **last}) for s in config.scenarios)
    return replace(config, model=model, scenarios=tuple(scenarios))


def _head(scenario: ScenarioConfig) -> Model | None:
    settings = speculation.settings_of(scenario.vllm)
    name = speculation.head_of(settings)
    return Model(name, settings.get(REVISION)) if name else None


def _pinned(scenario: ScenarioConfig) -> ScenarioConfig:
    if not (head := _head(scenario)):
        return scenario
    model_config(head)  # for its error, if there is no such checkpoint
    # vLLM takes no notice of a folder's revision.
    revision = folder_digest(head.folder) if head.folder else hub_commit(head)
    return replace(scenario, vllm={**scenario.vllm, **speculation.as_flags({REVISION: revision})})
