import importlib.metadata
import os
import subprocess
import sys

import pytest
from hypothesis import settings

from support import forked
from support.ascend import TORCH_VERSION, StandInHost, stand_in_torch
from support.project import BASE_IMAGE, Project, variables_for_tests

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# `coverage run` sets this, and each Python process that inherits it measures itself.
MEASURING = "COVERAGE_PROCESS_CONFIG"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "project" in item.fixturenames:
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """Started before any test has changed the variables that it inherits."""
    forked.start_server()


@pytest.fixture(autouse=True)
def without_coverage_if_marked(request, monkeypatch):
    if not request.node.get_closest_marker("unmeasured"):
        yield
        return
    monkeypatch.delenv(MEASURING, raising=False)
    tracer = sys.gettrace()
    sys.settrace(None)
    yield
    sys.settrace(tracer)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all xdist workers, so that each environment is built once."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture
def project(tmp_path, shared_folder):
    variables = variables_for_tests() | {
        "NPUMATRIX_CACHE": os.environ.get("NPUMATRIX_TEST_CACHE") or str(shared_folder / "cache"),
        "NPUMATRIX_LEASES": str(tmp_path / "leases"),
        "NPUMATRIX_SYSROOT": str(tmp_path / "no-ascend"),
    }
    project = Project(tmp_path / "my project", variables)
    # An environment that has coverage measures `inside/`.
    if MEASURING in variables:
        project.defaults["packages"].append(f"coverage=={importlib.metadata.version('coverage')}")
    return project


@pytest.fixture
def own_cache(project, tmp_path):
    project.variables["NPUMATRIX_CACHE"] = str(tmp_path / "own cache")
    return tmp_path / "own cache"


@pytest.fixture
def ascend(project, tmp_path):
    host = StandInHost(tmp_path / "host")
    project.variables |= host.variables
    project.defaults["device"] = "auto"
    return host


@pytest.fixture
def toy_pair(project, tmp_path):
    """The keys of an environment with the stand-in torch."""
    project.variables["UV_FIND_LINKS"] = str(stand_in_torch(tmp_path / "wheels"))
    return f'torch = "{TORCH_VERSION}"\ntorch_npu = "{TORCH_VERSION}"\n'


@pytest.fixture(scope="session")
def unavailable():
    """Skips, except in the project's CI, where nothing may be missing."""
    return pytest.fail if os.environ.get("NPUMATRIX_TEST_EVERYTHING") else pytest.skip


@pytest.fixture(scope="session")
def base_image(unavailable):
    if subprocess.run(f"docker image inspect {BASE_IMAGE}", shell=True, capture_output=True).returncode:
        unavailable(f"no Docker engine with {BASE_IMAGE}: run images/make-cpu-base.sh")
    return BASE_IMAGE


@pytest.fixture
def containers(project, base_image):
    project.defaults |= {"isolation": "container", "image": base_image, "python": "3.11"}


@pytest.fixture(params=["venv", pytest.param("container", marks=pytest.mark.docker)])
def isolation(request):
    if request.param == "container":
        request.getfixturevalue("containers")
    return request.param
