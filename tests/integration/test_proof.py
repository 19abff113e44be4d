"""Observation and linking, on a small library of the tests' own."""

import pytest

from support.project import wheel

LIBRARY = """
import functools

def _make_stub(name):
    def fail(self): raise RuntimeError(name)
    return fail

def _decorated(function):
    @functools.wraps(function)
    def wrapper(*args): return function(*args)
    return wrapper

class Base:
    def train(self): return self
    def to(self): return self
    def to_empty(self): return self
    def xpu(self): return self
    def double(self): return self
    @property
    def shape(self): return ()
    @classmethod
    def build(cls): return cls()

class Script(Base): pass

class Recursive(Script):
    to_empty, xpu = _make_stub("to_empty"), _make_stub("xpu")

class Tracer:
    def __init__(self): pass
    def call_module(self): pass

class Transformer:
    def call_module(self): pass

@_decorated
def first(): pass
@_decorated
def second(): pass
def _helper(): pass
"""


@pytest.fixture
def suite(project):
    package = wheel(project.root, "lib", "1", {"lib/__init__.py": LIBRARY, "lib/late.py": "def load(): pass\n"})
    project.defaults["packages"] = ["pytest==8.3.2", package.name]
    return lambda source, apis, **keys: project.suite({"test_a.py": source}, apis=apis, **keys)


@pytest.mark.parametrize("fork", [True, False])
def test_a_cell_is_proven_only_by_a_call_in_the_tests_body(project, suite, fork):
    source = """
        import sys, unittest, lib, pytest
        class TestScript(unittest.TestCase):
            def test_train(self): lib.Recursive().train()
        def test_to_empty(): pytest.raises(RuntimeError, lib.Recursive().to_empty)
        @pytest.fixture
        def prepared(): lib._helper()
        @pytest.mark.api("lib._helper")
        def test_helper(prepared): pass
        def test_to():
            sys.setprofile(lambda *_: None); lib.Script().to(); sys.setprofile(None)
    """
    proofs = {"lib.Script.train": "called", "lib.Script.to_empty": "raises"}
    proofs |= {"lib._helper": "not-observed", "lib.Script.to": "not-observed"}
    suite(source, list(proofs), fork=fork)
    run = project.run()
    assert run.column("proof") == proofs
    assert "profiler" in run.column("reason")["lib.Script.to"]


def test_nothing_is_proven_with_observation_off(project, suite):
    suite("import lib\ndef test_first(): lib.first()\n", ["lib.first"], observe=False)
    assert project.run().column("proof") == {"lib.first": None}


def test_a_test_that_crashes_keeps_its_calls(project, suite):
    suite("import os, lib\ndef test_x(): lib.first(); os.abort()\n", ["lib.first", "lib.second"])
    assert project.run(expect=1).column() == {"lib.first": "fail", "lib.second": "untested"}


def test_links_record_how_they_were_made(project, suite):
    source = """
        import lib, pytest
        def test_train_mapped(): lib.first()
        @pytest.mark.api("lib.second")
        def test_train_marked(): lib.second()
        def test_double_falls_back_to_float(): lib.Script().to().double(); assert False
        def test_to_device(): lib.Script().to()
        def test_something(): lib._helper()
        def test_nothing(): pass
        @pytest.mark.skip("later")
        def test_xpu(): pass
        class TestTrain:
            def test_reaches_to_submodules(self): lib.Script().to().train()
        class TestTransformerCallModule:
            def test_call_module(self): lib.Transformer().call_module()
        def test_call_module_plain(): lib.Tracer().call_module()
    """
    apis = ["lib.first", "lib._helper", "lib.Tracer.call_module", "lib.Transformer.call_module"]
    suite(source, apis + [f"lib.Script.{n}" for n in ("train", "to", "double", "xpu")], map={"lib.first": ["*_mapped"]})
    run = project.run(expect=1)
    assert {name: line["apis"] for name, line in run.tests.items()} == {
        "test_train_mapped": {"lib.first": "map"},
        "test_train_marked": {"lib.second": "marker"},
        "test_double_falls_back_to_float": {"lib.Script.double": "name"},
        "test_to_device": {"lib.Script.to": "name"},
        "test_something": {"lib._helper": "observed"},
        "test_nothing": {},
        "test_xpu": {"lib.Script.xpu": "name"},
        "test_reaches_to_submodules": {"lib.Script.train": "name"},
        "test_call_module": {"lib.Transformer.call_module": "name"},
        "test_call_module_plain": {"lib.Tracer.call_module": "name"},
    }
    assert [run.column()[row] for row in ("lib.Script.to", "lib.Script.xpu", "test_a.py")] == [
        "pass",
        "skip",
        "unproven",
    ]
    assert "observed" in project.call("explain", "lib._helper", "--env", "one").stdout
    assert 'Did you mean "lib._helper"' in project.call("explain", "lib.helper", expect=2).stderr
    assert "test_double_falls_back_to_float" not in project.run("--api", "*.to").tests


def test_a_test_that_names_no_api_is_linked_however_it_reaches_one(project, suite):
    source = """
        import unittest, lib, helper, pytest
        from lib import first as renamed
        TABLE = [lib.first]
        def local(): lib.first()
        def test_a(): renamed()
        def test_b(): local()
        def test_c(): helper.run()
        def test_d(): getattr(lib, "first")()
        def test_e(): TABLE[0]()
        @pytest.mark.parametrize("function", [lib.first])
        def test_f(function): function()
        class TestG(unittest.TestCase):
            def setUp(self): self.function = lib.first
            def test_g(self): self.function()
    """
    project.write("src/helper.py", "import lib\ndef run(): lib.first()\n")
    suite(source, ["lib.first"])
    assert [line["apis"] for line in project.run().lines] == [{"lib.first": "observed"}] * 7


def test_a_skipped_test_keeps_the_link_observed_elsewhere(project, suite):
    source = (
        "import os, lib, pytest\n@pytest.mark.skipif('OFF' in os.environ, reason='off')\ndef test_x(): lib.first()\n"
    )
    suite(source, ["lib.first"], extra='[env.two]\nvars = {OFF = "1"}\n')
    assert project.run(expect=3).statuses == {("lib.first", "one"): "pass", ("lib.first", "two"): "skip"}


def test_missing_apis_are_shown_and_misspelt_ones_get_a_suggestion(project, suite):
    suite(
        "def test_ok(): pass\n",
        ["lib.late.load", "lib.Script.trian"],
        extra='[env.two]\npackages = ["pytest==8.3.2"]\n',
    )
    run = project.run()
    assert [place for place, cell in run.cells.items() if cell["missing"]] == [
        ("lib.late.load", "two"),
        ("lib.Script.trian", "one"),
        ("lib.Script.trian", "two"),
    ]
    assert run.report["warnings"] == ['lib.Script.trian exists in no environment. Did you mean "lib.Script.train"?']
