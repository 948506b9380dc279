"""All the errors of a system file come at once, and one cause gives one error."""

import re
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mlperf_submit.checklist import parts_of
from mlperf_submit.config.errors import MOST_LISTED
from mlperf_submit.config.load import load_system
from mlperf_submit.errors import BadInput

KEY = "hf_" + "a1B2" * 8 + "c3"
# Each line of a sound file. After a bar come a wrong form of it, and words of its error.
LINES = f"""\
round: v6.1
submitter: Acme | submiter: Acme | Did you mean submitter?
division: closed
system:
  id: box | id: my box | names a folder
  type: datacenter | type: cloud | not a choice for system.type
  status: available | status: “available” | curly quotes
  start_from: old.json | start_from: none.json | none.json
  declared:
    cooling: air | colling: air | Did you mean cooling?
    hw_notes: one
    sw_notes: two | hw_notes: two | already set on line 11
  # a comment | # {KEY} | looks like a secret
engine:
  kind: local
  retries: 1 | retries: many | must be a whole number
  start_seconds: 9 | base_image: vllm | for the container or
  replicas: 2
  numa: [0, 0] | numa: [0] | 2 replica(s), and 1 NUMA
  cpus: [0, 1] | cpus: [0, 3-1] | 3-1 holds no processor
  env:
    A: one | HF_TOKEN: s3cret-value | HF_TOKEN looks like a secret
    B: two | b c: two | not in the right form
    C: three | VLLM_MODEL_REDIRECT_PATH: /x | cannot be set
benchmarks:
  llama3.1-8b:
    model: org/name | model: [org/name] | must be text or a mapping
    data: data.json | date: data.json | Did you mean data?
    vllm:
      max-model-len: 2668 | max-model-len: 2,668 | no comma
      seed: 1 | port: 80 | loopback
      tp: 1 | tp: two | whole number
      enforce-eager: true | enforce-eager: | has no value
      dtype: auto | enable-prefix-caching: true | the rules forbid
      block-size: 16 | hf-token: s3cret-value | hf-token looks like a secret
    tune:
      vllm:
        max-num-seqs: [1, 2] | max-num-seqs: {{from: 1, to: 2}} | has no step
        seed: [1, 2] | tp: [1, 2] | cannot be tuned
    scenarios:
      Offline: | Ofline: | Did you mean Offline?
        target_qps: 13 | target_qps: 0 | minimum
        vllm: {{seed: 2}} | vllm: {{host: x}} | host cannot be set
      Server:
        search_minutes: 5 | run_minutes: 5 | Only Offline's length
        engine:
          stall_seconds: 5 | urls: [http://127.0.0.1:1] | for the endpoint engine
          max_in_flight: 5 | max_inflight: 5 | Did you mean max_in_flight?
  whisper: | wisper: | Did you mean whisper?
    model: org/name
    data: {{path: a}} | data: {{checksum: "md5:{"0" * 32}"}} | has no path
    measurements: {{retraining: "no"}} | measurements: {{retrained: "no"}} | retraining?
    engine:
      kind: local | kind: lokal | Did you mean local?
    scenarios:
      Offline: {{}}
"""
ROWS = [line.split(" | ") for line in LINES.splitlines()]
FAULTS = {number: row for number, row in enumerate(ROWS, start=1) if len(row) == 3}
FORBIDDEN = {number for number, row in FAULTS.items() if re.search("REDIRECT|caching", row[1])}


def with_faults(numbers=()):
    def line(number, row):
        return re.match(" *", row[0])[0] + row[1] if number in numbers else row[0]

    return "".join(f"{line(number, row)}\n" for number, row in enumerate(ROWS, start=1))


@pytest.fixture(scope="module")
def errors_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("errors")
    (folder / "old.json").write_text('{"cooling": "air"}')

    def errors_of(text):
        (folder / "a.yaml").write_text(text, encoding="utf-8")
        try:
            return list(load_system(folder / "a.yaml").broken_rules)
        except BadInput as error:
            assert "s3cret" not in str(error)
            assert KEY not in str(error)
            return list(parts_of(error))

    return errors_of


def check(errors_of, numbers):
    errors = errors_of(with_faults(numbers))
    if numbers <= FORBIDDEN:  # which load, and are for the campaign to list
        errors.sort(key=lambda error: error.line)
    assert len(errors) == len(numbers), "\n".join(map(str, errors))
    for number, error in zip(sorted(numbers), errors, strict=True):
        assert FAULTS[number][2] in f"{error} {error.fix}"
        if len(numbers) > 1 or "start_from" not in FAULTS[number][0]:
            assert (error.path.name, error.line) == ("a.yaml", number)


