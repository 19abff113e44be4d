"""What goes into an environment, where it comes from, and which variables its tests get."""

import os
from pathlib import Path

import pytest

from npumatrix.base.errors import SetupError
from npumatrix.devices import Cann
from npumatrix.envs import mirrors, variables
from npumatrix.envs.recipe import Recipe, portable

OLD_CANN = Cann((), "8.2.RC1", {})


def requirements(*packages, cann=None, torch_npu=""):
    recipe = Recipe("one", "npu", "venv", "3.11", "", "2.7.1", torch_npu, packages, (), Path("/"))
    return recipe.requirements(cann)


@pytest.mark.parametrize("asked", ["numpy", "NumPy>=1.24", "numpy==1.26.*", "numpy<3", "numpy!=1.25.0", "scipy"])
def test_canns_limit_is_added_to_what_the_user_asks(asked):
    assert {asked, "numpy<2"} <= set(requirements(asked, cann=OLD_CANN))


@pytest.mark.parametrize("asked", ["numpy==2.1.0", "numpy>=2", "numpy~=2.0", "/wheels/numpy-2.1.0-py3-none-any.whl"])
def test_canns_limit_gives_way_to_a_request_that_contradicts_it(asked):
    assert "numpy<2" not in requirements(asked, cann=OLD_CANN)


def test_cann_9_does_not_limit_numpy():
    assert "numpy<2" not in requirements(cann=Cann((), "9.0.0", {}))


def test_torch_npu_gets_a_setuptools_that_has_pkg_resources():
    assert "setuptools<82" in requirements("setuptools", torch_npu="2.7.1")


def test_a_file_url_stands_for_its_content(tmp_path):
    wheel = tmp_path / "my lib-1-py3-none-any.whl"
    names = set()
    for content in ("monday", "tuesday", "monday"):
        wheel.write_text(content)
        names.add(portable(f"lib @ {wheel.as_uri()}"))
    assert len(names) == 2


