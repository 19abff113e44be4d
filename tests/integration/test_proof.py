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
def test_every_kind_of_target_is_seen(project, suite, fork):
    source = """
        import collections, math, threading, unittest, lib, pytest
        def test_helper(): lib._helper()
        def test_train(): lib.Recursive().train()
        def test_to_empty(): pytest.raises(RuntimeError, lib.Recursive().to_empty)
        def test_tracer(): lib.Tracer()
        def test_shape(): lib.Script().shape
        def test_build(): lib.Script.build()
        def test_appendleft(): collections.deque().appendleft(1)
        def test_first():
            thread = threading.Thread(target=lib.first); thread.start(); thread.join()
        def test_load():
            import lib.late
            lib.late.load()
        class TestMath(unittest.TestCase):
            def test_sqrt(self): math.sqrt(4)
    """
    apis = ["lib._helper", "lib.Tracer", "lib.first", "lib.late.load", "math.sqrt", "collections.deque.appendleft"]
    apis += [f"lib.Script.{name}" for name in ("train", "to_empty", "shape", "build")]
    suite(source, apis, fork=fork)
    assert project.run().column("proof") == dict.fromkeys(apis, "called")


def test_a_pass_that_never_calls_its_api_is_caught(project, suite):
    source = """
        import sys, lib, pytest
        @pytest.fixture
        def prepared(): lib._helper()
        def test_helper(prepared): pass
        def test_train(): lib.Base().train()
        def test_xpu(): pytest.raises(RuntimeError, lib.Recursive().to_empty)
        def test_first(): lib.second()
        class Mock(lib.Script):
            def double(self): pass
        def test_double(): Mock().double()
        def test_to():
            sys.setprofile(lambda *_: None); lib.Script().to(); sys.setprofile(None)
    """
    apis = ["lib._helper", "lib.first", *(f"lib.Script.{name}" for name in ("train", "xpu", "double", "to"))]
    suite(source, apis)
    run = project.run()
    assert run.column("proof") == dict.fromkeys(apis, "not-observed")
    assert "profiler" in run.column("reason")["lib.Script.to"]
    for form in ("table", "markdown", "csv", "html", "pr"):
        assert project.call("report", "--format", form).stdout.count("pass (unproven)") == len(apis)
    suite(source, apis, observe=False)
    assert set(project.run().column("proof").values()) == {None}


def test_links_record_how_they_were_made(project, suite):
    source = """
        import lib, pytest
        def test_train_mapped(): lib.first()
        @pytest.mark.api("lib.second")
        def test_train_marked(): lib.second()
        def test_double_falls_back_to_float(): lib.Script().to(); assert False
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
    assert [run.column()[row] for row in ("lib.Script.to", "lib.Script.xpu", "test_a.py")] == ["pass", "skip", "pass"]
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
    assert project.run().statuses == {("lib.first", "one"): "pass", ("lib.first", "two"): "skip"}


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
