"""An environment that builds its torch_npu from a source. The source here is a small package of our own."""

import hashlib
import json
import os

import pytest

from support.ascend import TORCH_VERSION
from support.project import commit, git, processes_with, toml, wait_for
from support.toy_wheel import PACK, TEST_OF_WHEEL


@pytest.fixture
def code(project, toy_pair):
    project.write("code/pack.py", PACK)
    project.write("code/torch_npu/__init__.py", "ANSWER = 42\n")
    commit(project.root / "code")
    return project.root / "code"


def configure(project, kind="git", envs=(), **keys):
    build = toml({"source": "code", "build": "git rev-parse HEAD && python pack.py"} | keys)
    extra = f'[source.code]\n{kind} = "code"\n[env.built]\ntorch = "{TORCH_VERSION}"\ntorch_npu = {build}\n'
    project.suite({"test_a.py": TEST_OF_WHEEL}, envs=envs, extra=extra)


def prepared(run):
    lines = map(json.loads, (run.folder / "journal.jsonl").read_text().splitlines())
    return next(line for line in lines if line["event"] == "prepared")


def test_the_wheel_is_built_once_for_each_commit_and_triage_builds_those_between(project, code):
    configure(project)
    first = project.run()
    assert prepared(first)["torch_npu_commit"] == git(code, "rev-parse", "HEAD")
    assert "building" not in project.run().stderr

    project.write("code/torch_npu/__init__.py", "ANSWER = 41\n")
    regression = commit(code)
    project.write("code/README", "")
    newest = commit(code)
    second = project.run("--triage", expect=1)
    assert (second.outcomes, prepared(second)["torch_npu_commit"]) == ({"test_answer": "failed"}, newest)
    assert [cause["commit"] for cause in second.report["causes"]] == [regression]


def test_the_command_runs_in_a_checkout_with_torch_and_cann_and_is_logged(project, code, ascend):
    configure(project)
    run = project.run()
    assert f"built | {git(code, 'rev-parse', 'HEAD')}" in run.stderr
    assert f"built | packing under CANN {ascend.cann}" in (run.folder / "debug.log").read_text()


def test_the_digest_is_that_of_the_wheels_file(project, code):
    configure(project, build=f"python pack.py && cp dist/*.whl {project.notes}")
    run = project.run()
    (wheel,) = project.notes.iterdir()
    assert prepared(run)["torch_npu_sha256"] == hashlib.sha256(wheel.read_bytes()).hexdigest()


def test_a_wheel_with_uncommitted_code_claims_no_commit(project, code):
    project.write("code/torch_npu/new.py", "")
    configure(project, kind="path")
    assert "torch_npu_commit" not in prepared(project.run())


def test_a_failed_build_is_the_error_of_its_column_only(project, code):
    configure(project, envs=["plain"], build="echo no compiler >&2; exit 4")
    project.write("src/test_a.py", "def test_a(): assert True\n")
    lines = {line["env"]: line for line in project.run(expect=3).lines}
    assert (lines["plain"]["outcome"], lines["built"]["outcome"]) == ("passed", "error")
    assert "failed with status 4" in lines["built"]["message"]
    assert "no compiler" in lines["built"]["message"]


def test_a_wheel_that_came_with_the_source_is_not_taken_for_a_built_one(project, code):
    project.write(f"code/dist/torch_npu-{TORCH_VERSION}-py3-none-any.whl", "last year's")
    commit(code)
    configure(project, build="true")
    assert "left no wheel at dist/*.whl" in project.run(expect=3).stdout


def test_wheels_behind_a_link_in_the_source_are_left_alone(project, code):
    own = project.write("wheels/torch_npu-1-py3-none-any.whl", "the user's")
    (code / "dist").symlink_to(own.parent)
    commit(code)
    configure(project)
    assert project.run().outcomes == {"test_answer": "passed"}
    assert list(own.parent.iterdir()) == [own]


def test_a_build_that_takes_too_long_is_ended_with_all_that_it_started(project, code):
    seconds = f"1000.{os.getpid()}"
    configure(project, build=f"sleep {seconds} & sleep {seconds}", timeout=1)
    assert "was ended after 1 s" in project.run(expect=3).stdout
    wait_for(lambda: not processes_with(seconds))


@pytest.mark.docker
def test_the_wheel_can_be_built_in_a_container(project, code, containers):
    configure(project, build="test -d /opt/npumatrix && python pack.py")
    run = project.run()
    assert prepared(run)["torch_npu_commit"] == git(code, "rev-parse", "HEAD")
    project.sh(f"docker rmi {prepared(run)['image']}")
