"""Run on the simulator by test_real_torch.py, with torch patched as upstream's adapted tests patch it."""

import pytest
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests, ops
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db, modules
from torch.testing._internal.common_optimizers import optim_db, optims
from torch.testing._internal.common_utils import TestCase
from torch_npu.contrib import transfer_to_npu  # noqa: F401

api = pytest.mark.api


@api("torch.jit.script")
def test_stub():
    torch.jit.script(torch.nn.Linear(1, 1).cuda())


@api("torch.zeros", "torch.ones")
def test_wrapped_factory():
    torch.zeros(1, device="cuda")


@api("torch.Generator.get_state")
def test_cloned_generator():
    torch.Generator("cuda").clone_state().get_state()


class TestEntries(TestCase):
    @ops([op for op in op_db if op.name in ("sin", "T", "nn.functional.dropout")], allowed_dtypes=[torch.float16])
    def test_operator(self, device, dtype, op):
        op(torch.ones(2, 2, dtype=dtype).npu())

    @modules([info for info in module_db if info.module_cls is torch.nn.ELU], allowed_dtypes=[torch.float32])
    def test_module(self, device, dtype, module_info, training):
        module_info.module_cls()(torch.ones(2).npu())

    @optims([info for info in optim_db if info.optim_cls is torch.optim.Adam], dtypes=[torch.float32])
    def test_optimizer(self, device, dtype, optim_info):
        self.skipTest("its entry is known all the same")


instantiate_device_type_tests(TestEntries, globals())
