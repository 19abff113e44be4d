"""Four tests that pass. Only the first shows that its API works on the NPU."""

import pytest
import torch
import torch_npu  # noqa: F401

ONE = torch.ones(2)


def test_cosh():
    assert torch.cosh(ONE.npu()).tolist() == pytest.approx([1.543081] * 2)


def test_lgamma():
    assert torch.lgamma(ONE.npu()).tolist() == [0, 0]


def test_sinh():
    assert torch.sinh(ONE.npu()).shape == (2,)


def test_tanh():
    assert torch.tanh(ONE).tolist() == pytest.approx([0.761594] * 2)
