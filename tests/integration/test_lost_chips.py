"""A failure on a chip that has died says nothing about its API. The stand-in host has two chips."""

HELPERS = """
import os, pathlib, torch, torch_npu
CHIP = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
def kill(*chips):
    for chip in chips: pathlib.Path(os.environ["STAND_IN_STATE"], f"broken-{chip}").touch()
def check(): assert torch.neg(torch.ones(2, "npu")).sum().item() == -2
"""


def run(project, toy_pair, tests, expect, **keys):
    project.suite({"test_a.py": HELPERS + tests}, envs=[], extra=f"[env.one]\n{toy_pair}", apis=["torch.neg"], **keys)
    return project.run(expect=expect)


def test_what_failed_on_a_dying_chip_is_run_again_on_a_sound_one(project, ascend, toy_pair):
    tests = """
def test_early_victim(): assert CHIP == "1"
def test_really_wrong(): assert False, f"on {CHIP}"
def test_neg(): kill(0); check()
def test_after(): check()
"""
    outcome = run(project, toy_pair, tests, expect=1)
    assert {name: (line["outcome"], line["chips"]) for name, line in outcome.tests.items()} == {
        "test_early_victim": ("passed", [1]),
        "test_really_wrong": ("failed", [1]),
        "test_neg": ("passed", [1]),
        "test_after": ("passed", [1]),
    }
    assert outcome.report["flaky"] == []
    assert "on 0" not in outcome.tests["test_really_wrong"]["message"]
    assert "does not count, as that chip died: test_early_victim" in "".join(outcome.report["warnings"])


def test_a_test_that_kills_a_second_chip_keeps_its_failure(project, ascend, toy_pair):
    outcome = run(project, toy_pair, "def test_neg(): kill(CHIP); check()", expect=1, retries=2)
    assert outcome.outcomes == {"test_neg": "failed"}
    assert "failed on two chips" in "".join(outcome.report["warnings"])


def test_with_no_sound_chip_left_it_is_an_error_of_the_run_until_that_is_resumed(project, ascend, toy_pair):
    tests = """
def test_neg():
    if not os.path.exists("NOTES/repaired"): kill(0, 1)
    check()
"""
    outcome = run(project, toy_pair, tests, expect=3)
    assert outcome.outcomes == {"test_neg": "error", "test_a.py": "error"}
    assert outcome.column()["torch.neg"] != "fail"

    (project.notes / "repaired").touch()
    for broken in ascend.state.glob("broken-*"):
        broken.unlink()
    assert project.run("--resume").outcomes == {"test_neg": "passed"}


def test_a_file_that_could_not_even_start_its_chip_starts_again(project, ascend, toy_pair):
    tests = """
if CHIP == "0":
    kill(0)
    raise RuntimeError("NPU function error: aclrtSetDevice, error code is 507033")
def test_neg(): check()
"""
    assert run(project, toy_pair, tests, expect=0).outcomes == {"test_neg": "passed"}
