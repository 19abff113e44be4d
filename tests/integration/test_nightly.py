"""Comparing, remembering and signing off runs, on the stand-in host."""

import json
import shutil
import subprocess

import pytest

from support.project import PASSING, ROOT, commands_in, commit

GOOD = """
    import math, pytest
    def test_sqrt(): assert math.sqrt(4) == 2
    def test_floor(): assert math.floor(1.5) == 1
    def test_floor_negative(): assert math.floor(-1.5) == -2
"""


def waiver(subject='api = "math.sqrt"', expires="2999-01-01"):
    return f'[[waiver]]\n{subject}\nenvs = ["one"]\nreason = "known"\nowner = "release team"\nexpires = {expires}\n'


@pytest.fixture
def night(project, ascend):
    def prepare(source=GOOD, **keys):
        project.suite({"test_a.py": source}, apis=["math.sqrt", "math.floor"], **keys)
        return commit(project.root / "src")

    return prepare


def test_three_nights_through_the_readmes_commands(project, night):
    run, diff, signoff, verify = commands_in("README.md", "Nightly and sign-off")
    project.write("waivers.toml", "")
    night()
    project.sh(run)

    night(GOOD.replace("== 2\n", "== 3\n"))
    broke = project.sh(run, expect=1).folder.name
    changes = project.sh(diff, expect=1).stdout
    assert "Regressions (2)" in changes
    assert "source src" in changes
    assert "math.sqrt on one: fail" in project.sh(signoff, expect=1).stdout
    assert not (project.root / "evidence").exists()

    project.write("waivers.toml", waiver())
    assert f"failing since {broke}" in project.sh(run, expect=1).stdout
    project.sh(diff)
    digest = project.sh(signoff).stdout.split()[-1]
    assert digest in project.sh(verify).stdout
    project.sh("sha256sum --check --quiet SHA256SUMS", cwd=project.root / "evidence")
    evidence = json.loads((project.root / "evidence/signoff.json").read_text())
    assert "pytest==8.3.2" in evidence["environments"]["one"][0]["packages"]
    assert len(evidence["sources"][0]["commit"]) == 40
    assert broke in project.call("history").stdout

    signed = (project.root / "results/latest").resolve()
    newest = project.sh(run, expect=1).folder
    project.call("prune", "--keep", "1")
    assert sorted(project.root.glob("results/2*")) == [signed, newest]


def test_any_edit_to_a_bundle_is_detected(project, night):
    night()
    run = project.run()
    digest = project.call("signoff").stdout.split()[-1]
    bundle = next(run.folder.glob("signoff-*"))
    reseal = "find . -type f ! -name SHA256SUMS -printf '%P\\n' | LC_ALL=C sort | xargs sha256sum > SHA256SUMS"
    edits = ["echo >> report.md", "rm junit/one.xml", "touch extra", "echo >> SHA256SUMS", "rm SHA256SUMS"]
    for number, edit in enumerate([*edits, f"echo >> report.md; {reseal}"]):
        copy = shutil.copytree(bundle, project.root / str(number) / bundle.name)
        subprocess.run(edit, shell=True, cwd=copy, check=True)
        project.call("signoff", "--verify", copy, expect=1)
    project.call("signoff", "--verify", copy.rename(copy.with_name("renamed")), "--digest", digest, expect=1)


@pytest.mark.parametrize(
    ("source", "arguments", "reason"),
    [
        (GOOD, ["--device", "cpu"], "ran on the CPU"),
        (GOOD, ["-k", "test"], "filtered (-k)"),
        (GOOD.replace("assert math.sqrt(4) == 2", "pytest.skip('later')"), [], "math.sqrt on one: skip"),
        (GOOD.replace("assert math.sqrt(4) == 2", "pass"), [], "pass without proof"),
        (GOOD.replace("def test_sqrt", "def helper"), [], "math.sqrt on one: untested"),
        (GOOD + "    def test_unlinked(): assert False\n", [], "test_a.py on one: fail"),
        (GOOD + "    import atexit, os; atexit.register(os.abort)\n", [], "incomplete"),
    ],
)
def test_what_never_gets_through(project, night, source, arguments, reason):
    night(source)
    project.run(*arguments, expect=None)
    assert reason in project.call("signoff", expect=1).stdout


