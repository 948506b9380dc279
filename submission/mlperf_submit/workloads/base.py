"""What a benchmark's module provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from mlperf_submit.checkpoint import Checkpoint
from mlperf_submit.runs import Reference

MAIN = "performance"  # the role of the data that every run uses unless it has its own
INTERACTIVE = "interactive"  # the role of Interactive's data, where it has its own
DOWNLOADER = (
    "https://raw.githubusercontent.com/mlcommons/r2-downloader/refs/heads/main/mlc-r2-downloader.sh"
)
SERVICE = "https://inference.mlcommons-storage.org"


@dataclass(frozen=True)
class Media:
    """A prompt with a clip or a photo, which is too big to keep in memory."""

    read: Callable[[], bytes]  # gives the clip or the photo, as it is stored
    file: Path
    size: int  # about how many bytes the prompt has in a request
    place: tuple[int, ...] = ()  # in a file that holds several
    encode: Callable[[bytes], bytes] = bytes  # makes the whole prompt of what was read
    text: Callable[[], str] = str  # gives all the words that go with it


@dataclass(frozen=True)
class Sample:
    reference: Reference
    prompt: Sequence[int] | Media = ()
    source_text: str = ""  # some of the text that the token ids were made from

    @property
    def tokens(self) -> Sequence[int]:
        return () if isinstance(self.prompt, Media) else self.prompt

    @property
    def size(self) -> int:
        return self.prompt.size if isinstance(self.prompt, Media) else 7 * len(self.prompt)

    def encoded(self) -> bytes:
        """The prompt as it stands in a request."""
        if isinstance(self.prompt, Media):
            return self.prompt.encode(self.prompt.read())
        return msgspec.json.encode(list(self.prompt))


@dataclass(frozen=True)
class Reading:
    """How a data file is to be read."""

    checkpoint: Checkpoint | None = None  # None for scoring, which needs no prompts
    retokenize: bool = False  # for a model with another tokenizer than the data's
    may_unpickle: bool = False
    is_stand_in: bool = False
    round: str = ""
    checkouts: Mapping[str, Path | None] = field(default_factory=dict)  # by their system file key


@dataclass(frozen=True)
class Recipe:
    """How to make a data file that MLCommons publishes only as a script."""

    source: str  # a data set on the hub
    commit: str
    table: str  # the file of it that is needed
    rows: Callable[[Path, Reading], list[dict[str, str]]]


@dataclass(frozen=True)
class DataFile:
    name: str  # as MLCommons names it
    how_to_get: str
    checksums: tuple[str, ...] = ()
    revision: str | None = None  # of a data set on the hub, which is a folder
    rows: tuple[int, ...] = ()  # where only these of its samples are meant
    download: str | None = None  # its name at MLCommons' service
    clips: str | None = None  # the folder beside it, in that download, with the files that it lists
    recipe: Recipe | None = None
    service: str = SERVICE  # each of MLCommons' suites has its own

    @classmethod
    def of_mlcommons(
        cls, name: str, download: str, *checksums: str, service: str = SERVICE
    ) -> "DataFile":
        """A file in one of the downloads of MLCommons' own service."""
        command = f"bash <(curl -s {DOWNLOADER}) {service}/metadata/{download}.uri"
        return cls(name, command, checksums, download=download, service=service)


@dataclass(frozen=True)
class Script:
    """The reference's scorer.

    In `arguments` stand {log}, {folder}, {data}, {model}, {out} and {script}.
    """

    path: str  # in mlcommons/inference
    arguments: str
    runs_programs: bool = False
    loads: str = ""  # Python that loads what the script would download, run beside the script
    submodules: tuple[str, ...] = ()  # of mlcommons/inference, which the script needs


@dataclass(frozen=True)
class Workload:
    model: str  # the reference's: its name on the hub, or a folder to download it to
    files: Mapping[str, DataFile]  # by role: MAIN, INTERACTIVE, or a kind of run
    protocol: str  # its name in PROTOCOLS
    metric: str
    read: Callable[[Path, Reading], list[Sample]]
    write_stand_in: Callable[[Path, int], Mapping[str, Path]]  # and folder/model; data by role
    script: Script
    # What the model's own files say. A name with dots leads into a part of the file.
    architecture: Mapping[str, object] = field(default_factory=dict)  # config.json
    generation: Mapping[str, float] = field(default_factory=dict)  # where no request overrides it
    preprocessor: Mapping[str, int] = field(default_factory=dict)
    omits_first_token: bool = False  # from the response, when it has been reported apart
    calibration: DataFile | None = None  # if MLCommons names samples that can be verified
    checkpoint: str | None = None  # its download at MLCommons' service, if the hub lacks `model`
    tokenizer: str | None = None  # the reference's, for a model that has no tokenizer.json
    submodules: tuple[str, ...] = ()  # of mlcommons/inference, which its metric needs
