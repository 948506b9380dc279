"""Checks an MLPerf Inference submission. It reads files and does nothing else.

The names here are the public interface. mlperf_submit may also import the modules below, and an
import-linter contract keeps it out of the others.

- `rounds`, `schemas`, `layout`: what a round asks for, the metadata's fields, and a tree's paths.
- `files`, `document`, `errors`: reading text, JSON and YAML, with errors that give the line.
- `logs`, `figures`: the files of a run, and its figures beside their limits.
- `loadgen_settings`, `audits`: whether settings took effect, and what an audit test must show.
- `endpoints`, `caching_audit`: the same for the endpoints format, and its audit test.
- `subjects`, `tarball`, `manifest`: finding the results in a tree, and verifying a tarball.
- `waivers`: the errors that a tree was packaged with.
- `verify_manifest` of `engine`: the same for a tree that another checker judges.
- `render`, and `RULES` of `rules`: showing reports and rules.
"""

from mlperf_check.engine import check
from mlperf_check.errors import BadInput
from mlperf_check.findings import Figure, Finding, Report, Verdict

__all__ = ["BadInput", "Figure", "Finding", "Report", "Verdict", "check"]