def test_signoff_wants_the_commit_and_every_environment(project, night):
    head = night(envs=["one", "two"])
    run = project.run("--env", "one")
    assert "two was not in the run" in project.call("signoff", expect=1).stdout
    project.call("signoff", "--env", "one", "--commit", f"src={head}")
    assert "did not run commit" in project.call("signoff", "--env", "one", "--commit", "0" * 7, expect=1).stdout
    project.call("import", f"one={run.folder}/junit/one.xml")
    assert "was imported" in project.call("signoff", expect=1).stdout
    project.write("src/test_b.py", PASSING)
    project.run()
    assert "is not committed" in project.call("signoff", expect=1).stdout


def test_waivers_cover_only_what_they_name_and_only_for_a_time(project, night):
    night(GOOD.replace("== -2", "== -1"))
    project.run(expect=1)

    def signoff(text, expect):
        return project.call("signoff", "--waivers", project.write("w.toml", text), expect=expect).output

    assert "no longer needed: math.sqrt" in signoff(waiver('test = "*::test_floor_negative"') + waiver(), 0)
    assert "math.floor on one: fail" in signoff(waiver('test = "*::test_floor"'), 1)
    assert "expired" in signoff(waiver('api = "math.floor"') + waiver(expires='"2020-01-01"'), 1)
    assert "waiver[0].owner: missing" in signoff(waiver().replace('owner = "release team"\n', ""), 2)
    assert 'Did you mean "one"?' in signoff(waiver().replace('"one"', '"ome"'), 2)


def test_diff_tells_kinds_of_change_apart(project, night):
    night(GOOD + "    def test_gone(): pass\n    def test_mended(): assert False\n")
    project.run(expect=1)
    changed = GOOD.replace("assert math.sqrt(4) == 2", "pass").replace("assert math.floor(1.5) == 1", "pytest.skip()")
    night(changed + "    def test_new(): pass\n    def test_mended(): pass\n")
    project.run()
    changes = json.loads(project.call("diff", "previous", "latest", "--format", "json", expect=1).stdout)["changes"]
    assert {kind: [change["subject"].rpartition("::")[2] for change in found] for kind, found in changes.items()} == {
        "Passed before, skipped now": ["test_floor"],
        "Lost proof": ["math.sqrt"],
        "Fixes": ["test_mended"],
        "Added": ["test_new"],
        "Removed": ["test_gone"],
        "What changed around them": ["source src"],
    }


def test_diff_does_not_end_calmly_when_only_proof_is_lost(project, night):
    for source in (GOOD, GOOD.replace("assert math.sqrt(4) == 2", "pass")):
        night(source, timeout=60.5)
        project.run()
    assert project.call("diff", "previous", "latest").stdout.endswith("but proof was lost.\n")


def test_diff_compares_two_environments_and_failures_can_be_rerun(project):
    source = "import os\ndef test_a(): assert 'BAD' not in os.environ\ndef test_b(): pass\n"
    project.suite({"test_a.py": source}, extra='[env.two]\nvars = {BAD = "1"}\n')
    project.run(expect=1)
    assert "one -> two" in project.call("diff", "latest:one", "latest:two", expect=1).stdout
    assert "Fixes (1)" in project.call("diff", "two", "one").stdout
    assert [(line["env"], line["id"]) for line in project.run("--rerun-failed", expect=1).lines] == [
        ("two", "test_a.py::test_a")
    ]


def test_only_a_run_of_the_same_tests_ends_a_streak_of_failures(project):
    source = "import os\ndef test_sqrt_a(): assert 'BAD' not in os.environ\ndef test_sqrt_b(): pass\n"
    project.suite({"test_a.py": source}, apis=["math.sqrt"])
    nightly = ("--suite", "main")
    first = project.run(*nightly, expect=1, BAD="1").folder.name
    project.run("-k", "sqrt_b")
    assert f"failing since {first}" in project.run(*nightly, expect=1, BAD="1").stdout
    project.run(*nightly)
    assert "failing since" not in project.run(*nightly, expect=1, BAD="1").stdout


def test_a_run_and_a_bundle_in_format_1_still_open(project):
    stored = shutil.copytree(ROOT / "tests/data/format-1", project.root / "stored")
    expected = json.loads((stored / "run/report.json").read_text())
    report = json.loads(project.call("report", stored / "run", "--format", "json", expect=3).stdout)
    for cell, old in zip(report["cells"], expected["cells"], strict=True):
        assert cell | old == cell
    assert report["envs"]["one"] | expected["envs"]["one"] == report["envs"]["one"]
    project.call("signoff", "--verify", stored / "bundle")
    assert "is a bundle" in project.call("signoff", stored / "bundle", expect=2).stderr
    (stored / "bundle/SHA256SUMS").unlink()
    assert "waived: " in project.call("signoff", stored / "bundle", "--waivers", stored / "bundle/waivers.toml").stdout
