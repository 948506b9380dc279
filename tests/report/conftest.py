import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.trees import TreeMaker


@pytest.fixture
def maker(tmp_path):
    """A valid tree of a system with 2 nodes of 4 GPUs."""
    maker = TreeMaker(tmp_path / "tree")
    maker.set(maker.system_json, "number_of_nodes", "2")
    maker.set(maker.system_json, "accelerators_per_node", "4")
    maker.places = maker.add("llama3.1-8b")
    return maker


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
