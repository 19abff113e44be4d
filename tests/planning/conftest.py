import pytest

from support.planning import Planner


@pytest.fixture
def plan(project, own_cache, monkeypatch):
    monkeypatch.setenv("NPUMATRIX_CACHE", str(own_cache))
    monkeypatch.chdir(project.root)
    return Planner(project)
