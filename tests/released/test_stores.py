"""A user who upgrades in the middle of a campaign repeats no run."""

import json
import tarfile

import pytest

from tests.released.interface import SERVER
from tests.support.small import STEADY, served

FINISHED = ("simulated", "endpoint", "imported", "cluster")
KINDS = ("performance", "accuracy", "TEST06")
RUNS = [f"{scenario}/{kind}" for scenario in ("Offline", "Server") for kind in KINDS]
UNFINISHED = {"Offline/performance", "Server/performance"}  # of the half-done campaign


def states(output):
    return {f"{run['scenario']}/{run['kind']}": run["state"] for run in output["runs"]}


def rates(output):
    (run,) = (run for run in output["runs"] if run["trials"])
    return [trial["rate"] for trial in run["trials"]]


def stored_rates(project):
    search = json.loads((project.store / "searches/llama3.1-8b/Server.json").read_text())
    return [trial["rate"] for trial in search["trials"]]


def summaries(project):
    """LoadGen's summary of each attempt, which has its figures."""
    return {path.read_bytes() for path in project.store.glob("runs/**/mlperf_log_summary.txt")}


def packed(project, output, suffix):
    with tarfile.open(project.root / output["tarball"]) as tarball:
        return [tarball.extractfile(f).read() for f in tarball if f.name.endswith(suffix)]


def added(project, before):
    """The runs, as SCENARIO/KIND, that have a new attempt."""
    return {attempt.rpartition("/")[0] for attempt in set(project.attempts()) - set(before)}


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_campaign_is_packaged_anywhere_with_no_run_repeated(name, unpack, other_host):
    project = unpack(name)
    attempts, logs = project.attempts(), summaries(project)
    (described,) = project.store.glob("tree/**/systems/box.json")
    hardware = {
        field: value
        for field, value in json.loads(described.read_text()).items()
        if field.startswith(("host_", "accelerator", "number_of_nodes"))
    }
    made = dict.fromkeys(RUNS, "imported" if name == "imported" else "done")

    status = project.do("status system.yaml")
    assert (status["state"], states(status)) == ("finished", made)
    assert states(project.do("plan system.yaml")) == made
    scores = [result["score"] for result in project.do("report work/system")["results"]]
    assert len(scores) == 2
    assert all(scores)

    output = project.do("submit system.yaml")
    assert project.attempts() == attempts
    assert (submitted := set(packed(project, output, "mlperf_log_summary.txt")))
    assert submitted <= logs
    (description,) = packed(project, output, "systems/box.json")
    assert hardware.items() <= json.loads(description).items()
    assert [result["score"] for result in project.do("report work/system")["results"]] == scores


@pytest.mark.no_cover  # the server is in this process, and must keep to Server's limits
def test_a_half_done_campaign_makes_only_what_is_missing(unpack):
    project = unpack("half-done")
    attempts = project.attempts()
    expected = {run: "not run yet" if run in UNFINISHED else "done" for run in RUNS}
    status = project.do("status system.yaml")
    assert (status["state"], states(status)) == ("stopped", expected)
    assert (project.root / project.do("report work/system")["report"]).is_file()
    with served(project, **SERVER | STEADY):
        assert states(project.do("plan system.yaml")) == expected
        project.do("run system.yaml --scenario Offline")  # whose size is from a steady server
    with served(project, **SERVER | {"max_num_seqs": 256}):
        output = project.do("submit system.yaml")
    # The release's own probe has no steady rate, by which Offline is now sized.
    assert added(project, attempts) == {*UNFINISHED, "Offline/probe"}
    assert (project.root / output["tarball"]).is_file()
    assert [result["valid"] for result in output["results"]] == [True, True]


@pytest.mark.whole_campaign
def test_a_half_done_search_goes_on_from_its_trials(unpack):
    project = unpack("half-searched")
    attempts = project.attempts()
    tried = stored_rates(project)
    assert project.do("status system.yaml")["state"] == "stopped"
    assert (project.root / project.do("report work/system")["report"]).is_file()
    project.benchmark["scenarios"]["Server"]["search_minutes"] = 1.5  # enough on a busy machine
    with served(project, **SERVER | STEADY):
        assert rates(project.do("plan system.yaml")) == tried
        output = project.do("run system.yaml --kind performance")
    assert states(output)["Server/performance"] == "done"
    assert rates(output)[: len(tried)] == tried
    # Each new trial is one attempt, so neither the first trial nor Offline's probe was made again.
    assert len(project.attempts()) - len(attempts) == len(rates(output)) - len(tried)
    assert added(project, attempts) <= {"Server/probe", "Server/performance"}


def test_a_released_run_is_repeated_and_can_still_be_chosen(unpack, same_host):
    project = unpack("simulated")
    attempts, which = project.attempts(), "system.yaml --scenario Server --kind performance"

    def listed(line):
        rows = project.do(line)["runs"]
        return next(r for r in rows if (r["scenario"], r["kind"]) == ("Server", "performance"))

    (released,) = listed("status system.yaml")["attempts"]
    assert (released["counts"], released["score"] > 0) == (True, True)
    first, second = listed(f"run {which} --again")["attempts"]
    assert (first["score"], first["stale"], second["stale"]) == (released["score"], "", "")
    assert added(project, attempts) == {"Server/performance"}
    assert listed(f"choose {which} --attempt 1")["attempt"] == 1


def test_a_finished_search_keeps_its_trials(unpack, other_host):
    project = unpack("simulated")
    tried = stored_rates(project)
    assert rates(project.do("plan system.yaml")) == tried


def test_a_study_goes_on_from_its_trials(unpack, same_host):
    project = unpack("simulated")
    attempts = project.attempts()
    released = json.loads((project.store / "studies/llama3.1-8b/Offline.json").read_text())
    output = project.do("tune system.yaml --trials=3")
    *earlier, last = output["trials"]
    assert earlier == released["trials"]
    assert (last["state"], last["settings"]) == ("complete", {"vllm.gpu-memory-utilization": 0.3})
    assert (output["best"], output["comparison"]) == (released["best"], released["comparison"])
    assert project.attempts() == attempts
