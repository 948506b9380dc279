"""accuracy.txt: a scorer's output, in the forms that MLCommons' checker accepts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

_NUMBER = r"([\d.]+)"
# What stands before each metric's number. Only some may be quoted, and none is np.float64(...).
METRICS = {
    "acc": r'^(?:\{")?accuracy[": ]*+=?[ \t]*+',
    "mAP": r"(?:mAP=|'Total':)[ \t]*+",
    "F1": r"""^\{["']exact_match["']: *+[\d.]++, *+["']f1["']: *+""",
    "F1_HIERARCHICAL": r'^\{.*"f1": *+',
    "AUC": r"^AUC=",
    "DICE": r"^Accuracy: *+mean *+= *+",
    "E2E_ACCURACY": r"^Accuracy:[ \t]*+",
    "ACCURACY": r"^Word Error Rate:.*, accuracy=(?=[\d.]++%)",
    "ROUGE1": r"'rouge1': ++'?",
    "ROUGE2": r"'rouge2': ++'?",
    "ROUGEL": r"'rougeL': ++'?",
    "ROUGELSUM": r"'rougeLsum': ++'?",
    "CLIP_SCORE": r"'CLIP_SCORE': ++'?",
    "FID_SCORE": r"'FID_SCORE': ++'?",
    "GEN_LEN": r"'gen_len': ",
    "TOKENS_PER_SAMPLE": r"'tokens_per_sample': ",
    "exact_match": r"'exact_match': ",
    "gsm8k_accuracy": r"'gsm8k': ",
    "mbxp_accuracy": r"'mbxp': ",
    "vbench_score": r"'vbench_score': ",
    "DLRM_NE": r"metric/lifetime_ne/rating:[ \t]*+",
    "DLRM_ACC": r"metric/lifetime_accuracy/rating:[ \t]*+",
    "DLRM_AUC": r"metric/lifetime_gauc/rating:[ \t]*+",
}
_HASH = re.compile(r"^hash=(\w+)$", re.MULTILINE)
_WELL_FORMED = re.compile(r"\d{1,25}(\.\d*)?|\.\d+")


@dataclass(frozen=True)
class Reading:
    line: int
    metric: str
    text: str

    @property
    def value(self) -> float:
        return float(self.text)


@dataclass(frozen=True)
class Scores:
    readings: list[Reading]  # in the order of their lines
    log_hash: str | None
    hash_line: int | None


@cache
def _pattern(metric: str) -> re.Pattern[str]:
    return re.compile(METRICS[metric] + _NUMBER, re.MULTILINE | re.ASCII)


def parse_scores(text: str, metrics: Iterable[str]) -> Scores:
    readings: dict[tuple[int, str], Reading] = {}  # a line's last reading of a metric counts
    for metric in metrics:
        line, position = 1, 0
        for found in _pattern(metric).finditer(text):
            line = line + text.count("\n", position, found.start())
            position = found.start()
            if _WELL_FORMED.fullmatch(found[1]):
                readings[line, metric] = Reading(line, metric, found[1])
    ordered = sorted(readings.values(), key=lambda reading: reading.line)
    if not (hashed := _HASH.search(text)):
        return Scores(ordered, None, None)
    return Scores(ordered, hashed[1], text.count("\n", 0, hashed.start()) + 1)
