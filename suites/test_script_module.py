"""torch.jit.ScriptModule's methods, on a module made by torch.jit.script."""

import io
from collections import OrderedDict

import pytest
import torch
from torch import nn

APIS = [
    "torch.jit.ScriptModule.train",
    "torch.jit.ScriptModule.eval",
    "torch.jit.ScriptModule.zero_grad",
    "torch.jit.ScriptModule.float",
    "torch.jit.ScriptModule.double",
    "torch.jit.ScriptModule.to",
    "torch.jit.ScriptModule.type",
    "torch.jit.ScriptModule.state_dict",
    "torch.jit.ScriptModule.save",
    "torch.jit.ScriptModule.extra_repr",
]
# These are expected to raise an error in torch or torch_npu. If one of them works, the run has a warning.
UNSUPPORTED = [
    "torch.jit.ScriptModule.requires_grad_",
    "torch.jit.ScriptModule.to_empty",
    "torch.jit.ScriptModule.xpu",
    "torch.jit.ScriptModule.get_buffer",
    "torch.jit.ScriptModule.set_submodule",
    "torch.jit.ScriptModule.share_memory",
    "torch.jit.ScriptModule.register_module",
    "torch.jit.ScriptModule.register_parameter",
    "torch.jit.ScriptModule.set_extra_state",
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(2, 3), nn.Dropout(1.0))
        self.register_buffer("offset", torch.ones(3))
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        return self.inner(x) + self.offset


@pytest.fixture
def module(device):
    return torch.jit.script(Net().to(device))


@pytest.fixture
def batch(device):
    return torch.ones(4, 2, device=device)


@pytest.fixture
def widest(device):
    """The 910B has no float64."""
    return torch.float32 if device == "npu" else torch.float64


def dtypes(module):
    return {tensor.dtype for tensor in (*module.parameters(), module.offset)}


def values(module):
    """A copy of the module's floating-point numbers on the CPU, whatever their dtype."""
    return torch.cat([tensor.detach().cpu().double().flatten() for tensor in (*module.parameters(), module.offset)])


def assert_values(module, expected):
    torch.testing.assert_close(values(module), expected, rtol=1e-3, atol=1e-3)  # the precision of float16


def unsupported(name):
    return pytest.raises(RuntimeError, match=f"{name} is not supported on ScriptModules")


@pytest.mark.parametrize("mode", [True, False])
def test_train_reaches_submodules(module, mode):
    module.train(not mode)
    assert module.train(mode) is module
    assert {part.training for part in module.modules()} == {mode}


def test_train_turns_dropout_on(module, batch):
    assert module.train()(batch).tolist() == [[1.0] * 3] * 4


def test_train_refuses_a_mode_that_is_not_boolean(module):
    with pytest.raises(ValueError, match="boolean"):
        module.train("yes")


def test_eval_turns_dropout_off(module, batch):
    assert module.eval() is module
    assert not any(part.training for part in module.modules())
    weight, bias = module.parameters()
    torch.testing.assert_close(module(batch), batch @ weight.T + bias + 1, rtol=1e-3, atol=1e-3)


def test_zero_grad_drops_gradients(module, batch):
    module(batch).sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    module.zero_grad()
    assert all(parameter.grad is None for parameter in module.parameters())


def test_zero_grad_can_keep_zeroed_tensors(module):
    for parameter in module.parameters():
        parameter.grad = torch.ones_like(parameter)
    module.zero_grad(set_to_none=False)
    assert [parameter.grad.abs().sum().item() for parameter in module.parameters()] == [0, 0]


def test_float_converts_floating_point_tensors_only(module):
    before = values(module)
    assert module.half().float() is module
    assert dtypes(module) == {torch.float32}
    assert_values(module, before)
    assert module.steps.dtype == torch.int64


def test_double_gives_the_widest_type(module, widest):
    before = values(module)
    assert module.half().double() is module
    assert dtypes(module) == {widest}
    assert_values(module, before)


