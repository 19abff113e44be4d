"""Installing a source's requirements with the real uv, from a folder of small wheels."""

import hashlib
import os
import socket
import sys
from dataclasses import replace

import pytest

from npumatrix.base import tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError
from npumatrix.envs import needs, venv
from npumatrix.envs.pip import Pip, uv_binary
from npumatrix.envs.recipe import Need, Recipe
from support.ascend import TORCH_VERSION, StandInHost
from support.project import wheel

WHEELS = {
    "torch==2.12.0": ["triton"],
    "torch==2.13.0": [],
    "torch_npu==2.12.0": ["torch==2.12.0+cpu"],
    "torchvision==0.27": ["torch==2.12.0"],
    "torchvision==0.28": ["torch==2.13.0"],
    "triton==3": [],
    "triton_ascend==3": [],
    "plugin==1": ["torch_npu"],
    **{f"{name}=={version}": [] for name in ("onnx", "dill", "numpy", "pyyaml", "setuptools") for version in (1, 2)},
    "pytest==8.0": [],
    "pytest==8.3": [],
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    for pin, requires in WHEELS.items():
        wheel(tmp_path / "wheels", *pin.split("=="), {}, requires)
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path / "wheels"}
    settings |= {"UV_NO_CONFIG": "1", "NPUMATRIX_TORCH_INDEX": "none", "NPUMATRIX_CACHE": tmp_path / "cache"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("npumatrix.envs.install.ORDINARY_BUILD_SIZE", 0)
    plain = Recipe("one", "cpu", "venv", sys.executable, "", "2.12.0", "2.12.0", (), (), tmp_path)

    def build(*lines, **changes):
        recipe = replace(plain, needs=tuple(Need(line, "src:requirements.txt") for line in lines), **changes)
        with Cache() as cache:
            return venv.obtain(recipe, cache, tools.Once())

    return build


def test_what_can_be_had_is_installed_and_the_rest_is_named(build):
    refused = ["absent==1", "torchvision==0.28", "pytest==8.0", "-e .", "far @ http://outside.invalid/far.whl"]
    facts = build("torch==2.13.0", "torch_npu==9", "triton", "onnx==1", *refused, "plugin", "dill==1").facts
    pair = {"torch==2.12.0", "torch-npu==2.12.0"}
    assert {*pair, "onnx==1", "dill==1", "plugin==1", "torchvision==0.27", "pytest==8.3"} <= set(facts.packages)
    assert {need.requirement for need in facts.unmet} == set(refused)
    assert {need.requirement for need in facts.unmet if need.has_other_version} == {"torchvision==0.28", "pytest==8.0"}
    assert not facts.version_of("triton")


def test_torchvision_comes_from_where_torchs_cpu_build_came_from(build, tmp_path, monkeypatch):
    wheel(tmp_path / "cpu", "torch", "2.12.0+cpu", {})
    wheel(tmp_path / "cpu", "torchvision", "0.27+cpu", {}, ["torch==2.12.0"])
    monkeypatch.setenv("NPUMATRIX_TORCH_INDEX", str(tmp_path / "cpu"))
    facts = build("torchvision==0.27", "onnx").facts
    assert {"torch==2.12.0+cpu", "torchvision==0.27+cpu", "onnx==2"} <= set(facts.packages)


def test_an_outage_is_an_error_and_not_a_missing_package(tmp_path):
    def uv(arguments):
        return tools.run([uv_binary(), *arguments], variables={"UV_HTTP_RETRIES": "0", "UV_NO_CONFIG": "1"})

    uv(["venv", "--python", sys.executable, str(tmp_path / "venv")]).checked("uv venv")
    pip = Pip(uv, tmp_path / "venv", tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = ["--default-index", f"http://127.0.0.1:{closed.getsockname()[1]}"]
        with pytest.raises(SetupError, match="installing the packages that the tests need"):
            needs.install([Need("onnx", "src:requirements.txt")], pip, index, ())


def test_a_version_in_packages_wins_but_a_bare_name_does_not(build):
    facts = build("onnx==1", "dill==1", packages=("onnx==2", "dill")).facts
    assert (facts.version_of("onnx"), facts.version_of("dill"), facts.unmet) == ("2", "1", ())


def test_the_environment_follows_the_file(build):
    assert [build(pin).facts.version_of("onnx") for pin in ("onnx==1", "onnx==2")] == ["1", "2"]


@pytest.mark.parametrize("asked", ["triton", "triton-ascend"])
def test_only_the_triton_that_is_asked_for_is_installed(build, asked):
    assert [package for package in build(packages=(asked,)).facts.packages if "triton" in package] == [f"{asked}==3"]


def test_a_pair_that_needs_the_cpu_build_is_refused_before_the_ordinary_one_is_fetched(build, tmp_path, monkeypatch):
    host = StandInHost(tmp_path / "host")
    with pytest.raises(SetupError, match=r"torch_npu 2\.12\.0\.post3 aborts beside the ordinary build"):
        build(device="npu", torch_npu="2.12.0.post3", set_env=(str(host.cann / "set_env.sh"),))


def test_a_run_tests_the_named_wheel_with_its_sources_packages(project, toy_pair, tmp_path):
    candidate = wheel(tmp_path / "dist", "torch_npu", f"{TORCH_VERSION}.post1", {"torch_npu/__init__.py": ""})
    helper = wheel(tmp_path / "dist", "helper", "1", {"helper.py": ""})
    files = {
        "test/test_a.py": "def test_a(): import helper",
        "test/requirements.txt": f"-f http://outside.invalid\n{helper}\n/gone/gone-1-py3-none-any.whl\n",
    }
    project.suite(files, envs=[], extra=f"[env.one]\n{toy_pair}")
    run = project.run("--wheel", candidate)
    assert run.outcomes == {"test_a": "passed"}
    unmet = "asks for /gone/gone-1-py3-none-any.whl, which was not installed"
    assert unmet in (run.folder / "report.json").read_text()
    assert unmet not in run.stdout  # no test missed it
    assert hashlib.sha256(candidate.read_bytes()).hexdigest() in (run.folder / "report.json").read_text()


def test_a_suites_shell_has_the_packages_that_its_source_asks_for(project, tmp_path):
    wheel(tmp_path / "wheels", "asked_for", "1", {"asked_for.py": ""})
    project.suite({"test/test_a.py": "", "test/requirements.txt": "asked_for\n"}, tests=["test"])
    shell = ("shell", "one", "--suite", "main", "--", "python", "-c", "import asked_for; print('found')")
    assert "found" in project.call(*shell, UV_FIND_LINKS=str(tmp_path / "wheels")).stdout
