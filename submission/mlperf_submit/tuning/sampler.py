"""Optuna's TPE, kept from proposing settings that have been tried. A trial costs minutes."""

import json
import math
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from mlperf_submit.config import Space
from mlperf_submit.tuning.settings import Settings

_AT_RANDOM = 4  # trials, before TPE has something to go by
_GUIDED_DRAWS, _DRAWS = 10, 10_000


class Sampler(BaseSampler):
    """To Optuna a number is its place among the sorted values, so that it knows their order."""

    def __init__(self, space: Space, own: Settings, seed: int | None = None) -> None:
        self._values = {
            name: sorted(values) if _are_numbers(values) else list(map(json.dumps, values))
            for name, values in space.items()
        }
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(values) - 1)
            if _are_numbers(space[name])
            else CategoricalDistribution(values)
            for name, values in self._values.items()
        }
        self.size = math.prod(map(len, space.values()))
        self.own_params = self._params(own)  # which lacks those that are outside the space
        self.fixed: dict[str, Any] | None = None  # what the next trial is to have
        self._guided = TPESampler(n_startup_trials=_AT_RANDOM, seed=seed)
        self._random = RandomSampler(seed)

    def settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return {
            name: json.loads(param) if isinstance(param, str) else self._values[name][param]
            for name, param in params.items()
        }

    def tried(self, study: optuna.Study) -> list[dict[str, Any]]:
        states = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.RUNNING)
        found = (trial.params for trial in study.get_trials(deepcopy=False, states=states))
        whole = (params for params in found if len(params) == len(self._values))
        return list({json.dumps(params, sort_keys=True): params for params in whole}.values())

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.distributions

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if self.fixed is not None:
            return self.fixed
        tried = self.tried(study)
        for draw in range(_DRAWS):
            sampler = self._guided if draw < _GUIDED_DRAWS else self._random
            params = {
                name: sampler.sample_independent(study, trial, name, distribution)
                for name, distribution in search_space.items()
            }
            if params not in tried:
                break
        return params

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def _params(self, settings: Settings) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for name, values in self._values.items():
            if (text := json.dumps(settings[name])) in values:
                params[name] = text
            elif _are_numbers((settings[name],)) and settings[name] in values:
                params[name] = values.index(settings[name])
        return params


def _are_numbers(values: tuple[Any, ...]) -> bool:
    return all(type(value) in (int, float) for value in values)
