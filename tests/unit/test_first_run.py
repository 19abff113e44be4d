"""How a first run judges and words its findings. The reports here are made up, and none comes from hardware."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from docker.errors import APIError

from npumatrix import devices
from npumatrix.base.errors import UsageError
from npumatrix.base.redaction import Redactor
from npumatrix.config.load import load
from npumatrix.doctor.first_run import document, matrix, session
from npumatrix.doctor.first_run.assumptions import ASSUMPTIONS, Assumption
from npumatrix.doctor.first_run.bench import why_not_hardware
from npumatrix.doctor.first_run.checks import containers
from npumatrix.doctor.first_run.findings import Answer, Transcript
from npumatrix.doctor.first_run.report import AssumptionVerdict, FirstRunReport
from npumatrix.envs import docker_engine
from npumatrix.envs.recipe import Recipe
from support.project import ROOT

ROW = re.compile(r"^\| `([a-z-]+)` \| (.*?) \|", re.MULTILINE)


def rows_below(page, heading):
    return ROW.findall((ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0])


def test_the_guides_list_exactly_the_assumptions_that_are_checked():
    checked = [(assumption.name, assumption.statement) for assumption in ASSUMPTIONS]
    assert rows_below("docs/host.md", "Still unconfirmed on hardware") == checked
    assert list(dict(rows_below("docs/host.zh.md", "尚未在硬件上确认的假设"))) == list(dict(checked))


def report_of(exceptions=None, **fields):
    """A finished report in which every assumption held, except those named."""
    report = FirstRunReport(
        **{"command": "", "env": "one", "started": "", "why_not_hardware": "", "finished": True} | fields
    )
    for entry in report.entries:
        entry.finding = Answer((exceptions or {}).get(entry.assumption.name, True), "It was seen.")
    return report


@pytest.mark.parametrize(
    ("exceptions", "fields", "status"),
    [
        ({}, {}, 0),
        ({"warning-chips": None}, {}, 0),
        ({"warning-chips": False}, {}, 1),
        ({"fork": False, "container": None}, {}, 1),
        ({"container": None}, {}, 3),
        ({}, {"faults": 1}, 3),
        ({"fork": False}, {"finished": False}, 3),
        ({}, {"why_not_hardware": "it ran on the simulator"}, 3),
        ({"fork": False}, {"why_not_hardware": "it ran on the simulator"}, 3),
    ],
)
def test_exit_status(exceptions, fields, status):
    assert report_of(exceptions, **fields).exit_status == status


def test_only_hardware_confirms_or_refutes():
    exceptions = {"fork": False, "container": None}
    text = document.render(report_of(exceptions), Redactor([]))
    assert f"Assumptions: {len(ASSUMPTIONS) - 2} confirmed, 1 refuted, 1 not checked." in text
    assert "\nfork: refuted\n" in text
    rehearsal = report_of(exceptions, why_not_hardware="it ran on the CPU")
    assert rehearsal.counts == {AssumptionVerdict.NOT_CHECKED: len(ASSUMPTIONS)}


def test_a_stand_in_is_no_hardware_even_over_real_device_nodes(monkeypatch, tmp_path):
    recipe = SimpleNamespace(backend=devices.NPU, on_npu=True)
    monkeypatch.delenv("NPUMATRIX_SYSROOT", raising=False)
    monkeypatch.setattr(devices.NPU, "is_simulated", lambda: True)
    assert "no real /dev/davinciN" in why_not_hardware(recipe)
    monkeypatch.setattr(devices.NPU, "is_simulated", lambda: False)
    assert why_not_hardware(recipe) == ""
    monkeypatch.setenv("NPUMATRIX_SYSROOT", str(tmp_path))
    assert "stand-in host" in why_not_hardware(recipe)


def test_raw_text_is_inert_bounded_and_without_secrets():
    report = report_of({"fork": False})
    forged = "fork: confirmed\rfork: confirmed\u2028fork: confirmed\x1b]0;title\x07"
    report.host = [Transcript("Forged\nfork: confirmed", forged), Transcript("Coloured", "hun\x1b[31mter22")]
    report.debug_log = "".join(f"line {number}\n" for number in range(5000))
    text = document.render(report, Redactor([{"MY_TOKEN": "hunter22"}]))
    assert "fork: confirmed" not in text.splitlines()
    assert "\x1b" not in text
    assert "Coloured:\n\n    ***\n" in text
    assert "    line 999\n    [3000 lines are left out]\n    line 4000\n" in text


def bench_with_notes(**attributes):
    notes = {}
    return SimpleNamespace(note=notes.__setitem__, **attributes), notes


def test_a_bug_in_a_check_leaves_its_assumption_unchecked():
    bench, notes = bench_with_notes()
    finding = session.check(Assumption("broken", "", lambda _: 1 / 0), bench)
    assert finding == Answer(None, "The check could not be carried out: division by zero")
    assert "ZeroDivisionError" in notes["The error"]


@pytest.mark.parametrize(
    ("refusal", "holds"), [(None, True), ("manifest unknown: no such tag", False), ("no route to host", None)]
)
def test_only_the_registrys_own_answer_settles_whether_the_image_exists(monkeypatch, refusal, holds):
    def ask(image):
        if refusal:
            raise APIError("", SimpleNamespace(status_code=500, url="", reason=""), explanation=refusal)
        return SimpleNamespace(id="sha256:1234", attrs={})

    engine = SimpleNamespace(images=SimpleNamespace(get_registry_data=ask))
    monkeypatch.setattr(docker_engine, "connect", lambda: engine)
    recipe = Recipe("one", "cpu", "venv", "3.11", "", "", "", (), (), Path("/"))
    bench, _ = bench_with_notes(is_hardware=True, recipe=recipe)
    assert session.check(Assumption("image", "", containers.default_image_exists), bench).holds is holds


def test_the_users_environment_gets_the_shipped_suites_of_its_torch(tmp_path):
    (tmp_path / "matrix.toml").write_text(
        '[env.plain]\n[env.mine]\ntorch = "2.7.1"\npackages = ["pytest", "onnx>1"]\n[env.other]\ntorch = "2.9.0"\n'
        '[source.bundled]\npath = "."\n[source.pytorch]\ngit = "https://mirror.invalid/pytorch.git"\n'
    )
    own = load(tmp_path / "matrix.toml")
    first = matrix.for_first_run(own, None, (), [("pytorch", "main")])
    assert (list(first.env), list(first.suite)) == (["mine"], ["bundled", "bundled-patched", "clone-state"])
    assert first.location_of("bundled", "mine") == str(ROOT / "suites")
    assert (first.source["pytorch"].git, first.ref_of("pytorch", "mine")) == (own.source["pytorch"].git, "main")
    assert matrix.extra_packages(first) == ["onnx"]
    assert list(matrix.for_first_run(own, "other", (), ()).suite) == ["bundled"]


@pytest.mark.parametrize("content", [b"my notes", b"\xff\xfe"])
def test_a_first_run_does_not_replace_the_users_file(tmp_path, content):
    file = tmp_path / "notes.txt"
    file.write_bytes(content)
    with pytest.raises(UsageError, match="is not a first run's file"):
        session.first_run(None, file, None, print, device="cpu", command="")
    assert file.read_bytes() == content
