"""A file gets ready without its chip, and holds it from its first use. The stand-in host has two chips."""

import signal
from pathlib import Path

import pytest

from npumatrix.base.locks import Lock
from support.project import wait_for

OPENING = """
import fcntl, os, pathlib, subprocess, time, torch, torch_npu
CHIP = os.environ["ASCEND_RT_VISIBLE_DEVICES"]
def note(name): pathlib.Path("NOTES", name).touch()
def wait_for(name):
    while not os.path.exists(f"NOTES/{name}"): time.sleep(0.01)
def is_leased():
    with open(f"LEASES/chip-{CHIP}") as file:
        try: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError: return True
    return False
"""


@pytest.fixture
def suite(project, ascend, toy_pair):
    def write(opening=OPENING, **files):
        opening = opening.replace("LEASES", project.variables["NPUMATRIX_LEASES"])
        texts = {f"{name}.py": opening + text for name, text in files.items()}
        project.suite(texts, envs=[], extra=f"[env.one]\n{toy_pair}", timeout=60)

    return write


@pytest.mark.parametrize(
    ("statement", "leases"),
    [
        ("torch.ones(1)", False),
        ("torch.ones(1, 'npu')", True),
        ("torch_npu._C._npu_setDevice(0)", True),
        ("subprocess.run(['true'])", True),
        ("subprocess.run(['true', 'setup.py', 'build_ext'])", False),
        ("import torch_npu.computes", True),
        ("torch_npu.npu.current_device()", True),
    ],
)
def test_an_import_has_the_chip_only_if_it_may_use_it(project, suite, statement, leases):
    suite(test_a=f"{statement}\nassert is_leased() == {leases}\ndef test_a(): assert is_leased()")
    assert project.run().outcomes == {"test_a": "passed"}


def test_torch_s_question_before_it_generates_tests_is_put_off_until_they_run(project, suite):
    text = """
def _init_and_get_primary_device(): return torch_npu.npu.current_device()
assert (_init_and_get_primary_device(), is_leased()) == (0, False)
def test_a(): assert torch.npu.is_initialized() and not hasattr(torch_npu.npu.current_device, "__wrapped__")
"""
    suite(test_a=text)
    assert project.run().outcomes == {"test_a": "passed"}


def test_the_chip_time_of_an_interrupted_test_counts(project, suite):
    suite(test_a="def test_a(): time.sleep(1), note('late'), wait_for('never')")
    process = project.start("run")
    wait_for((project.notes / "late").exists)
    process.send_signal(signal.SIGINT)
    spent = project.finish(process, expect=3).report["chip_time"]
    assert 0 < spent["in_tests"] <= spent["held"]


def test_a_server_never_starts_the_device(project, suite):
    suite("import torch, torch_npu.computes\n", test_a="def test_a(): assert torch.npu.is_initialized()")
    run = project.run()
    assert run.outcomes == {"test_a": "passed"}
    assert "torch_npu.computes starts the device" in (run.folder / "debug.log").read_text()


def test_the_next_file_is_imported_while_a_chip_is_busy_and_its_tests_wait(project, ascend, suite):
    ascend.set_chips([0])
    test = """
note(f"imported {__name__}")
def test_it():
    wait_for("imported test_a"), wait_for("imported test_b")
    os.mkdir("NOTES/running"), time.sleep(0.5), os.rmdir("NOTES/running")
"""
    suite(test_a=test, test_b=test)
    run = project.run()
    assert [line["outcome"] for line in run.lines] == ["passed", "passed"]
    spent = run.report["chip_time"]
    assert 1 <= spent["in_tests"] <= spent["held"]


def test_a_file_moves_to_another_chip_if_its_own_is_taken_meanwhile(project, ascend, suite):
    suite(test_a="note(f'on {CHIP}'), wait_for('go')\ndef test_a(): assert is_leased()")
    process = project.start("run")
    wait_for((project.notes / "on 0").exists)
    with Lock(Path(project.variables["NPUMATRIX_LEASES"], "chip-0")) as another_run:
        assert another_run.take()
        (project.notes / "go").touch()
        (line,) = project.finish(process, expect=0).lines
    assert (line["outcome"], line["chips"], "attempts" in line) == ("passed", [1], False)


def test_settings_in_a_files_opening_are_made_in_their_order_before_the_fork(project, suite):
    suite(
        "import os\n",
        test_variable="os.environ['MODE'] = 'x'\nimport torch_npu\ndef test_variable(): assert torch_npu.mode == 'x'",
        test_attribute="""
import torch_npu
torch_npu.flag = True
from torch_npu import copies
def test_attribute(): assert copies.flag and copies.imported_by != os.getpid()
""",
        test_overruled="""
import torch_npu
torch_npu.flag = True
import torch_npu.resets
def test_overruled(): assert torch_npu.flag == "reset"
""",
        test_neither="import torch_npu\ndef test_neither(): assert not (torch_npu.flag or torch_npu.mode)",
    )
    assert [(line["outcome"], line["start"]) for line in project.run().lines] == [("passed", "forked")] * 4