def test_to_converts_dtype(module, widest):
    before = values(module)
    assert module.to(torch.float16) is module
    assert dtypes(module) == {torch.float16}
    assert dtypes(module.to(dtype=torch.float64)) == {widest}
    assert_values(module, before)


def test_to_moves_every_tensor(module, device):
    before = values(module)
    assert {tensor.device.type for tensor in module.to("cpu").state_dict().values()} == {"cpu"}
    assert {tensor.device.type for tensor in module.to(device).state_dict().values()} == {device}
    assert_values(module, before)


def test_to_refuses_integers(module):
    with pytest.raises(TypeError, match="floating point"):
        module.to(torch.int32)


def test_type_converts_every_tensor(module, widest):
    before = values(module)
    assert module.type(torch.float16) is module
    assert dtypes(module) == {module.steps.dtype} == {torch.float16}
    assert dtypes(module.type(torch.float64)) == {widest}
    assert_values(module, before)


def test_type_refuses_integers(module):
    with pytest.raises(RuntimeError):
        module.type(torch.int32)


def test_state_dict_holds_parameters_and_buffers(module, device):
    state = module.state_dict()
    assert set(state) == {"offset", "steps", "inner.0.weight", "inner.0.bias"}
    assert {(tensor.device.type, tensor.requires_grad) for tensor in state.values()} == {(device, False)}
    assert (state["offset"].tolist(), state["steps"].item()) == ([1, 1, 1], 0)


def test_state_dict_options(module):
    destination = OrderedDict(earlier=None)
    assert module.state_dict(destination=destination, prefix="net.", keep_vars=True) is destination
    assert "earlier" in destination
    assert destination["net.inner.0.weight"].requires_grad


def test_save_round_trips(module, batch, tmp_path):
    path = str(tmp_path / "net.pt")
    module.eval().save(path, _extra_files={"note.txt": "kept"})
    extra = {"note.txt": ""}
    loaded = torch.jit.load(io.BytesIO((tmp_path / "net.pt").read_bytes()), _extra_files=extra)
    torch.testing.assert_close(loaded(batch), module(batch))
    assert extra == {"note.txt": b"kept"}


def test_save_refuses_a_missing_folder(module, tmp_path):
    with pytest.raises(RuntimeError, match="does not exist"):
        module.save(str(tmp_path / "absent" / "net.pt"))


def test_extra_repr_names_the_original_class(module):
    assert module.extra_repr() == "original_name=Net"
    assert module.inner.extra_repr() == "original_name=Sequential"


def test_requires_grad_is_unsupported(module):
    with unsupported("requires_grad_"):
        module.requires_grad_(False)
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_to_empty_is_unsupported(module, device):
    with unsupported("to_empty"):
        module.to_empty(device=device)


def test_xpu_is_unsupported(module):
    with unsupported("xpu"):
        module.xpu()


@pytest.mark.parametrize("name", ["offset", "absent"])
def test_get_buffer_is_unsupported(module, name):
    with unsupported("get_buffer"):
        module.get_buffer(name)


def test_set_submodule_is_unsupported(module):
    with unsupported("set_submodule"):
        module.set_submodule("inner", nn.Identity())


def test_share_memory_works_on_the_cpu():
    module = torch.jit.script(Net())
    assert module.share_memory() is module
    assert all(tensor.is_shared() for tensor in module.state_dict().values())


def test_share_memory_is_refused_on_the_npu(npu, module):
    with pytest.raises(RuntimeError):
        module.share_memory()


# On the NPU torch_npu raises first, with another message.
def test_register_module_is_refused(module):
    with pytest.raises(RuntimeError):
        module.register_module("extra", nn.Identity())
    assert [name for name, _ in module.named_children()] == ["inner"]


def test_register_parameter_is_refused(module, device):
    with pytest.raises(RuntimeError):
        module.register_parameter("extra", nn.Parameter(torch.ones(1, device=device)))
    assert "extra" not in module.state_dict()


def test_set_extra_state_raises_unless_overridden(module):
    with pytest.raises(RuntimeError, match="should never be called"):
        module.set_extra_state({"step": 1})
