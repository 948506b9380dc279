"""One fault at a time in a result in the endpoints format, with the one finding that it gives."""

import json

from tests.check.cases import (
    ENDPOINTS,
    GPT_OSS,
    OFFLINE,
    OPEN,
    QWEN,
    README,
    RESULT,
    SCORED,
    WAN,
    WHISPER,
    YAML,
    Case,
    append,
    at,
    both,
    delete,
    put,
    swap,
    write,
)

AUDIT = "{r.path}/audit/audit_output_caching_test.json"
AGENTIC = {"benchmark": "qwen3.6-27b", "kind": "edge", "scenario": "SingleStream"}
DEEPSEEK = {"benchmark": "deepseek-r1"}
INTERACTIVE = {"scenario": "Interactive"}


def case(expected, path, change, **options):
    return Case(expected, path, change, **options, **ENDPOINTS)


def entries(change):
    """Replace the one accuracy entry by the list that `change` makes of it."""

    def apply(maker, path, _):
        (entry,) = json.loads((maker.root / path).read_text())["accuracy_scores"]
        maker.set(path, "accuracy_scores", change(entry))

    return apply


def entry(**fields):
    return entries(lambda old: [old | fields])


def timed_score(score):
    return {"dataset_type": "performance", "score": score, "total_samples": 1007}


def issued(samples, seconds=640):
    """A run of another size, whose files agree with each other."""

    def apply(maker, _, place):
        path = place.endpoints_summary
        old = json.loads((maker.root / path).read_text())
        rate = samples / seconds
        counts = dict.fromkeys(("n_samples_issued", "n_samples_completed"), samples)
        rates = {"qps": rate, "tps": rate * old["tps"] / old["qps"]}
        maker.write(path, old | counts | rates | {"duration_ns": seconds * 10**9})
        maker.replace(place.endpoints_configs[0], "64000", str(samples))
        for name in (path, place.endpoints_configs[0]) if place.scenario == "Server" else ():
            maker.replace(name, "101.5", str(rate))

    return apply


def answers(tokens):
    return both(put("output_sequence_lengths", {"avg": tokens}), put("tps", tokens * 100))


def in_both(old, new):
    return both(at(YAML, swap(old, new)), at(RESULT, swap(old, new)))


def dataset(name, line):
    return swap(f"- name: {name}\n", f"- name: {name}\n  {line}\n")


def parameter(line):
    return swap("model_params:\n", f"model_params:\n  {line}\n")


