"""Each API, called as torch's users call it. `torch` is whichever framework the column names."""

import importlib
import math
import os

import numpy as np
import pytest

torch = importlib.import_module(os.environ["FRAMEWORK"])
F = torch.nn.functional
SPD = [[4.0, 2.0], [2.0, 3.0]]


def api(name):
    return pytest.mark.api(f"torch.{name}")


def tensor(values):
    return torch.tensor(values, dtype=torch.float32)


def check(actual, expected):
    assert tuple(actual.shape) == np.shape(expected)
    np.testing.assert_allclose(actual.detach().numpy(), expected, rtol=1e-4, atol=1e-4)


def check_out(function, expected, **keywords):
    out = torch.zeros(np.shape(expected))
    function(**keywords, out=out)
    check(out, expected)


@api("set_default_device")
def test_default_device_is_set_and_reset():
    torch.set_default_device("cpu")
    assert "cpu" in str(torch.ones([1]).device)
    torch.set_default_device(None)
    assert "cpu" in str(torch.ones([1]).device)


@api("nn.Module.to_empty")
def test_to_empty_keeps_parameters_and_their_frozen_state():
    layer = torch.nn.Linear(2, 2)
    layer.bias.requires_grad = False
    weight = layer.weight
    assert layer.to_empty(device="cpu", recurse=True) is layer
    assert layer.weight is weight
    assert (layer.weight.requires_grad, layer.bias.requires_grad) == (True, False)


@api("Tensor.addcdiv")
def test_addcdiv():
    check(tensor([1, 2]).addcdiv(tensor1=tensor([4, 9]), tensor2=tensor([2, 3]), value=0.5), [2, 3.5])


@api("autograd.grad_mode.set_grad_enabled")
def test_set_grad_enabled():
    x = torch.tensor([1.0], requires_grad=True)
    with torch.autograd.grad_mode.set_grad_enabled(mode=False):
        assert not (x * 2).requires_grad
    assert (x * 2).requires_grad


@api("Tensor.new_tensor")
def test_new_tensor():
    made = tensor([1]).new_tensor(data=[[1, 2]], requires_grad=True)
    check(made, [[1, 2]])
    assert (made.dtype, made.requires_grad) == (torch.float32, True)


@api("cuda.amp.GradScaler")
def test_grad_scaler():
    scaler = torch.cuda.amp.GradScaler(init_scale=4.0, growth_factor=2.0, backoff_factor=0.5, enabled=False)
    check(scaler.scale(tensor([3])), [3])


@api("nn.modules.loss._Loss")
def test_losses_inherit_loss():
    assert torch.nn.modules.loss._Loss(reduction="sum").reduction == "sum"
    assert isinstance(torch.nn.MSELoss(), torch.nn.modules.loss._Loss)


@api("nn.modules.utils._pair")
def test_pair():
    assert [torch.nn.modules.utils._pair(value) for value in (3, [1, 2])] == [(3, 3), (1, 2)]


@api("histc")
def test_histc():
    check_out(torch.histc, [0, 2, 1, 0], input=tensor([1, 2, 1]), bins=4, min=0, max=3)


@api("Tensor.true_divide_")
@pytest.mark.parametrize("scalar", [True, False])
def test_true_divide_in_place(scalar):
    x = tensor([3, 6])
    assert x.true_divide_(2 if scalar else tensor([2, 2])) is x
    check(x, [1.5, 3])


@api("Tensor.H")
def test_conjugate_transpose():
    assert torch.tensor([[1 + 2j, 3j]]).H.tolist() == [[1 - 2j], [-3j]]


@api("clamp_max")
def test_clamp_max():
    check_out(torch.clamp_max, [1, 2], input=tensor([1, 5]), max=2)


@api("qr")
def test_qr():
    q, r = torch.qr(input=tensor([[1, 2], [3, 4], [5, 6]]), some=False)
    assert tuple(q.shape) == (3, 3)
    check(q @ r, [[1, 2], [3, 4], [5, 6]])


@api("logdet")
def test_logdet():
    check(torch.logdet(input=tensor(SPD)), math.log(8))


@api("expand_copy")
def test_expand_copy():
    x = tensor([[1, 2]])
    copy = torch.expand_copy(x, size=[2, 2])
    x += 1
    check(copy, [[1, 2], [1, 2]])


@api("Tensor.expm1_")
def test_expm1_in_place():
    x = tensor([0, 1])
    assert x.expm1_() is x
    check(x, [0, math.e - 1])


@api("clamp_")
def test_clamp_in_place():
    x = tensor([-1, 5])
    assert torch.clamp_(x, min=0, max=2) is x
    check(x, [0, 2])


# These exist in Paddle. A plain call comes first, then torch's keywords and out=.


@api("linalg.det")
class TestDet:
    def test_plain(self):
        check(torch.linalg.det(tensor(SPD)), 8)

    def test_keywords(self):
        check_out(torch.linalg.det, 8, A=tensor(SPD))


