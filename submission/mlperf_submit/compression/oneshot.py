"""Runs in LLM Compressor's environment, which has nothing of ours: oneshot.py FOLDER

It reads job.json, recipe.yaml and prompts.jsonl there, and writes model/ and made.json.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

_SOFTWARE = ("llmcompressor", "compressed-tensors", "transformers", "torch")


def main(folder: Path) -> None:
    import transformers
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.utils.dev import get_main_device, load_context

    job = json.loads((folder / "job.json").read_bytes())
    transformers.set_seed(job["seed"])
    architecture = getattr(transformers, job["architecture"])
    with load_context(architecture):
        model = architecture.from_pretrained(job["source"], dtype="auto")
    calibration = {}
    if prompts := list(map(json.loads, (folder / "prompts.jsonl").read_text().splitlines())):
        rows = [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in prompts]
        calibration = {
            "dataset": Dataset.from_list(rows),
            "num_calibration_samples": len(rows),
            "shuffle_calibration_samples": False,
        }
    oneshot(
        model=model,
        processor=transformers.AutoTokenizer.from_pretrained(job["tokenizer"]),
        recipe=str(folder / "recipe.yaml"),
        **calibration,
    )
    model.save_pretrained(folder / "model", save_compressed=True)
    made = {"device": get_main_device().type, "software": {n: version(n) for n in _SOFTWARE}}
    (folder / "made.json").write_text(json.dumps(made))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