@pytest.mark.parametrize("number", FAULTS, ids=lambda number: FAULTS[number][1][:24])
def test_one_fault_gives_one_error(errors_of, number):
    check(errors_of, {number})


@given(st.sets(st.sampled_from(list(FAULTS))))
def test_independent_faults_give_their_errors_in_line_order(errors_of, numbers):
    check(errors_of, numbers)


def test_every_fault_at_once(errors_of):
    check(errors_of, set(FAULTS))


CLUSTER = "kind: kubernetes\n  cluster: {%s}"
IMAGE = f"image: vllm@sha256:{'a' * 64}"
SMALL = """\
round: v6.1
submitter: Acme
division: closed
system:
  id: box
  type: datacenter
  status: available
engine:
  kind: local
benchmarks:
  llama3.1-8b:
    model: org/name
    data: data.json
    scenarios:
      Offline: &rate {target_qps: 5}
      Server: *rate
"""


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("v6.1", "v9", "neither built in"),
        ("round: v6.1", "format: 2\nfuture: 1\nround: v9", "later mlperf-submit"),
        ("closed", "shut", "not a choice"),
        ("  id: box", "id: box", "not valid YAML"),
        ("  status:", "status:", "not a top-level key"),
        ("benchmarks:", "benchmark:", "Did you mean benchmarks?"),
        ("engine:\n  kind: local", "engine: local", "must be a mapping"),
        ("qps: 5", "qps: five", "such as 9.3"),
        ("qps: 5", "qps:5", "one word to YAML"),
        ("      Offline: &rate {target_qps: 5}\n      Server: *rate", "    Server: {}", "'Server'"),
        ("kind: local", "kind: endpoint\n  url: [http://127.0.0.1:1]", "Did you mean urls?"),
        ("kind: local", "kind: endpoint\n  urls: [box, http://127.0.0.1:1]", "http://host:port"),
        ("kind: local", "kind: local\n  replicas: two\n  numa: [0, 1]", "whole number"),
        ("kind: local", "kind: simulated\n  fault: {after: 1}", "has no kind"),
        ("kind: local", f"kind: local\n  pass_env: [{KEY}]", "not its value"),
        ("kind: local", f"kind: imported\n  started_with: |\n    vllm\n    -x {KEY}", "a secret"),
        ("kind: local", CLUSTER % "image: vllm", "Pin it"),
        ("kind: local", CLUSTER % f"{IMAGE}, form: lmd, scheduling: load", "llm-d?"),
        ("data.json", f"data.json\n    vllm: {{--api-key={KEY}}}", "a secret"),
    ],
    ids=lambda value: value[-24:],
)
def test_an_error_has_no_echo(errors_of, old, new, words):
    (error,) = errors_of(SMALL.replace(old, new))
    assert words in f"{error} {error.fix}"


def test_a_wrong_round_or_division_hides_no_other_error(errors_of):
    text = SMALL.replace("v6.1", "v9").replace("closed", "shut").replace("Server", "Sever")
    text = text.replace("kind: local", CLUSTER % "form: llm-d")
    assert [error.line for error in errors_of(text)] == [1, 3, 10, 10, 17]


def test_a_long_list_is_cut_short_and_says_so(project):
    project.file |= {f"extra{number}": 1 for number in range(300)}
    done = project.run("plan", project.save())
    assert done.returncode == 2
    assert f"There are 300 problems in {project.path}. These are the first 50." in done.stderr
    assert done.stderr.count("is not a top-level key") == MOST_LISTED


def holders(value):
    for key, inner in value.items():
        yield value, key
        if isinstance(inner, dict):
            yield from holders(inner)


@given(st.data())
def test_any_damage_in_several_places_gives_messages(errors_of, data):
    root = yaml.safe_load(with_faults())
    places = data.draw(st.lists(st.sampled_from(list(holders(root))), max_size=6))
    for holder, key in places:
        with suppress(KeyError):
            value = holder.pop(key)
            name = data.draw(st.sampled_from([key, key, f"{key}x", "engine", "vllm"]))
            holder[name] = data.draw(st.sampled_from([value, None, {}, [], [{}], "x", {"a": 1}, 0]))
    assert all(error.message and error.fix for error in errors_of(yaml.safe_dump(root)))
