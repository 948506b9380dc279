import msgspec
import pytest

from mlperf_check import check
from mlperf_check.rounds import load_round
from tests.support.power import SOURCES_DIGEST
from tests.support.trees import TreeMaker


@pytest.fixture
def maker(tmp_path):
    return TreeMaker(tmp_path / "tree")


@pytest.fixture
def server(maker):
    """A valid llama3.1-8b submission, and the place of its Server result."""
    return maker.add("llama3.1-8b")["Server"]


@pytest.fixture(scope="session")
def check_generated():
    """`check`, with the generated power sessions' made-up source files approved."""

    def run(root, name="v6.1", **options):
        round_ = load_round(name)
        power = msgspec.structs.replace(round_.power, sources=(SOURCES_DIGEST,))
        return check(root, round=msgspec.structs.replace(round_, power=power), **options)

    return run
