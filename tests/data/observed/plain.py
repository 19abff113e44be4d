"""Run on the simulator by test_real_torch.py, which says what the observer must make of each test."""

import builtins
import gc
import pickle
import sys
import threading
import weakref
from unittest import mock

import pytest
import torch
from torch import pi

api = pytest.mark.api


def on_device(*shape):
    return (torch.rand(*(shape or (2, 2))) + 1).npu()


def outlast_the_hook():
    for _ in range(30_000):
        (lambda: None)()


@api("torch.sin")
def test_operator():
    torch.sin(input=on_device())


@api("torch.sin")
def test_operator_on_cpu_beside_device_work():
    torch.sin(on_device().cos().cpu())


@api("torch.ones")
def test_factory():
    torch.ones(2, device="npu")


@api("torch.ones")
def test_factory_refuses():
    with pytest.raises(RuntimeError):
        torch.ones(-1, device="npu")


@api("torch.lgamma", "torch.cos")
@pytest.mark.parametrize("time", ["first", "again"])
def test_fallback(time):
    torch.lgamma(torch.cos(on_device()))


@api("torch.lgamma")
def test_fallback_operator_on_cpu():
    torch.lgamma(torch.ones(2))


@api("torch.special.zeta")
def test_fallback_with_a_number():
    values = torch.tensor([2, 3])
    assert torch.equal(torch.special.zeta(values.npu(), 2.5).cpu(), torch.special.zeta(values, 2.5))
    assert torch.special.zeta(values.npu(), 2.5).dtype == torch.float32


@api("torch.distributions.Chi2")
def test_fallback_in_an_inherited_method():
    torch.distributions.Chi2(on_device()).log_prob(on_device())


@api("torch.special.entr", "torch.Tensor.cos")
def test_fallback_on_a_thread():
    thread = threading.Thread(target=lambda: torch.special.entr(on_device().cos()))
    thread.start()
    thread.join()


@api("torch.lgamma", "torch.Tensor.sum")
def test_fallback_in_backward():
    torch.lgamma(on_device().requires_grad_()).sum().backward()


@api("torch.pow")
def test_fallback_of_a_neighbour_after_many_calls():
    torch.pow(on_device(), 2)
    outlast_the_hook()
    torch.lgamma(on_device())


def test_fallback_in_a_test_with_no_subject():
    torch.distributions.Chi2(on_device()).log_prob(on_device())
    torch.lgamma(torch.ones(2))
    outlast_the_hook()
    torch.lgamma(on_device())


@api("torch.polygamma")
def test_fallback_after_many_calls():
    torch.polygamma(2, torch.ones(2))
    outlast_the_hook()
    torch.polygamma(2, on_device())


@api("torch.func.functional_call")
def test_fallback_after_proof_and_many_calls():
    module = torch.nn.Identity()
    torch.func.functional_call(module, {}, on_device())
    outlast_the_hook()
    assert sys.getprofile() is None
    module.forward = torch.lgamma
    torch.func.functional_call(module, {}, on_device())


@api("torch.Tensor.double")
def test_downcast():
    on_device().double()


@api("torch.Tensor.type")
def test_downcast_through_a_patched_method():
    on_device().type(torch.float64)


@api("torch.nn.Module.to")
def test_downcast_in_a_library():
    torch.nn.Linear(1, 1).npu().to(torch.float64)


@api("torch.Tensor.to")
def test_float64_that_stays():
    torch.ones(1, dtype=torch.float64).to("npu").to(torch.float32)


@api("torch.jit.ScriptModule.share_memory")
def test_works_on_cpu_and_raises_on_device():
    module = torch.jit.script(torch.nn.Linear(1, 1))
    module.share_memory()
    outlast_the_hook()
    with pytest.raises(RuntimeError):
        module.npu().share_memory()


@api("torch.optim.SGD.step", "torch.optim.SGD", "torch.optim.lr_scheduler.StepLR.step")
@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_optimizer(device):
    weight = torch.ones(2, device=device, requires_grad=True)
    weight.grad = torch.ones(2, device=device)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    optimizer.step()
    scheduler.step()


@api("torch.nn.utils.clip_grad_value_")
def test_generator_of_parameters():
    module = torch.nn.Linear(1, 1)
    module(torch.ones(1)).backward()
    torch.nn.utils.clip_grad_value_(module.parameters(), 1)


@api("torch.nn.Linear")
def test_module_is_built_but_never_works():
    with pytest.raises(RuntimeError):
        torch.nn.Linear(3, 3, device="npu")(on_device())


@api("torch.nn.ELU")
def test_module_on_cpu():
    torch.nn.ELU()(torch.ones(1))


@api("torch.nn.LazyLinear", "torch.nn.LazyLinear.cls_to_become")
def test_lazy_module():
    torch.nn.Linear(1, 1)
    torch.nn.LazyLinear(1).npu()(on_device())


