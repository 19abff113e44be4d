"""The observer in this very process, on a small library of the tests' own. test_real_torch.py does torch's part."""

import builtins
import collections
import contextlib
import functools
import importlib
import math
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import pytest

from npumatrix.inside import private
from npumatrix.inside.observing.observer import Observer
from npumatrix.inside.observing.targets import missing
from npumatrix.inside.observing.tracker import CALLS_WATCHED_FOR_EVERY_API
from support import toy_torch

# The observer follows plain attributes with a tracer of its own.
pytestmark = pytest.mark.unmeasured

LIBRARY = """
import contextlib, functools

LIMIT = 3.5

def _make_stub(name):
    def fail(self): raise RuntimeError(name)
    return fail

def _decorated(function):
    @functools.wraps(function)
    def wrapper(*args): return function(*args)
    return wrapper

class Base:
    def __init__(self): self.training = True
    def train(self): return self
    def to_empty(self): return self
    def xpu(self): return self
    @property
    def shape(self): return ()
    @functools.cached_property
    def size(self): return 0
    @classmethod
    def build(cls): return cls()
    @staticmethod
    def check(): pass

class Script(Base): pass

class Recursive(Script):
    to_empty, xpu = _make_stub("to_empty"), _make_stub("xpu")

@_decorated
def first(): pass
@_decorated
def second(): pass
def outer(): Script().shape; first()
def divide(by): return 1 / by
def apply(function, value): return function(value)

@contextlib.contextmanager
def refusing():
    raise RuntimeError
    yield
"""
ROOT = str(Path(__file__).parent)


