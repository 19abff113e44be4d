"""People get Chinese when they ask for it, and programs get the same whatever was asked."""

import re
import shutil

import pytest

from support.project import PASSING

SOURCE = """
    import math, os, pytest
    def test_sqrt(): math.sqrt(4)
    def test_ceil(): math.ceil(1); pytest.fail("{pass}")
    def test_floor(): math.floor(1); os.abort()
    @pytest.mark.api("math.sin")
    def test_sin(): pass
"""
WAIVER = '[[waiver]]\napi = "math.ceil"\nenvs = ["one"]\nreason = "bug"\nowner = "team"\nexpires = 2999-01-01\n'
FOR_PROGRAMS = ("report.json", "report.csv", "tests.jsonl", "junit/one.xml")
CHINESE = re.compile("[\u4e00-\u9fff]")
# Our own sentences have such words, and names of APIs, tests and files do not.
ENGLISH = re.compile(r"(?<= )(?:the|is|was|no|on|and|of|in|for)(?= )")


@pytest.fixture
def chinese_run(project):
    project.write("waivers.toml", WAIVER)
    project.suite({"test_a.py": SOURCE}, apis=[f"math.{name}" for name in ("sqrt", "ceil", "floor", "sin", "cos")])
    return project.run("--lang", "zh", "--waivers", "waivers.toml", expect=1)


def english_lines(text):
    # Lines that start with a bar quote the test process.
    return [line for line in text.splitlines() if ENGLISH.search(line) and not line.lstrip().startswith("|")]


def test_every_output_for_people_is_in_chinese(project, chinese_run):
    assert "失败：1 个用例，另有 1 个已知失败。CPU 参考运行，不能作为 NPU 上的验证依据。" in chinese_run.stdout
    assert "Failed: {pass}" in project.call("explain", "math.ceil", "--lang", "zh").stdout
    assert '<html lang="zh">' in (chinese_run.folder / "report.html").read_text()
    outputs = [chinese_run.stdout, (chinese_run.folder / "report.md").read_text()]
    for command in ("report", "explain math.floor", "history", "diff latest latest", "signoff --waivers waivers.toml"):
        outputs.append(project.call(*command.split(), expect=None, NPUMATRIX_LANG="zh").stdout)
    doctor = project.call("doctor", "--lang", "zh", expect=None).stdout
    assert " 磁盘" + " " * 15 in doctor
    # Where there is no Docker engine, doctor quotes the error of Docker's library.
    outputs.append(re.sub(r".*Docker.*", "", doctor))
    for output in outputs:
        assert CHINESE.search(output), output
        assert english_lines(output) == []


def test_what_programs_read_does_not_change(project, chinese_run, tmp_path):
    assert not CHINESE.search((chinese_run.folder / "journal.jsonl").read_text())
    in_chinese = shutil.copytree(chinese_run.folder, tmp_path / "chinese")
    (chinese_run.folder / "report.json").unlink()
    assert not CHINESE.search(project.call("report", expect=1).stdout)
    for name in FOR_PROGRAMS:
        assert (in_chinese / name).read_bytes() == (chinese_run.folder / name).read_bytes()
    for command in ("report --format json", "report --format csv", "diff latest latest --format json"):
        english, chinese = (project.call(*command.split(), "--lang", lang, expect=None) for lang in ("en", "zh"))
        assert english.stdout == chinese.stdout != ""


def test_a_pull_request_is_in_chinese_until_english_is_asked_for(project):
    project.suite({"test_a.py": PASSING})
    project.run(expect=0)
    assert "## 【功能验证】" in project.call("report", "--format", "pr").stdout
    assert not CHINESE.search(project.call("report", "--format", "pr", NPUMATRIX_LANG="en").stdout)
    assert not CHINESE.search(project.call("report", "--format", "pr", "--lang", "en", NPUMATRIX_LANG="zh").stdout)


def test_an_unknown_language_stops_a_run_before_it_starts(project):
    project.suite({"test_a.py": PASSING})
    assert "Set it to en or zh" in project.run(expect=2, NPUMATRIX_LANG="中文").stderr
    assert not (project.root / "results").exists()
