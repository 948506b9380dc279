"""`python -m tests.rehearsals CHECKOUT_OF_MLCOMMONS_INFERENCE [BENCHMARK...]`

Each kind of benchmark on real vLLM on the CPU, with a small model and real samples.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet
import yaml

from mlperf_check.logs import read_responses
from mlperf_submit.checkpoint import open_checkpoint
from mlperf_submit.config import Model
from mlperf_submit.drivers.loadgen.ipc import Prompts
from mlperf_submit.engines import vllm_env
from mlperf_submit.protocols.base import unpack
from mlperf_submit.runs import Devices
from tests.support.punkt import punkt_folder

WORK = Path("work/rehearsals").absolute()
SAMPLES = Path(os.environ.get("MLPERF_SUBMIT_TEST_DATA", ""), "samples").absolute()
TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {"dtype": "float32", "enforce-eager": True, "kv-cache-memory-bytes": "1G"}
TRANSFORMERS_BEAMS = f"""
import json, sys, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained({TEXT_MODEL!r}, dtype=torch.float32)
limits = dict(num_beams=4, early_stopping=True, min_new_tokens=30, max_new_tokens=40)
prompts = json.load(sys.stdin)
answers = (model.generate(torch.tensor([p]), **limits)[0, len(p):] for p in prompts)
print(json.dumps([answer.tolist() for answer in answers]))
"""


def rows(name, count):
    return [json.loads(line) for line in (SAMPLES / name).read_text().split("\n")[:count]]


def parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), path, row_group_size=4)


def speech(folder):
    data, flags = SAMPLES / "librispeech/manifest.json", {"max-model-len": 448}
    return {}, {"model": "openai/whisper-tiny", "data": str(data), "vllm": SMALL | flags}


def vision(folder):
    products = rows("products/products.jsonl", 9)
    for row in products:
        row["product_image"] = {"bytes": (SAMPLES / "products" / row["product_image"]).read_bytes()}
    parquet(folder / "data/train-00000.parquet", products)
    flags = {
        "max-model-len": 2048,
        "limit-mm-per-prompt": {"image": 1},
        "skip-mm-profiling": True,
        "mm-processor-kwargs": {"do_image_splitting": False},
    }
    benchmark = {"model": "HuggingFaceTB/SmolVLM-256M-Instruct", "data": "data"}
    return {"round": "v6.0", "division": "open"}, benchmark | {"vllm": SMALL | flags}


def reasoning(folder):
    encode = open_checkpoint(Model(TEXT_MODEL), served_elsewhere=False).encode

    def asked(row, subset, instruction, opening):
        options = "".join(f"\n{letter}) {text}" for letter, text in row.get("options", {}).items())
        text = f"<|im_start|>user\n{row['question']}{options}\n{instruction}<|im_end|>\n"
        text += f"<|im_start|>assistant\n{opening}"
        truth = {"dataset": subset, "ground_truth": row["ground_truth"]}
        return {"text_input": text, "input_tokens": encode(text), **truth}

    # The small model can end an empty answer at once, which is an error to LoadGen.
    sums = [
        asked(r, "aime25", "End with Answer: and a number.", "To solve this, we first need to")
        for r in rows("math_integer.jsonl", 4)
    ]
    choices = [
        asked(r, "gpqa_diamond", "Give the letter.", "Answer:")
        for r in rows("multiple_choice.jsonl", 8)
    ]
    parquet(folder / "data/perf/perf_eval_ref.parquet", sums * 2)
    parquet(folder / "data/acc/acc_eval_ref.parquet", sums + choices[:4])
    parquet(folder / "data/acc/acc_eval_compliance_gpqa.parquet", choices)
    scenarios = {"Offline": {"target_qps": 1}, "Server": {"target_qps": 1}}
    benchmark = {"model": TEXT_MODEL, "data": "data", "scenarios": scenarios}
    rehearsal = {"always": True, "max_new_tokens": 64}
    return {"rehearsal": rehearsal}, benchmark | {"vllm": SMALL | {"max-model-len": 512}}


def beams(folder):
    articles = [
        {
            "instruction": "Summarize the following news article:",
            "input": row["article"][:200],
            "output": row["highlights"],
        }
        for row in rows("cnn_dailymail.jsonl", 2)
    ]
    (folder / "cnn_eval.json").write_text(json.dumps(articles))
    top = {"round": "v5.0", "division": "open", "rehearsal": {"always": True, "max_new_tokens": 40}}
    flags = SMALL | {"max-model-len": 512}
    return top, {"model": TEXT_MODEL, "data": "cnn_eval.json", "vllm": flags}


def compare_with_transformers(store):
    prompts = Prompts(store / "prompts/runs-gptj-99-performance")
    given = json.dumps([json.loads(prompts[index]) for index in range(len(prompts))])
    python = vllm_env.find(Devices(), {}).executable.with_name("python")
    theirs = json.loads(
        subprocess.check_output([python, "-c", TRANSFORMERS_BEAMS], input=given, text=True)
    )
    for response in read_responses(
        store / "runs/gptj-99/Offline/accuracy/1/mlperf_log_accuracy.json"
    ):
        if list(unpack(bytes.fromhex(response.data), 8)) != theirs[response.qsl_idx]:
            sys.exit(f"The beams of sample {response.qsl_idx} differ from Transformers'.")
    print(f"All {len(theirs)} answers equal those of Transformers' beam search.")


REHEARSALS = {
    "whisper": speech,
    "qwen3-vl-235b-a22b": vision,
    "gpt-oss-120b": reasoning,
    "gptj-99": beams,
}


def rehearse(name, checkout, prepare=None):
    shutil.rmtree(folder := WORK / name, ignore_errors=True)
    folder.mkdir(parents=True)
    top, benchmark = (prepare or REHEARSALS[name])(folder)
    system = {
        "round": "v6.1",
        "submitter": "Test",
        "division": "closed",
        "reference_checkout": str(checkout),
        "rehearsal": {"always": True},
        "system": {"id": "cpu", "type": "datacenter", "status": "rdi"},
        "engine": {"kind": "local", "gpus": []},
        "benchmarks": {name: {"scenarios": {"Offline": {"target_qps": 1}}, **benchmark}},
        **top,
    }
    system = {key: value for key, value in system.items() if value is not None}
    (folder / "system.yaml").write_text(yaml.safe_dump(system, sort_keys=False))
    command = [sys.executable, "-m", "mlperf_submit", "submit", folder / "system.yaml"]
    env = os.environ | {"NLTK_DATA": str(punkt_folder())}
    if subprocess.run([*command, "--workdir", folder], env=env).returncode:
        sys.exit(f"The rehearsal of {name} failed.")
    if name == "gptj-99":
        compare_with_transformers(folder / "store")


if __name__ == "__main__":
    if len(sys.argv) < 2 or not SAMPLES.is_dir():
        sys.exit("Set MLPERF_SUBMIT_TEST_DATA, and run: nox -s rehearsals -- INFERENCE_CHECKOUT")
    for chosen in sys.argv[2:] or REHEARSALS:
        rehearse(chosen, Path(sys.argv[1]).absolute())
