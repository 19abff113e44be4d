"""What a run prints: how much, how wide, and what it must not leave out."""

import shlex
import subprocess
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from npumatrix.base.layout import Screen, width_of
from npumatrix.config.load import load
from npumatrix.messages import planning, testing
from npumatrix.messages.translation import speaking
from npumatrix.report import markdown, terminal
from npumatrix.report.terminal import commands
from npumatrix.store import findings
from npumatrix.store.events import Claim, HostFacts, Notice, Prepared, Process, Selection, SourceRecord
from npumatrix.store.findings import Culprit, Finding, Onset
from npumatrix.verdict import status
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.table import Table
from support.project import ROOT
from support.tables import FILE, call, result, run_of

MATRIX = load(ROOT / "matrix.toml")
PAIRS, BUNDLED = tuple(MATRIX.env), MATRIX.suite["bundled"]
HOST = HostFacts("host", "Linux", "x86_64")
every_screen = pytest.mark.parametrize(("columns", "language"), [(None, "en"), (80, "en"), (80, "zh"), (132, "zh")])


def lines_of(run, columns=None, language="en"):
    with speaking(language):
        lines = click.unstyle(terminal.render(Table(run), screen=Screen(columns))).splitlines()
    assert [line for line in lines if columns and width_of(line) > columns] == []
    return lines


def about(api, outcome="passed", seen=None, **facts):
    return result(f"test_{api}_{outcome}", outcome, {api: seen or call("device")}, marks=(api,), **facts)


def wheel_and_branch(envs, source="torch_npu"):
    return {
        "sources": [SourceRecord(env, source, "url", "digest", True, "b" * 40) for env in envs],
        "more": [Prepared(env, HOST, "print", "3.11", [], torch_npu_commit="a" * 40) for env in envs],
    }


def bundled_run(envs=PAIRS, device="sim", source="torch_npu"):
    tests = []
    for env in envs:
        for api in BUNDLED.apis:
            seen = call(raised="device") if api in BUNDLED.unsupported else call("device")
            tests.append(about(api, seen=seen, env=env, downcast=api.endswith("double"), process=Process(chips=(0,))))
            tests.append(result(f"test_{api}", "skipped", env=env, marks=(api,), message="needs two chips"))
    suite = {"apis": tuple(BUNDLED.apis), "unsupported": tuple(BUNDLED.unsupported)}
    return run_of(tests, device=device, envs=envs, **suite, **wheel_and_branch(envs, source))


@every_screen
def test_the_default_run_shows_every_cell_in_45_lines(columns, language):
    lines = lines_of(bundled_run(), columns, language)
    assert len(lines) <= 45
    assert all(any(api.rpartition(".")[2][-12:] + " " in line for line in lines) for api in BUNDLED.apis)


def test_a_cell_is_one_word_and_everything_else_is_said_once():
    lines = lines_of(bundled_run())
    assert lines[2].split() == ["torch.jit.ScriptModule.train", *["pass"] * 5]
    assert [line for line in lines if "skipped:" in line] == ["130 skipped: needs two chips"]
    assert [sum(words in line for line in lines) for words in ("The wheel", "no evidence")] == [1, 1]
    assert "wheel" not in "".join(lines_of(bundled_run(source="bundled")) + lines_of(bundled_run(device="cpu")))


@pytest.mark.parametrize(("device", "heading", "colour"), [("npu", "NPU", 32), ("sim", "simulated", 33)])
def test_only_a_real_chip_earns_a_green_verdict(device, heading, colour):
    shown = terminal.render(Table(bundled_run(device=device)))
    assert shown.count(f"({heading})") == len(PAIRS)
    assert f"\x1b[{colour}m\x1b[1mNo test failed" in shown


@every_screen
@pytest.mark.parametrize("envs", [PAIRS[:1], PAIRS])
def test_a_run_of_one_file_fits_in_12_lines(envs, columns, language):
    run = bundled_run(envs)
    run.header.selection = Selection(targets=(FILE,))
    assert len(lines_of(run, columns, language)) <= 12


