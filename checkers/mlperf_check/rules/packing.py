"""Rules on what `package` writes, and on what it will not."""

from collections.abc import Iterator

from mlperf_check import layout
from mlperf_check.errors import BadInput
from mlperf_check.manifest import describe, read_manifest, sha256
from mlperf_check.rules.registry import Problem, Rule, declare, packed_rule
from mlperf_check.subjects import Packed

SECRET = declare(
    Rule(
        "PACK002",
        "Submission Rules 5.6.3",
        "Remove it, and revoke it. If it is no secret, name the file with --allow-secret.",
        "No file holds anything that looks like a secret.\n\nA submission is published. Only "
        "`package` and `submit` apply this rule, since it reads every byte.",
    )
)


@packed_rule("PACK001", "Submission Rules 5.2", "Package the tree again, or copy it again.")
def as_packaged(packed: Packed) -> Iterator[Problem]:
    """The tarball, its files and its runs' fingerprints are those that its manifest lists.

    This applies with --manifest, or where there is a manifest beside the tarball.
    """
    try:
        listed = read_manifest(packed.manifest)
    except BadInput as bad:
        yield Problem(bad.message, packed.manifest.name, bad.line, bad.fix)
        return
    found = describe(packed.files, sha256(packed.given) if packed.given.is_file() else "")
    checksum = layout.checksum_of(packed.given) if found.sha256 else None
    if found.files != listed.files:
        yield from _differences("file", listed.files, found.files)
    elif found.runs != listed.runs:
        yield from _differences("run", listed.runs, found.runs)
    elif found.sha256 not in ("", listed.sha256):
        yield Problem("Its files are those of the manifest, but it was packed again.", ".")
    elif checksum and checksum.exists() and found.sha256.encode() not in checksum.read_bytes():
        yield Problem("This is not the tarball's SHA-256.", checksum.name)


def _differences(what: str, listed: dict[str, str], found: dict[str, str]) -> Iterator[Problem]:
    for path in sorted(listed.keys() | found.keys()):
        if path not in found:
            yield Problem(f"The manifest lists this {what}, and it is not there.", path)
        elif path not in listed:
            yield Problem(f"The manifest does not list this {what}.", path)
        elif listed[path] != found[path]:
            yield Problem(f"This {what} differs from the one in the manifest.", path)
