"""The check of the device after each test must not take a test's mocks for a fault."""

import sys
import types
from unittest import mock

import pytest

from npumatrix.inside.device import chip
from support import toy_torch


@pytest.fixture
def npu(monkeypatch):
    npu = types.SimpleNamespace(is_initialized=lambda: True, device_count=lambda: 1)
    monkeypatch.setattr(toy_torch, "npu", npu)
    monkeypatch.setitem(sys.modules, "torch", toy_torch)
    monkeypatch.setitem(sys.modules, "torch_npu", types.ModuleType("torch_npu"))
    return npu


def test_a_stand_in_for_torch_npu_is_no_device(npu):
    del npu.is_initialized
    assert not chip.Checkup().is_due()
    assert not chip.is_started()
    npu.is_initialized = mock.Mock()
    assert not chip.Checkup().is_due()


def refuse():
    raise RuntimeError("error code is 507015")


@pytest.mark.parametrize(
    ("synchronize", "is_a_fault"),
    [(refuse, True), (mock.Mock(side_effect=RuntimeError), False), (lambda needed: None, False)],
)
def test_only_the_devices_own_errors_count(npu, synchronize, is_a_fault):
    npu.synchronize = synchronize
    checkup = chip.Checkup()
    assert checkup.is_due()
    assert bool(checkup.late_error()) == is_a_fault
