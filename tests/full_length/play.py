"""A team's round: two hosts, three benchmarks, a rerun, a join, an objection and a replacement."""

import json
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

from tests.full_length.team import SCENARIOS

RESULTS = {
    f"closed/Test/results/test-server/{benchmark}/{scenario}"
    for benchmarks in SCENARIOS.values()
    for benchmark, scenarios in benchmarks.items()
    for scenario in scenarios
}
OBJECTED = "closed/Test/results/test-server/llama3.1-8b/Server"
DESCRIPTION = "closed/Test/systems/test-server.json"
CORRECTED = {"host_networking_topology": "loopback, with no switch"}
NEW_RATE = 66


def files_of(tarball):
    with tarfile.open(tarball) as tar:
        return {one.name: tar.extractfile(one).read() for one in tar if one.isfile()}


def hand_over(team, host, *names):
    """Package a host's files, which lack a scenario, and send the part to the one who uploads."""
    told = json.loads(team.run(host, "submit", *names, "--format=json", status=1))
    assert told["tarball"] is None
    return shutil.copy(team.root / host / told["part"], team.root / f"uploads/{host}.tgz")


def join(team, *arguments):
    told = team.run("uploads", "package", *arguments, "-o", "Test.tar.gz", "--format=json")
    return json.loads(told)


def play(team):
    """Play the round, and give its last tarball."""
    shutil.rmtree(uploads := team.root / "uploads", ignore_errors=True)
    uploads.mkdir()

    def make_runs(host, name):
        team.run(host, "run", name)
        if name == "server":
            team.run(host, "run", name, "--kind=performance", "--again")

    with ThreadPoolExecutor(len(SCENARIOS)) as pool:
        list(pool.map(make_runs, *zip(*SCENARIOS, strict=True)))
    parts = hand_over(team, "host-a", "offline"), hand_over(team, "host-b", "server", "gpt-oss")
    first = uploads / join(team, *parts)["tarball"]
    uploaded, before = first.read_bytes(), files_of(first)
    described = json.loads(before[DESCRIPTION])
    frameworks = sorted(described["framework"].split("; "))
    assert frameworks == ["vLLM 0.32.0+test.host-a", "vLLM 0.32.0+test.host-b"]
    assert before[f"{OBJECTED}/performance/run_1/mlperf_log_detail.txt"] == best_log(team)

    # A reviewer objects to a field, and to Server's result.
    file = team.files["host-b", "server"]
    file["system"]["declared"] |= CORRECTED
    file["benchmarks"]["llama3.1-8b"]["scenarios"] = {"Server": {"target_qps": NEW_RATE}}
    team.save()
    told = join(team, first, hand_over(team, "host-b", "server"), "--replace")
    last = uploads / told["tarball"]
    after = files_of(last)

    assert first.read_bytes() == uploaded
    assert {result["path"] for result in told["results"]} == RESULTS
    assert json.loads(after[DESCRIPTION]) == described | CORRECTED
    assert f"target_qps = {NEW_RATE}" in after[f"{OBJECTED}/user.conf"].decode()
    results = {path for path in before | after if "/results/" in path}
    changed = {path for path in results if before.get(path) != after.get(path)}
    assert {"/".join(path.split("/")[:6]) for path in changed} == {OBJECTED}
    return last


def best_log(team):
    """The detail log of the better of the repeated run's attempts."""
    rows = json.loads(team.run("host-b", "status", "server", "--format=json"))["runs"]
    (attempts,) = (row["attempts"] for row in rows if row["kind"] == "performance")
    current = [one for one in attempts if one["score"] and not one["stale"]]
    assert len(current) >= 2
    best = max(current, key=lambda one: (one["outcome"] == "valid", one["score"]))
    return (team.root / "host-b" / best["folder"] / "mlperf_log_detail.txt").read_bytes()