@pytest.fixture
def pip_conf(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    return tmp_path / "pip.conf"


def test_pips_extra_indexes_are_searched_as_pip_searches_them(pip_conf):
    pip_conf.write_text("[global]\nextra-index-url =\n  http://a.invalid\n  http://b.invalid\n")
    found = mirrors.uv_variables(pip_conf.parent)
    assert found["UV_EXTRA_INDEX_URL"] == "http://a.invalid http://b.invalid"
    assert found["UV_INDEX_STRATEGY"] == "unsafe-best-match"


def test_pips_flat_folders_reach_a_container(pip_conf):
    pip_conf.write_text("[install]\nfind_links = /wheels file:///more%20wheels\n")
    found, paths = mirrors.for_container(pip_conf.parent)
    assert found["UV_FIND_LINKS"] == "/wheels,file:///more%20wheels"
    assert {Path("/wheels"), Path("/more wheels")} <= set(paths)


@pytest.mark.parametrize(("value", "options"), [("true", ["--no-index"]), ("1", ["--no-index"]), ("no", [])])
def test_pips_no_index_is_passed_on(pip_conf, monkeypatch, value, options):
    monkeypatch.setattr(mirrors, "_uv_has_index", lambda project: False)
    pip_conf.write_bytes(f"\ufeff[global]\r\nno-index = {value}\r\n".encode())
    assert mirrors.index_options(pip_conf.parent) == options


def test_what_is_set_for_uv_wins_over_pips_settings(pip_conf, monkeypatch):
    pip_conf.write_text("[global]\nindex-url = http://pip.invalid\n")
    monkeypatch.setenv("UV_INDEX_URL", "http://uv.invalid")
    assert "UV_DEFAULT_INDEX" not in mirrors.uv_variables(pip_conf.parent)


def test_variables_that_bear_on_torch_or_cann_are_recorded():
    kept = {"ASCEND_LAUNCH_BLOCKING": "1", "PYTORCH_NPU_ALLOC_CONF": "a:b", "TASK_QUEUE_ENABLE": "2", "CI": "true"}
    others = {"HOME": "/root", "ASCEND_RT_VISIBLE_DEVICES": "3", "ASCEND_HOME_PATH": "/cann"}
    assert variables.to_record(kept | others, has_torch=True) == kept


@pytest.mark.parametrize(
    ("inherited", "own", "has_torch", "names"),
    [
        ({"PYTORCH_TEST_WITH_SLOW": "1", "OMP_NUM_THREADS": "1"}, {}, True, ("PYTORCH_TEST_WITH_SLOW",)),
        ({"EXPECTTEST_ACCEPT": "1"}, {}, False, ("EXPECTTEST_ACCEPT",)),
        ({"EXPECTTEST_ACCEPT": ""}, {}, True, ()),
        ({"CI": "true"}, {}, True, ("CI",)),
        ({"CI": "true"}, {"CI": ""}, True, ()),
        ({"CI": "true"}, {}, False, ()),
    ],
)
def test_inherited_variables_that_change_tests_are_named(inherited, own, has_torch, names):
    assert variables.changing_tests(inherited, own, has_torch=has_torch) == names


def test_a_recipe_can_take_its_local_files_from_copies():
    packages = ("/wheels/a.whl", "b @ file:///my%20wheels/b.whl#sha256=00 ; python_version > '3'", "numpy")
    recipe = Recipe("one", "npu", "venv", "3.11", "", "2.7.1", "/wheels/torch_npu.whl", packages, (), Path("/"))
    moved = recipe.with_copies({path: Path("/node", path.name) for path in recipe.local_files})
    assert moved.torch_npu == "/node/torch_npu.whl"
    assert moved.packages == ("/node/a.whl", "b @ file:///node/b.whl#sha256=00 ; python_version > '3'", "numpy")


@pytest.mark.parametrize(
    ("file", "settings", "main_index"),
    [
        ("uv.toml", '[[index]]\nurl = "http://extra.invalid"', "http://pip.invalid"),
        ("uv.toml", '[[index]]\nurl = "http://uv.invalid"\ndefault = true', None),
        ("uv.toml", '[pip]\nindex-url = "http://uv.invalid"', None),
        ("pyproject.toml", '[tool.uv]\nindex-url = "http://uv.invalid"', None),
        ("pyproject.toml", '[project]\nname = "mine"', "http://pip.invalid"),
    ],
)
def test_pips_mirror_is_the_main_index_unless_uv_has_one(pip_conf, file, settings, main_index):
    pip_conf.write_text("[global]\nindex-url = http://pip.invalid\n")
    pip_conf.with_name(file).write_text(settings)
    assert mirrors.uv_variables(pip_conf.parent).get("UV_DEFAULT_INDEX") == main_index


def test_the_lists_of_pip_and_uv_add_up(pip_conf, monkeypatch):
    pip_conf.write_text("[global]\nextra-index-url = http://pip.invalid\nfind-links = /pip\n")
    pip_conf.with_name("uv.toml").write_text('index-strategy = "first-index"')
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", "http://uv.invalid")
    monkeypatch.setenv("UV_FIND_LINKS", "/uv")
    found = mirrors.uv_variables(pip_conf.parent)
    assert (found["UV_EXTRA_INDEX_URL"], found["UV_FIND_LINKS"]) == ("http://uv.invalid http://pip.invalid", "/uv,/pip")
    assert "UV_INDEX_STRATEGY" not in found


def test_the_cpu_build_is_looked_for_in_an_index_of_uvs_file(pip_conf):
    pip_conf.with_name("uv.toml").write_text('[[index]]\nurl = "http://cpu.invalid"')
    assert mirrors.has_extra_sources(pip_conf.parent)


@pytest.mark.parametrize("content", [b"index-url = http://a.invalid", "[global]\n# 镜像".encode("gbk")])
def test_a_broken_pip_conf_is_named_rather_than_passed_over(pip_conf, content):
    pip_conf.write_bytes(content)
    with pytest.raises(SetupError, match=r"pip\.conf cannot be read"):
        mirrors.uv_variables(pip_conf.parent)
