"""The shipped example gives the table that its README describes."""

import shutil
from collections import Counter

import pytest

from support.project import ROOT

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("real")]


def test_torch_passes_whole_and_paddle_lacks_the_new_apis(project):
    example = ROOT / "examples/paddle"
    shutil.copytree(example, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results"))
    run = project.run(expect=1)
    assert Counter((cell["env"], cell["status"], bool(cell["missing"])) for cell in run.cells.values()) == {
        ("torch", "pass", False): 31,
        ("paddle-3.2.2", "fail", True): 17,
        ("paddle-3.2.2", "fail", False): 14,
        ("paddle-3.3.1", "pass", False): 1,
        ("paddle-3.3.1", "fail", True): 16,
        ("paddle-3.3.1", "fail", False): 14,
    }
    assert run.statuses["torch.set_default_device", "paddle-3.3.1"] == "pass"