def whole_branch(envs, folder):
    apis = [f"torch.module{number % 30}.operator_with_a_long_name_{number}" for number in range(600)]
    tests = []
    for env in envs:
        tests += [about(api, env=env) for api in apis[:200]]
        tests += [about(api, "failed", env=env, message=f"Kind{api[-3:]}Error: {'so ' * 90}") for api in apis[200:260]]
        tests += [about(api, "skipped", env=env, message=f"no {api}") for api in apis[260:300]]
        tests += [about(api, seen=call("device", fallbacks=(api,)), env=env) for api in apis[300:320]]
        tests += [about(api, seen=call("cpu"), env=env) for api in apis[320:340]]
    warnings = [Notice(f"warning {number} {'so ' * 90}", env) for env in envs for number in range(20)]
    run = run_of(tests, envs=envs, surface=dict.fromkeys(envs, dict.fromkeys(apis, Claim(True))), more=warnings)
    run.folder = folder
    return run


@every_screen
@pytest.mark.parametrize("envs", [PAIRS[:1], PAIRS])
def test_a_whole_branch_fits_in_60_lines(envs, columns, language, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = lines_of(whole_branch(envs, Path("run")), columns, language)
    assert 50 < len(lines) <= 60
    assert lines[1].split()[-5:] == ["200", "40", "60", "40", "260"]


@pytest.mark.parametrize("render", [terminal.render, markdown.render])
def test_a_task_has_its_origin_size_apis_versions_commit_and_command(render, tmp_path):
    tests = [about("torch.sin", "failed", env=env, message="RuntimeError: wrong") for env in ("one", "two")]
    run = run_of(tests, envs=("one", "two"))
    run.folder = tmp_path
    (cause,) = causes_of(Table(run))
    found = Finding(cause.id, "device", Culprit("aten::sin"), Onset("torch_npu", "c" * 40, "Speed up sin"))
    findings.write(tmp_path, [found])
    shown = render(Table(run))
    facts = [
        "device: An operator",
        cause.id,
        "2 failed on one, two",
        "torch.sin",
        "aten::sin",
        "ccccccccc Speed up sin",
    ]
    assert [fact for fact in [*facts, "--env one --device npu --suite main"] if fact not in shown] == []


def test_a_patch_of_another_file_is_no_warning_and_a_shared_one_is_said_once():
    others = Notice.of(planning.UNCHOSEN_PATCH_FAILED(patch="test_b.py.patch", error="no"), "one")
    shared = [Notice.of(testing.FORKING_FAILED(failure="why"), env) for env in ("one", "two")]
    tests = [about("torch.sin", env=env) for env in ("one", "two")]
    lines = lines_of(run_of(tests, envs=("one", "two"), more=[others, *shared]))
    assert [line for line in lines if "warning" in line] == [f"warning: one, two: {shared[0].text}"]


def test_the_next_command_fits_the_run():
    assert "Next: npumatrix explain torch.sin results/id" in lines_of(run_of([about("torch.sin", seen=call("cpu"))]))
    assert "Next: npumatrix triage results/id" in lines_of(run_of([about("torch.sin", "failed")]))
    stopped = run_of([about("torch.sin")])
    stopped.finished = None
    assert "Next: npumatrix run --resume results/id" in lines_of(stopped)


@given(st.lists(st.text("ab '\"$写[", min_size=1, max_size=70), max_size=3))
def test_a_command_that_is_broken_over_lines_keeps_its_arguments(words):
    lines = list(commands.lines("", shlex.join(["printf", r"%s\n", "start", *words]), Screen(40)))
    assert max(map(width_of, lines)) <= 40
    printed = subprocess.run(["sh", "-c", "\n".join(lines)], capture_output=True, text=True).stdout
    assert printed.splitlines() == ["start", *words]


def test_one_environment_of_a_run_is_judged_alone():
    passed = about("torch.sin")
    trouble = Notice("no chip", "two", problem=True)
    run = run_of([passed, replace(passed, env="two", outcome="failed")], envs=("one", "two"), more=[trouble])
    assert [status.exit_status(each) for each in (run, run.only(["one"]), run.only(["two"]))] == [3, 0, 3]
    assert "two" not in "".join(lines_of(run.only(["one"])))
