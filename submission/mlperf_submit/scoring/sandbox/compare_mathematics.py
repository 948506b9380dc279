"""In the sandbox: PRM800K's verdict. Its grader has SymPy evaluate the model's text."""

import importlib
import json
import sys

RIGHT = 86

if __name__ == "__main__":
    job = json.load(sys.stdin)
    sys.path.insert(0, job["folder"])
    grader = importlib.import_module("grading.grader")
    sys.exit(RIGHT if grader.grade_answer(job["answer"], job["truth"]) else 1)
