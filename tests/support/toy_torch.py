"""Just enough of torch for the probe, the health check and the observer. Installed as a stand-in only."""

import contextlib
import os
import sys
import types
from pathlib import Path

poisoned = False
_imported_by = os.getpid()


def _is_broken():
    state = Path(os.environ["STAND_IN_STATE"])
    no_fork = (state / "no-fork").exists() and os.getpid() != _imported_by
    return poisoned or no_fork or (state / f"broken-{os.environ['ASCEND_RT_VISIBLE_DEVICES']}").exists()


class Tensor:
    def __init__(self, data, device="cpu"):
        self.data = data
        self.device = types.SimpleNamespace(type=device.partition(":")[0])
        if self.device.type == "npu" and not npu.started:
            if native := sys.modules.get("torch_npu._C"):
                native._npu_init()
            npu.started = True

    def to(self, device):
        return Tensor(self.data, device)

    def cpu(self):
        return self.to("cpu")

    def sum(self):
        return Tensor(0 if _is_broken() else sum(self.data), self.device.type)

    def __matmul__(self, other):
        columns = list(zip(*other.data, strict=True))
        product = [[sum(a * b for a, b in zip(row, column, strict=True)) for column in columns] for row in self.data]
        return Tensor([] if _is_broken() else product, self.device.type)

    def tolist(self):
        return self.data

    item = tolist


class Generator:
    def __init__(self, device):
        self.device = ones(1, device).device

    def clone_state(self):
        return Generator(self.device.type)


def ones(size, device="cpu"):
    return Tensor([1] * size, device)


def neg(values):
    return Tensor([-value for value in values.data], values.device.type)


def flip(values):
    return Tensor(values.data[::-1], values.device.type)


tensor = Tensor
nn = types.SimpleNamespace(Module=type("Module", (), {}))
_C = types.SimpleNamespace(DisableTorchFunction=contextlib.nullcontext)
npu = types.SimpleNamespace(
    started=False,
    is_initialized=lambda: npu.started,
    device_count=lambda: len(os.environ["ASCEND_RT_VISIBLE_DEVICES"].split(",")),
)
