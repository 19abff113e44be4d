"""The private helpers of torch.fx.graph_module."""

import linecache

import pytest
import torch
from torch import nn
from torch.fx.graph_module import _CodeOnlyModule, _copy_attr, _exec_with_source, _forward_from_src, _WrappedCall

APIS = [
    "torch.fx.graph_module._exec_with_source",
    "torch.fx.graph_module._forward_from_src",
    "torch.fx.graph_module._CodeOnlyModule",
    "torch.fx.graph_module._copy_attr",
    "torch.fx.graph_module._WrappedCall",
]


def test_exec_with_source_runs_in_the_given_globals(device):
    namespace = {"x": torch.ones(2, device=device)}
    _exec_with_source("y = x + 1", namespace)
    assert (namespace["y"].tolist(), namespace["y"].device.type) == ([2, 2], device)


def test_exec_with_source_keeps_the_source_under_a_name_from_co_fields():
    namespace = {}
    fields = {"co_filename": "model.py", "co_firstlineno": 7, "co_name": "step"}
    _exec_with_source("def step(): return 3\n", namespace, fields)
    filename = namespace["step"].__code__.co_filename
    assert "model.py:7" in filename
    assert linecache.getline(filename, 1, namespace) == "def step(): return 3\n"


def test_exec_with_source_refuses_bad_syntax():
    with pytest.raises(SyntaxError):
        _exec_with_source("def (", {})


def test_forward_from_src_extracts_forward_and_leaves_the_globals_alone(device):
    namespace = {"scale": torch.tensor(3.0, device=device)}
    forward = _forward_from_src("def forward(x): return x * scale", namespace)
    assert forward(torch.ones(2, device=device)).tolist() == [3, 3]
    assert list(namespace) == ["scale"]


def test_forward_from_src_needs_a_forward():
    with pytest.raises(KeyError, match="forward"):
        _forward_from_src("def backward(x): return x", {})


def test_code_only_module_takes_its_attributes_from_a_dict(device):
    body = {"weight": torch.ones(1, device=device), "label": "net"}
    module = _CodeOnlyModule(body)
    assert isinstance(module, nn.Module)
    assert (module.weight is body["weight"], module.label) == (True, "net")


def test_code_only_module_can_be_empty():
    assert vars(_CodeOnlyModule({})) == {}


def test_copy_attr_builds_nested_paths_and_keeps_the_device(device):
    source, target = nn.Sequential(nn.Sequential(nn.Linear(2, 2))).to(device), nn.Module()
    _copy_attr(source, target, "0.0.weight")
    copied = target.get_parameter("0.0.weight")
    assert copied is source[0][0].weight
    assert copied.device.type == device


def test_copy_attr_registers_a_plain_tensor_as_a_buffer(device):
    source, target = nn.Module(), nn.Module()
    source.table = torch.ones(2, device=device)
    _copy_attr(source, target, "table")
    assert target.get_buffer("table") is source.table


def test_copy_attr_refuses_a_missing_attribute():
    with pytest.raises(AttributeError, match="absent"):
        _copy_attr(nn.Module(), nn.Module(), "absent")


class Product(nn.Module):
    def forward(self, x, y):
        return x @ y


def test_wrapped_call_passes_calls_through(device):
    x = torch.ones(2, 2, device=device)
    assert _WrappedCall(Product, None)(Product(), x, y=x).tolist() == [[2, 2], [2, 2]]
    assert _WrappedCall(Product, lambda module, value: value)(Product(), x) is x


def test_wrapped_call_locates_errors_in_generated_code(device, capsys):
    traced = torch.fx.symbolic_trace(Product())
    call = _WrappedCall(type(traced), None)
    with pytest.raises(TypeError):
        call(traced, torch.ones(2, 2, device=device), None)
    assert "<--- HERE" in capsys.readouterr().err