@pytest.fixture
def lib(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/__init__.py").write_text(LIBRARY)
    (tmp_path / "lib/late.py").write_text("def load(): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    # The observer would use a torch that some other test has left here.
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    yield importlib.import_module("lib")
    sys.modules.pop("lib")
    sys.modules.pop("lib.late", None)


def observe(body, subjects=(), others=(), *, progress=None, on_device=False):
    observer = Observer([*subjects, *others], {}, ROOT, on_device, True, progress or (lambda _: None))
    observer.begin(types.SimpleNamespace(function=body), set(subjects))
    with observer.body():
        body()
    return observer.end()


def outlast_the_hook():
    for _ in range(3 * CALLS_WATCHED_FOR_EVERY_API):
        (lambda: None)()


def on_a_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def read_constant(lib):
    assert lib.LIMIT


def read_plain_attribute(lib):
    script = lib.Script()
    assert script.training


USES = {
    "lib.first": lambda lib: lib.first(),
    "lib.second": lambda lib: on_a_thread(lambda: lib.second()),
    "lib.Script": lambda lib: lib.Script(),
    "lib.Script.train": lambda lib: lib.Recursive().train(),
    "lib.Script.shape": lambda lib: lib.Script().shape,
    "lib.Script.size": lambda lib: lib.Script().size,
    "lib.Script.build": lambda lib: lib.Script.build(),
    "lib.Script.check": lambda lib: lib.Script.check(),
    "lib.Script.training": read_plain_attribute,
    "lib.LIMIT": read_constant,
    "lib.late.load": lambda lib: importlib.import_module("lib.late").load(),
    "math.sqrt": lambda lib: math.sqrt(4),
    "collections.deque.appendleft": lambda lib: collections.deque().appendleft(1),
}


@pytest.mark.parametrize("api", USES)
def test_every_kind_of_api_is_seen(lib, api):
    call = observe(functools.partial(USES[api], lib), [api]).calls[api]
    assert (call.direct, call.returned_on, call.raised_on) == (True, ("nowhere",), ())


def call_own_override(lib):
    class Own(lib.Script):
        def train(self):
            pass

    Own().train()


def call_a_sibling_stub(lib):
    with contextlib.suppress(RuntimeError):
        lib.Recursive().to_empty()


def call_a_mock(lib):
    with mock.patch.object(lib, "outer"):
        lib.outer()


def skip_the_constant(lib):
    assert lib or lib.LIMIT


NEAR_MISSES = {
    "lib.first": lambda lib: lib.second(),
    "lib.Script.xpu": call_a_sibling_stub,
    "lib.Script.to_empty": lambda lib: lib.Base().to_empty(),
    "lib.Script.train": call_own_override,
    "lib.outer": call_a_mock,
    "lib.LIMIT": skip_the_constant,
}


@pytest.mark.parametrize("api", NEAR_MISSES)
def test_something_like_the_api_is_not_taken_for_it(lib, api):
    observation = observe(functools.partial(NEAR_MISSES[api], lib), [api])
    assert (observation.calls, observation.blind_spot) == ({}, "")


def test_a_function_that_the_tests_put_in_the_apis_place_is_a_stub(lib):
    lib.first = lambda: None
    assert observe(lambda: lib.first(), ["lib.first"]).calls["lib.first"].returned_on == ("stub",)


def test_a_raise_is_seen_however_late_it_comes(lib):
    def body():
        lib.divide(1)
        outlast_the_hook()
        with contextlib.suppress(ZeroDivisionError):
            lib.divide(0)

    call = observe(body, ["lib.divide"]).calls["lib.divide"]
    assert (call.returned_on, call.raised_on) == (("nowhere",), ("nowhere",))


def fail_to_divide(lib):
    with pytest.raises(ZeroDivisionError):
        lib.divide(0)


def test_a_call_that_a_wrapper_makes_for_the_test_is_followed(lib):
    def body():
        lib.apply(lib.divide, 2)
        fail_to_divide(lib)

    assert observe(body, others=["lib.divide"]).calls["lib.divide"].returned_on == ("nowhere",)


def test_an_api_has_not_only_raised_if_a_return_may_have_been_missed(lib):
    def too_late():
        fail_to_divide(lib)
        outlast_the_hook()
        lib.divide(2)

    def called_from_c():
        assert list(map(math.sqrt, [4])) == [2]
        with pytest.raises(ValueError, match=r"math domain|nonnegative"):
            math.sqrt(-1)

    assert observe(lambda: fail_to_divide(lib), others=["lib.divide"]).calls["lib.divide"].returned_on == ()
    assert observe(too_late, others=["lib.divide"]).calls["lib.divide"].returned_on == ("unknown",)
    assert observe(called_from_c, ["math.sqrt"]).calls["math.sqrt"].returned_on == ("unknown",)


def test_an_error_of_the_observers_is_a_blind_spot(lib):
    with mock.patch("npumatrix.inside.observing.judge.Judge.close", side_effect=KeyError):
        assert observe(lib.first, ["lib.first"]).blind_spot == "the observer failed: KeyError"


def test_a_stand_in_for_torch_npu_does_not_disturb_the_observer(lib, monkeypatch):
    monkeypatch.setattr(toy_torch, "npu", types.SimpleNamespace(is_available=lambda: False))
    monkeypatch.setitem(sys.modules, "torch", toy_torch)
    observation = observe(lib.first, ["lib.first"], on_device=True)
    assert (list(observation.calls), observation.blind_spot) == (["lib.first"], "")


def test_a_context_manager_that_cannot_be_entered_only_raises(lib):
    def body():
        with contextlib.suppress(RuntimeError), lib.refusing():
            pass

    call = observe(body, ["lib.refusing"]).calls["lib.refusing"]
    assert (call.returned_on, call.raised_on) == ((), ("nowhere",))


def test_a_c_function_whose_arguments_cannot_be_seen_is_unknown(lib):
    assert observe(lambda: math.sqrt(lib.divide(1)), ["math.sqrt"]).calls["math.sqrt"].returned_on == ("unknown",)


def test_calls_and_properties_inside_a_library_are_not_direct(lib):
    calls = observe(lambda: lib.outer(), others=["lib.outer", "lib.first", "lib.Script.shape"]).calls
    assert {api for api, call in calls.items() if not call.direct} == {"lib.first", "lib.Script.shape"}
    assert calls["lib.outer"].direct


def test_a_call_is_seen_while_the_test_has_replaced_built_in_functions(lib):
    def body():
        saved = vars(builtins).copy()
        vars(builtins).update(dict.fromkeys(["id", "len", "type", "isinstance", "issubclass", "getattr", "set"]))
        try:
            lib.divide(1)
        finally:
            vars(builtins).update(saved)

    observation = observe(body, ["lib.divide"])
    assert (observation.calls["lib.divide"].returned_on, observation.blind_spot) == (("nowhere",), "")


def test_a_long_test_with_no_subject_says_that_watching_stopped(lib):
    observation = observe(lambda: (outlast_the_hook(), lib.first()), others=["lib.first"])
    assert observation.calls == {}
    assert "first 10000 calls" in observation.blind_spot


def test_an_object_that_is_made_and_never_used_is_only_built(lib):
    assert observe(lambda: lib.Script(), ["lib.Script"]).calls["lib.Script"].only_built
    assert not observe(lambda: lib.Script().train(), ["lib.Script"]).calls["lib.Script"].only_built


def test_the_constructor_of_a_c_class_is_a_blind_spot(lib):
    assert "collections.deque" in observe(collections.deque, ["collections.deque"]).blind_spot


def test_progress_is_sent_before_a_call_runs_and_not_for_each_call(lib):
    sent = []
    observe(lambda: [lib.first() for _ in range(50)], ["lib.first"], progress=sent.append)
    assert [observation.calls["lib.first"].returned_on for observation in sent] == [(), ("nowhere",)]


def test_with_a_long_list_only_a_subject_sends_progress(lib):
    sent, others = [], ["lib.second", *(f"lib.absent{number}" for number in range(200))]
    observe(lambda: (lib.second(), lib.first()), ["lib.first"], others, progress=sent.append)
    assert [sorted(observation.calls) for observation in sent] == [["lib.first", "lib.second"]] * 2


def test_a_test_whose_body_never_runs_has_no_calls(lib):
    observer = Observer(["lib.first"], {}, ROOT, False, True, print)
    observer.begin(types.SimpleNamespace(), {"lib.first"})
    assert observer.end().calls is None


def test_a_missing_interface_of_torch_warns_and_proves_nothing(lib, monkeypatch):
    torch = types.ModuleType("torch")
    torch.Tensor = torch.Generator = torch.library = object
    torch.nn = types.SimpleNamespace(Module=object)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(private, "missing", {})
    observation = observe(lambda: lib.first(), ["lib.first"], on_device=True)
    assert (observation.calls, observation.used_device) == ({}, None)
    assert "interface" in observation.blind_spot
    assert list(private.missing) == ["torch._C.DisableTorchFunction"]


def test_missing_apis_get_the_nearest_name_and_attributes_of_instances_exist(lib):
    apis = ["lib.late.load", "lib.Script.training", "lib.Script.trian", "lib.zzz", "no_such_package.f"]
    assert missing(apis, {}) == {"lib.Script.trian": "lib.Script.train", "lib.zzz": "", "no_such_package.f": ""}
