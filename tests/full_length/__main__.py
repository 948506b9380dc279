"""`python -m tests.full_length CHECKOUT_OF_MLCOMMONS_INFERENCE`

It takes about an hour. Finished runs stay in work/full-length, so it resumes after a kill.
"""

import subprocess
import sys
import time
from pathlib import Path

from mlperf_check.tarball import unpack
from mlperf_submit.progress import duration
from tests.full_length.play import RESULTS, play
from tests.full_length.team import Team
from tests.support.punkt import punkt_folder

WORK = Path("work/full-length").absolute()


def judge(tools, tarball):
    unpack(tarball, root := tarball.with_name("unpacked"))
    options = ["--input", root, "--version", "v6.1", "--csv", tarball.with_name("summary.csv")]
    done = subprocess.run(
        [sys.executable, "-m", "submission_checker.main", *options],
        cwd=tools,
        capture_output=True,
        text=True,
    )
    print(done.stderr)
    if done.returncode or f"Results={len(RESULTS)}, NoResults=0" not in done.stderr:
        sys.exit(f"The official checker did not accept the {len(RESULTS)} results of {tarball}.")


def main():
    tools = Path(*sys.argv[1:2], "tools/submission")
    if not (tools / "submission_checker/main.py").exists():
        sys.exit("Name a checkout of mlcommons/inference: nox -s full_length -- PATH")
    started, env = time.monotonic(), {"NLTK_DATA": str(punkt_folder())}
    with Team(WORK, is_full_length=True, env=env).at_work() as team:
        judge(tools, play(team))
    elapsed = duration(time.monotonic() - started)
    print(f"The official checker accepted {len(RESULTS)} results, after {elapsed}.")


if __name__ == "__main__":
    main()
