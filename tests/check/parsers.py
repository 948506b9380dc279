"""Gives the same bytes to every parser. Each may refuse them, but only with `BadInput`."""

from contextlib import suppress

from mlperf_check import BadInput, figures, test06
from mlperf_check.files import Files
from mlperf_check.logs import conf, detail, fields, power, responses, scores, summary
from mlperf_check.rounds import load_round
from tests.support.power import PTD_LOG, samples
from tests.support.trees import RESPONSES, SCORE_LINES, detail_line

BENCHMARK = load_round("v6.1").benchmarks["llama3.1-8b"]
SEEDS = [
    text.encode()
    for text in (
        detail_line("a", 1.5) + detail_line("b", "07-25-2025 15:00:00.500", error=True),
        RESPONSES,
        "\n".join(line.format(12.5) for line in SCORE_LINES.values()) + "\nhash=ab\n",
        "# A rate.\n*.Server.target_qps = 9.3e1\n",
        "Scenario : Server\nSamples per second: 10\n",
        samples(15, 500),
        PTD_LOG,
        "type: &a online\nsettings: {<<: {b: *a}, runtime: [1, 2.5, true, null]}\n",
        '{"a": [1, {"b": "c"}]}',
    )
]


def _detail(files):
    log = detail.parse_detail(files.utf8("file"), "file")
    return log.errors(), log.get("a"), power.seconds(log.get("b")), log.number("a")


def _responses(files):
    with files.open("file") as file:
        return test06.failures(responses.parse_responses(file, "file"), True, [2], None)


def _scores(files):
    parsed = scores.parse_scores(files.text("file"), BENCHMARK.accuracy)
    shown = [str(figure) for figure in figures.accuracy(parsed, BENCHMARK, "Server", True)]
    return shown, [
        r.value for r in scores.parse_scores(files.text("file"), scores.METRICS).readings
    ]


PARSERS = (
    _detail,
    _responses,
    _scores,
    lambda files: conf.parse_conf(files.text("file")),
    lambda files: summary.parse_summary(files.text("file")),
    lambda files: power.mean_watts(files.utf8("file").decode("latin-1"), "file", 0, 2e9),
    lambda files: list(power.PtdLog(files.utf8("file").decode("latin-1")).find(": ")),
    lambda files: power.parse_session(files.json("file")[0], "file"),
    lambda files: fields.read_yaml(files, "file"),
)


def parse_every_way(content, folder):
    """Returns how many parsers took it."""
    (folder / "file").write_bytes(content)
    files, taken = Files(str(folder)), 0
    for parser in PARSERS:
        with suppress(BadInput):
            parser(files)
            taken += 1
    return taken
