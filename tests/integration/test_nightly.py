"""The commands that read runs, through the command line. Their rules are tested as units."""

import json
import shutil
import subprocess
import sys

import pytest

from support.project import PASSING, ROOT, commit


@pytest.fixture
def format_1(project):
    return shutil.copytree(ROOT / "tests/data/format-1", project.root / "stored")


def test_a_host_without_real_device_nodes_is_refused_but_can_rehearse(project, ascend, toy_pair):
    test = "import torch\ndef test_neg(): assert torch.neg(torch.ones(1, 'npu')).tolist() == [-1]\n"
    project.suite({"test_a.py": test}, envs=(), apis=["torch.neg"], extra=f"[env.one]\n{toy_pair}")
    commit(project.root / "src")
    project.run()
    assert "one was simulated" in project.call("signoff", expect=1).stdout
    assert "REHEARSAL PASSED" in project.call("signoff", "--rehearsal").stdout


def test_a_failure_that_now_skips_is_no_good_rerun(project):
    test = "import os, pytest\ndef test_a(): assert 'SKIP' in os.environ\ndef test_b():\n test_a(); pytest.skip()\n"
    project.suite({"test_a.py": test})
    project.run(expect=1)
    assert "test_a.py::test_b" in project.run("--rerun-failed", expect=3, SKIP="1").report["problems"][0]


@pytest.mark.parametrize("closing", ["2>&1 | true", "<&- >&- 2>&-"])
def test_a_run_outlives_its_output(project, closing):
    project.suite({"test_a.py": PASSING})
    assert project.sh(f"set -o pipefail; npumatrix run {closing}").report["exit_status"] == 0
    assert project.call("report").status == 0


def test_output_that_is_lost_to_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-m", "npumatrix", "--help"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"No space left" in done.stderr) == (3, True)


def test_a_run_in_format_1_still_opens(project, format_1):
    expected = json.loads((format_1 / "run/report.json").read_text())
    report = json.loads(project.call("report", format_1 / "run", "--format", "json", expect=3).stdout)
    for cell, old in zip(report["cells"], expected["cells"], strict=True):
        assert cell | old == cell
    assert report["envs"]["one"] | expected["envs"]["one"] == report["envs"]["one"]


def test_a_bundle_in_format_1_still_verifies(project, format_1):
    project.call("signoff", "--verify", format_1 / "bundle")
    assert "is a bundle" in project.call("signoff", format_1 / "bundle", expect=2).stderr


def test_waivers_in_format_1_still_apply(project, format_1):
    (format_1 / "bundle/SHA256SUMS").unlink()
    answer = project.call("signoff", format_1 / "bundle", "--waivers", format_1 / "bundle/waivers.toml", expect=1)
    assert "waived: math.floor" in answer.stdout
    # The sample's tests use no NPU, and that is all that today's rules have against it.
    assert "no: nothing was seen to work on the NPU" in answer.stdout
    assert "for 1 reason" in answer.stdout