@api("torch.vmap")
@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_returned_function(device):
    torch.vmap(torch.sin)(torch.ones(2, 2, device=device))


@api("torch.vstack")
def test_meta():
    torch.vstack([torch.ones(1, device="meta")] * 2)


@api("torch.tanh", "torch.nn.functional.softsign")
def test_fake():
    with torch._subclasses.FakeTensorMode():
        torch.nn.functional.softsign(torch.tanh(torch.empty(2, device="npu")))


@api("torch.tanh")
def test_proxy():
    torch.fx.symbolic_trace(lambda x: torch.tanh(x))


@api("torch.is_autocast_enabled")
def test_c_function_of_constants():
    torch.is_autocast_enabled("npu")


@api("torch.autocast")
def test_names_only_the_cpu():
    with torch.autocast("cpu"):
        pass


@api("torch.jit.ScriptModule.requires_grad_")
def test_subclass_of_script_module():
    class Scripted(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(1, 1)

    Scripted().requires_grad_()


@api("torch.is_autocast_enabled")
def test_c_function_of_something_unseen():
    torch.is_autocast_enabled("NPU".lower())


@api("torch._C._is_alias_of")
def test_c_function_of_variables():
    tensor = on_device()
    torch._C._is_alias_of(tensor, tensor)
    reference = weakref.ref(tensor)
    del tensor
    assert reference() is None


@api("torch.Generator.clone_state", "torch.Generator")
def test_generator():
    torch.Generator("npu").clone_state()


@api("torch.Tensor.H", "torch.Tensor.device", "torch.Tensor.shape")
def test_property():
    assert on_device().H.device.type == "npu"
    torch.nn.functional.normalize(torch.nn.Flatten()(on_device())).split(1)
    torch.testing.assert_close(on_device() * 0, on_device() * 0)


@api("torch.Tensor.__and__")
def test_sign():
    assert ((on_device() > 0) & (on_device() > 0)).all()


@api("torch.pi", "torch.e", "torch.inf", "torch.nan", "torch.backends.cudnn.enabled")
def test_constants():
    assert pi > torch.e or torch.inf
    if pi < 0:
        assert torch.nan
    assert torch.backends.cudnn.enabled in (True, False)


@api("torch.nn.Module.training", "torch.nn.Linear.in_features")
def test_plain_attributes():
    module = torch.nn.Linear(1, 1).npu()
    assert module.training
    assert torch.nn.Linear(1, 1).out_features


@api("torch.cos")
def test_mocked():
    with mock.patch("torch.cos"):
        torch.cos(on_device())


@api("torch.isclose")
def test_only_an_assertion_calls_it():
    torch.testing.assert_close(on_device() * 0, on_device() * 0)


@api("torch.nn.functional.gelu")
def test_traced():
    traced = torch.jit.trace(lambda x: torch.nn.functional.gelu(x**2), on_device())
    assert "npumatrix/inside/observing" not in str(traced.graph)


@api("torch.logdet")
def test_only_torchscript_calls_it():
    torch.jit.CompilationUnit("def f(m):\n  return torch.logdet(m)\n").f(torch.eye(2))


@api("torch.sin", "torch.lgamma")
def test_replaced_globals():
    tensor, sin, lgamma = on_device(), torch.sin, torch.lgamma
    saved = dict(vars(builtins)), dict(vars(sys)), dict(vars(torch))
    vars(builtins).update(dict.fromkeys(["id", "len", "type", "isinstance", "issubclass", "getattr", "set", "any"]))
    sys.setprofile = sys.getprofile = sys._getframe = sys.modules = torch.Tensor = torch._C = None
    try:
        sin(tensor)
        lgamma(tensor)
    finally:
        for module, variables in zip((builtins, sys, torch), saved, strict=True):
            vars(module).update(variables)


def test_leaves_no_trace():
    assert pickle.loads(pickle.dumps(torch.ones)) is torch.ones
    assert all(torch.ones(1) for _ in range(12_000))
    assert not torch._C._len_torch_function_stack()
    assert (sys.getprofile(), sys.gettrace()) == (None, None)
    assert not {"H", "shape", "__and__"} & set(vars(torch.Tensor))


def test_idle_device():
    gc.collect()


def test_busy_device():
    assert (on_device() + 1).shape


def body(matrix):
    return torch.cos(matrix.H) + torch.ones(1)


@api("torch.histc", "torch.Tensor.H", "torch.e")
def test_compile_and_export():
    from torch._dynamo.testing import CompileCounter

    matrix, counter = torch.eye(2), CompileCounter()
    for _ in range(2):
        assert torch.equal(torch.compile(body, backend=counter, fullgraph=True)(matrix), body(matrix))
    assert counter.frame_count == 1
    module = torch.nn.Linear(2, 2)
    assert torch.equal(torch.export.export(module, (matrix,)).module()(matrix), module(matrix))
    torch.histc(matrix)
