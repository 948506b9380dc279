"""Times `package` on a tree with a 1 GB accuracy log, beside MLCommons' truncation and tar czf."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.big_log import write_big_log
from benchmarks.costs import OURS, Cost, measure, medians, show

_MAKE_TREE = (
    "import pathlib, sys; from tests.support.trees import TreeMaker; "
    "TreeMaker(pathlib.Path(sys.argv[1])).add('llama2-70b-99.9')"
)


def official(checkout: Path, folder: Path) -> Cost:
    script = checkout / "tools/submission/truncate_accuracy_log.py"
    options = ["--input", "tree", "--submitter", "Acme", "--output", "copy"]
    steps = (
        measure([sys.executable, script, *options], folder),
        measure(["tar", "czf", "theirs.tar.gz", "-C", "copy", "closed"], folder),
    )
    shutil.rmtree(folder / "copy")
    return Cost(sum(step.seconds for step in steps), max(step.megabytes for step in steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of mlcommons/inference")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-c", _MAKE_TREE, folder / "tree"], check=True)
        (scores,) = folder.glob("**/Offline/accuracy/accuracy.txt")
        scores.write_text(scores.read_text().partition("hash=")[0])
        write_big_log(scores.with_name("mlperf_log_accuracy.json"), 10**9)
        ours = [*OURS, "package", "tree", "-o", "ours.tar.gz"]
        turns = [
            {
                "official": official(options.checkout.absolute(), folder),
                "ours": measure(ours, folder),
            }
            for _ in range(1 + options.runs)
        ][1:]  # the first turn fills the caches
    figures = medians(turns)
    figures["speed_ratio"] = figures["official_seconds"] / figures["ours_seconds"]
    show(figures, options.format)


if __name__ == "__main__":
    main()