# fmt: off
ENDPOINTS_CASES = [
    case("FILE001", AUDIT, both(delete, at("{r.path}/audit/a.txt", write("a"))), **WAN),
    case("END001", "{r.path}", at(README, append(".")), **WHISPER),
    case("END002", YAML, swap("online", "offline")),
    case("END002", RESULT, put("tps", None)),
    case("END002", RESULT, put("tps", None), **OFFLINE),
    case("END003", YAML, swap("2747215439041700203", "42")),
    case("END003", RESULT, put("effective_schedule_rng_seed", 42)),
    case("END003", RESULT, swap("16159082839903944936", "42")),
    case("END004", YAML, swap("600000", "60000")),
    case("END004", RESULT, issued(64000, seconds=60)),
    case("END004!", RESULT, issued(64000, seconds=220), **OFFLINE),
    case("END005", RESULT, swap("27000000.0", "30000000.0"), **INTERACTIVE),
    case("END005", RESULT, swap("900000000.0", "1600000000.0"), **QWEN, **INTERACTIVE),
    case("END006", RESULT, put("n_samples_failed", 3)),
    case("END006", RESULT, put("complete", False)),
    case("END006", RESULT, put("state", "interrupted")),
    case("END007", SCORED, entry(score=None), **QWEN),
    case("END007", SCORED, entry(score=0.78), **QWEN),
    case("END007", SCORED, entry(score=40.0), **QWEN),
    case("END007!", SCORED, entries(lambda old: [timed_score(0.5), old]), **QWEN),
    case("END007", SCORED, entry(score=12.5), **DEEPSEEK),
    case("END007", SCORED, both(entry(output_sequence_lengths={"avg": 3000}), at(RESULT, answers(3000))), **DEEPSEEK),
    case("END007", SCORED, swap("15.909091", "15.1")),
    case("END007", SCORED, entry(score={"rouge1": "38.8"})),
    case("END007", SCORED, entries(lambda old: [old | {"score": 0.4}, timed_score(0.99)]), **AGENTIC),
    case("END007", SCORED, entries(lambda _: [timed_score(0.99) | {"total_samples": 995}, {"total_samples": 995}]), **AGENTIC),
    case("END007", SCORED, swap("88.5", "85.31"), **AGENTIC),
    case("END008", SCORED, entry(total_samples=13367)),
    case("END008", SCORED, entry(num_repeats=4)),
    case("END009", AUDIT, put("passed", False), **WAN),
    case("END009", AUDIT, put("passed", "false"), **WAN),
    case("END009", RESULT, answers(900), **GPT_OSS),
    case("END010!", YAML, swap("temperature: 0", "temperature: 0.7")),
    case("END010!", YAML, parameter("min_new_tokens: 128")),
    case("END010!", YAML, parameter("top_k: 1"), **GPT_OSS),
    case("END010!", YAML, parameter("max_new_tokens: 10240"), **GPT_OSS),
    case("END010!", YAML, dataset("timed", "generation_config_override: {max_new_tokens: 64}")),
    case("END010!", YAML, swap("model_params: {}", "model_params: {temperature: 0}"), **QWEN),
    case("END011", RESULT, in_both("poisson", "concurrency")),
    case("END011", RESULT, at(RESULT, swap("poisson", "max_throughput")), **INTERACTIVE),
    case("END011", RESULT, in_both("max_throughput", "poisson"), **OFFLINE),
    case("END011", RESULT, swap('"target_concurrency": 1', '"target_concurrency": 8'), **AGENTIC),
    case("END012", RESULT, issued(13367), **OFFLINE),
    case("END012", YAML, dataset("timed", "samples: 500")),
    case("END012!", RESULT, issued(5000)),
    case("END012!", RESULT, issued(5000), **OFFLINE, **OPEN),
    case("END012!", RESULT, issued(144), **WAN | {"scenario": "SingleStream"}, **OPEN),
    case("END013!", YAML, swap("poisson", "concurrency")),
    case("END013!", YAML, swap("101.5", "120")),
    case("END013!", YAML, swap("enabled: false", "enabled: true")),
    case("END013!", YAML, swap("64000", "70000")),
    case("END013!", YAML, parameter("streaming: 'off'")),
    case("END013!", YAML, dataset("scored", "accuracy_config: {num_repeats: 2}")),
    case("END013!", RESULT, in_both("101.5", "50")),
    case("END014!", RESULT, put("tps", 11000)),
    case("END014!", RESULT, put("qps", 105), **QWEN),
    case("END015!", RESULT, answers(130)),
    case("END015!", RESULT, answers(80)),
    case("END016!", YAML, swap("type: online", "type: submission\nbenchmark_mode: online")),
    case("END017", SCORED, entry(complete=False)),
    case("END017", SCORED, entry(response_counts={"scored": 13000, "empty": 0, "missing": 368})),
    case("END017!", SCORED, entry(response_counts={"scored": 13367, "empty": 1, "missing": 0})),
    case("END018", AUDIT, put("audit_qps", 115), **WAN),
    case("END018", AUDIT, put("audit_completed", 50), **WAN),
    case("END018", AUDIT, at("{r.path}/audit/output_caching/performance/result_summary.json", write({"qps": 300})), **WAN),
    case("END018!", AUDIT, both(put("ref_requested", 20), put("ref_completed", 20)), **WAN),
    case("END018!", AUDIT, both(put("ref_qps", 150), put("audit_qps", 150)), **WAN),
    case("END018!", AUDIT, write({"test": "output_caching_test", "passed": True}), **WAN),
    case("END019", RESULT, put("stand_in", True)),
    case("END019", SCORED, put("stand_in", True)),
]
# fmt: on
