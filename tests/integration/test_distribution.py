"""The ways in: nox, the wheel, a git URL, and the shell."""

import json
import shutil
import subprocess
import tomllib

import click
import pytest
from nox.project import load_toml

from npumatrix.base.identity import code_digest
from npumatrix.cli import cli
from npumatrix.config.models import Config
from support.project import PASSING, ROOT, commit


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "clone"
    folder.mkdir()
    for file in (*ROOT.glob("*.toml"), *(ROOT / name for name in ("README.md", "noxfile.py", "matrix.schema.json"))):
        shutil.copy(file, folder)
    shutil.copy(ROOT / ".gitignore", folder)
    for name in ("runner", "suites", "images"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def test_nox_installs_what_it_needs_and_runs_the_matrix(project, clone):
    project.root = clone
    project.suite({"test_a.py": PASSING}, envs=["2.1", "2.10"])
    sessions = [session["session"] for session in json.loads(project.sh("nox --list --json -s matrix").stdout)]
    assert sessions == ["matrix"]
    listing = project.sh("nox -l").stdout
    assert all(f" {name} -> " in listing for name in ("torch2.1", "torch2.10", "report", "tests", "lint"))
    assert list(project.sh("uvx --isolated nox -s matrix").report["envs"]) == ["2.1", "2.10"]
    assert list(project.sh("nox -s torch2.10").report["envs"]) == ["2.10"]
    assert "status 3" in project.sh("nox -s matrix -- -k nothing", expect=1).stderr


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_works_from_another_folder(project, clone, origin):
    commit(clone)
    project.sh("uv build --quiet", cwd=clone)
    location = next(clone.glob("dist/*.whl")) if origin == "wheel" else f"git+{clone.as_uri()}"
    command = f"uvx --quiet --isolated --from '{location}' npumatrix"
    project.sh(f"{command} init")
    assert subprocess.run(["diff", "-r", clone / "suites", project.root / "suites"]).returncode == 0
    project.suite({"test_a.py": PASSING})
    assert "already there" in project.sh(f"{command} init", expect=2).stderr
    run = project.sh(f"{command} run")
    assert "<style>" in (run.folder / "report.html").read_text()
    assert run.report["code_digest"] == code_digest(clone / "runner/npumatrix")


def test_the_noxfile_and_the_schema_are_fresh():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert load_toml(ROOT / "noxfile.py")["dependencies"][1:] == dependencies
    assert json.loads((ROOT / "matrix.schema.json").read_text()) == Config.model_json_schema(), "run `nox -s schema`"


def test_every_command_and_option_has_help_and_a_place_in_the_manual():
    manual = (ROOT / "docs/commands.md").read_text()
    groups = [cli]
    for group in groups:
        for command in (group.get_command(None, name) for name in group.list_commands(None)):
            groups += [command] * isinstance(command, click.Group)
            assert command.help
            assert command.name in manual
            for option in (option for option in command.params if isinstance(option, click.Option)):
                assert option.help
                assert any(spelling in manual for spelling in option.opts), option.opts


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs/configuration.md").read_text()
    keys = {key for table in Config.model_json_schema()["$defs"].values() for key in table["properties"]}
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(("words", "offer"), [("si", "signoff"), ("run --sh", "--shard"), ("run --env o", "one")])
def test_shell_completion(project, words, offer):
    project.suite({})
    asking = {"_NPUMATRIX_COMPLETE": "bash_complete", "COMP_WORDS": f"npumatrix {words}"}
    assert project.call(**asking, COMP_CWORD=str(len(words.split()))).stdout == f"plain,{offer}\n"