@api("nn.functional.gumbel_softmax")
class TestGumbelSoftmax:
    def test_plain(self):
        check(F.gumbel_softmax(tensor(SPD)).sum(1), [1, 1])

    def test_keywords(self):
        check(F.gumbel_softmax(logits=tensor([[99, 0], [0, 99]]), tau=0.5, hard=True, dim=0), np.eye(2))


@api("vstack")
class TestVstack:
    def test_plain(self):
        check(torch.vstack([tensor(row) for row in SPD]), SPD)

    def test_keywords(self):
        check_out(torch.vstack, SPD, tensors=[tensor(row) for row in SPD])


@api("linalg.eigh")
class TestEigh:
    def test_plain(self):
        check(torch.linalg.eigh(tensor(SPD))[0], np.linalg.eigvalsh(SPD))

    def test_keywords(self):
        out = torch.zeros([2]), torch.zeros([2, 2])
        torch.linalg.eigh(input=tensor(SPD), UPLO="U", out=out)
        check(out[0], np.linalg.eigvalsh(SPD))


@api("linalg.cholesky")
class TestCholesky:
    def test_plain(self):
        check(torch.linalg.cholesky(tensor(SPD)), np.linalg.cholesky(SPD))

    def test_keywords(self):
        check_out(torch.linalg.cholesky, np.linalg.cholesky(SPD).T, input=tensor(SPD), upper=True)


@api("nn.functional.prelu")
class TestPrelu:
    def test_plain(self):
        check(F.prelu(tensor([[-2, 3]]), tensor([0.5])), [[-1, 3]])

    def test_keywords(self):
        check(F.prelu(input=tensor([[-2, 3]]), weight=tensor([0.5])), [[-1, 3]])


@api("moveaxis")
class TestMoveaxis:
    def test_plain(self):
        check(torch.moveaxis(tensor([[1, 2]]), 0, 1), [[1], [2]])

    def test_keywords(self):
        check(torch.moveaxis(input=tensor([[1, 2]]), source=0, destination=1), [[1], [2]])


@api("nn.functional.batch_norm")
class TestBatchNorm:
    def test_momentum_weighs_the_new_batch(self):
        mean = tensor([0])
        F.batch_norm(tensor([[9], [11]]), mean, tensor([1]), tensor([1]), tensor([0]), True, 0.1)
        check(mean, [1])

    def test_keywords_with_no_running_statistics(self):
        normal = F.batch_norm(input=tensor([[9], [11]]), running_mean=None, running_var=None, training=True, eps=1e-8)
        check(normal, [[-1], [1]])


@api("nn.functional.instance_norm")
class TestInstanceNorm:
    def test_running_statistics_are_used(self):
        check(F.instance_norm(tensor([[[9, 11]]]), tensor([1]), tensor([4]), None, None, False), [[[4, 5]]])

    def test_keywords(self):
        check(F.instance_norm(input=tensor([[[9, 11]]]), eps=1e-8), [[[-1, 1]]])


@api("nn.functional.elu")
class TestElu:
    def test_positional_inplace(self):
        x = tensor([-1, 2])
        F.elu(x, 1.0, True)
        check(x, [1 / math.e - 1, 2])

    def test_keywords(self):
        check(F.elu(input=tensor([-1, 2]), alpha=2.0, inplace=False), [2 / math.e - 2, 2])


@api("nn.ELU")
class TestEluModule:
    def test_positional_inplace(self):
        x = tensor([-1, 2])
        torch.nn.ELU(1.0, True)(x)
        check(x, [1 / math.e - 1, 2])

    def test_keywords(self):
        check(torch.nn.ELU(alpha=2.0, inplace=False)(input=tensor([-1, 2])), [2 / math.e - 2, 2])


@api("nn.functional.relu6")
class TestRelu6:
    def test_positional_inplace(self):
        x = tensor([-1, 7])
        F.relu6(x, True)
        check(x, [0, 6])

    def test_keywords(self):
        check(F.relu6(input=tensor([-1, 7]), inplace=False), [0, 6])


@api("linalg.qr")
class TestLinalgQr:
    def test_mode_r_still_gives_a_pair(self):
        q, r = torch.linalg.qr(tensor(SPD), mode="r")
        assert (tuple(q.shape), tuple(r.shape)) == ((0,), (2, 2))

    def test_keywords(self):
        out = torch.zeros([2, 2]), torch.zeros([2, 2])
        torch.linalg.qr(A=tensor(SPD), out=out)
        check(out[0] @ out[1], SPD)


@api("linalg.cross")
class TestCross:
    def test_the_default_dim_is_the_last(self):
        a, b = [[1, 2, 3], [4, 5, 6], [7, 8, 10]], [[0, 1, 0], [2, 0, 1], [1, 1, 3]]
        check(torch.linalg.cross(tensor(a), tensor(b)), np.cross(a, b))

    def test_keywords(self):
        check_out(torch.linalg.cross, [0, 0, 1], input=tensor([1, 0, 0]), other=tensor([0, 1, 0]), dim=0)
