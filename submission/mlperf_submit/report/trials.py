"""The rate search and the tuning study of one result, as plots and tables."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from mlperf_submit.files import read_record
from mlperf_submit.report.model import Result, Table
from mlperf_submit.report.plot import Plot, Rule, Series, Tone, axis, heights

# In percent. Past capacity a latency is many times its limit, and would flatten the rest.
_FLOOR = -100
_OUTCOMES: dict[str, tuple[Literal["dots", "crosses"], Tone]] = {
    "valid": ("dots", "good"),
    "invalid": ("crosses", "bad"),
    "cut off": ("crosses", "second"),
}


class _Rate(msgspec.Struct):
    rate: float
    outcome: str
    seconds: float = 0
    full: bool = False
    margins: dict[str, float] = {}

    @property
    def room(self) -> float:
        return max(_FLOOR, min(self.margins.values(), default=-1) * 100)


class _Search(msgspec.Struct):
    format: Literal[1]
    mode: str
    trials: list[_Rate]
    rate: float | None = None
    causes: dict[str, str] = {}

    def fits(self, causes: Mapping[str, str]) -> bool:
        """Whether it was made with the settings of a run, apart from the rate."""
        ours, theirs = (
            {name: value for name, value in one.items() if "target_qps" not in name}
            for one in (self.causes, causes)
        )
        return ours == theirs or not (ours and theirs)


class _Trial(msgspec.Struct):
    number: int
    state: str
    score: float | None = None
    settings: dict[str, object] = {}
    note: str = ""


class _Comparison(msgspec.Struct):
    is_real: bool
    gain: float | None = None


class _Study(msgspec.Struct):
    format: Literal[1]
    mode: str
    unit: str
    trials: list[_Trial]
    best: int | None = None
    comparison: _Comparison | None = None


def tried(store: Path) -> list[tuple[str, str]]:
    """The benchmarks and scenarios that have a search or a study."""
    files = (path for kind in ("searches", "studies") for path in store.glob(f"{kind}/*/*.json"))
    return sorted({(path.parent.name, path.stem) for path in files})


def with_trials(result: Result, store: Path, mode: str | None, causes: Mapping[str, str]) -> Result:
    """Those of another mode are left out, unless `mode` is None. `causes` are the scored run's."""
    plots, tables, notes = [*result.plots], [*result.tables], [*result.notes]
    for kind, shape in (("searches", _Search), ("studies", _Study)):
        path = store / kind / result.benchmark / f"{result.scenario}.json"
        found: _Search | _Study | None = read_record(path, shape)  # type: ignore[assignment]
        if not found and path.exists():
            notes.append(f"{path.relative_to(store)} is damaged or of a later format.")
        if not (found and found.trials and mode in (None, found.mode)):
            continue
        plot, table = _search(found) if isinstance(found, _Search) else _study(found)
        mark = "" if found.mode == "full" else f" ({found.mode.replace('-', ' ')})"
        if isinstance(found, _Search) and not found.fits(causes):
            mark += " (with other settings)"
        plots.append(replace(plot, title=plot.title + mark))
        tables.append(replace(table, title=table.title + mark))
    return replace(result, plots=tuple(plots), tables=tuple(tables), notes=tuple(notes))


def _search(search: _Search) -> tuple[Plot, Table]:
    series = [
        Series(points, shape, tone, outcome)
        for outcome, (shape, tone) in _OUTCOMES.items()
        if (points := [(t.rate, t.room) for t in search.trials if t.outcome == outcome])
    ]
    caption = f"It settled on {search.rate:g} queries/s." if search.rate else "It has no rate yet."
    if any(trial.room == _FLOOR for trial in search.trials):
        caption += " A trial far over a limit, or with no figure, is on the lowest line."
    plot = Plot(
        "Rate search",
        axis("target queries/s", (trial.rate for trial in search.trials)),
        axis("tightest margin, %", heights(series)),
        series,
        [Rule(0, "limit", "quiet")],
        caption,
    )
    limits = list(dict.fromkeys(name for trial in search.trials for name in trial.margins))
    header = ("Trial", "Queries/s", "Length", "Outcome", *(f"{name} margin" for name in limits))
    rows = (
        (
            *(str(number), f"{t.rate:g}", f"{t.seconds:,.0f} s{', full' * t.full}", t.outcome),
            *(f"{t.margins[name]:+.1%}" if name in t.margins else "" for name in limits),
        )
        for number, t in enumerate(search.trials, start=1)
    )
    return plot, Table("Trials of the rate search", header, tuple(rows))


def _study(study: _Study) -> tuple[Plot, Table]:
    scored = {t.number: t.score for t in study.trials if t.score is not None}
    others = [(number, score) for number, score in scored.items() if number != study.best]
    height = axis(study.unit, (score * room for score in scored.values() for room in (0.98, 1.02)))
    failed = [
        (t.number, height.ticks[0][0])
        for t in study.trials
        if t.state == "failed" and t.score is None
    ]
    series = [
        Series(others, "dots", "main", "complete"),
        Series(failed, "crosses", "bad", "failed"),
    ]
    rules, caption = [], "No trial has a score yet."
    if study.best in scored:
        (first, baseline) = next(iter(scored.items()))
        best = scored[study.best]
        series.append(Series([(study.best, best)], "dots", "good", "best"))
        rules = [Rule(baseline, "", "quiet")]
        caption = f"Trial {study.best} is the best, with {best:,.6g} {study.unit}."
        if first != study.best:
            caption += f" The dashed line is trial {first}. {_measured_again(study.comparison)}"
    plot = Plot(
        "Tuning",
        axis("trial", [0, *(trial.number for trial in study.trials)], least_step=1),
        height,
        [one for one in series if one.points],
        rules,
        caption,
    )
    return plot, _study_table(study)


def _measured_again(comparison: _Comparison | None) -> str:
    """The best of many scores was probably lucky, so it shows no gain by itself."""
    if not comparison:
        return "It has not been measured again, so its lead may be noise."
    if not comparison.is_real:
        return "Measured again beside trial 1, it showed no gain beyond the noise."
    gain = "was better" if comparison.gain is None else f"gained {comparison.gain:.1%}"
    return f"Measured again beside trial 1, it {gain}."


def _study_table(study: _Study) -> Table:
    def shown(value: object) -> str:
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    names = list(dict.fromkeys(name for trial in study.trials for name in trial.settings))
    rows = (
        (
            str(t.number),
            "best" if t.number == study.best else t.state,
            "" if t.score is None else f"{t.score:,.6g}",
            *(shown(t.settings.get(name, "")) for name in names),
            t.note,
        )
        for t in study.trials
    )
    return Table("Tuning trials", ("Trial", "State", study.unit, *names, "Note"), tuple(rows))
