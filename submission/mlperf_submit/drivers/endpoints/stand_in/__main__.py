"""Takes the arguments of `inference-endpoint benchmark from-config`."""

import argparse
import asyncio
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

import yaml
from tokenizers import Tokenizer

from mlperf_submit.drivers.endpoints.stand_in import report
from mlperf_submit.drivers.endpoints.stand_in.session import Json, Session


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _filled(one) for key, one in value.items()}
    if isinstance(value, list):
        return [_filled(one) for one in value]
    if not isinstance(value, str):
        return value
    variable = re.fullmatch(r"\$\{(\w+)\}", value)
    return (os.environ[variable[1]] if variable else value).replace("$$", "$")


def _redacted(value: Any) -> Any:
    if isinstance(value, list):
        return [_redacted(one) for one in value]
    if not isinstance(value, dict):
        return value
    return {
        key: "<redacted>" if key.endswith(("_key", "_token")) else _redacted(one)
        for key, one in value.items()
    }


def _rows(dataset: Json) -> list[Json]:
    """A data set without a file, such as SWE-bench, has none here."""
    if "path" not in dataset:
        return []
    path = Path(dataset["path"])
    if path.suffix == ".parquet":
        import pyarrow.parquet

        rows = pyarrow.parquet.read_table(path).to_pylist()
    elif path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    else:
        rows = json.loads(path.read_bytes())
    columns = dataset.get("parser", {})
    return [row | {name: row[column] for name, column in columns.items()} for row in rows]


def _write(path: Path, content: Json) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"stand_in": True, **content}, indent=2))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", nargs=2)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--mode", choices=("perf", "acc", "both"), required=True)
    options = parser.parse_args()
    config = _filled(yaml.safe_load(options.config.read_bytes()))
    folder = Path(config["report_dir"])
    folder.mkdir(exist_ok=True)
    text = yaml.safe_dump(_redacted(config), sort_keys=False)
    (folder / "config.yaml").write_text(f"# Written by mlperf-submit's stand-in client.\n{text}")
    listed = [
        one for one in config["datasets"] if options.mode != "acc" or one["type"] == "accuracy"
    ]
    try:
        datasets = [(dataset, _rows(dataset)) for dataset in listed]
    except FileNotFoundError as error:
        print(f"Dataset file not found: {error.filename}")
        sys.exit(2)
    tokenizer = Tokenizer.from_file(f"{config['model_params']['tokenizer_name']}/tokenizer.json")
    with (folder / "events.jsonl").open("w") as events:
        phases = asyncio.run(Session(config, events, tokenizer).run(datasets))
    _write(folder / "performance/result_summary.json", report.summary(config, phases))
    if scores := [report.score(one) for one in phases if "accuracy_config" in one.dataset]:
        _write(folder / "accuracy/accuracy_results.json", report.accuracy(scores))
    (folder / "report.txt").write_text("mlperf-submit's stand-in client made this run.\n")


if __name__ == "__main__":
    main()
