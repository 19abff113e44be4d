"""What the first run's experiments need of CANN and torch_npu, added to the toy torch. It stands in for `tbe`.

It behaves as the host guide assumes, except for each fault that a file in STAND_IN_STATE names.
"""

import contextlib
import os
import socket
import sys
import types
from pathlib import Path

import torch

STATE = Path(os.environ["STAND_IN_STATE"])
LARGEST_REAL_TENSOR = 1000
FIRST_PORT = 20032
imported_by = os.getpid()
variables_at_import = dict(os.environ)
plain_to = torch.Tensor.to
listeners = []


def has_fault(name):
    return (STATE / name).exists()


def chip():
    runtime_id = int(os.environ["ASCEND_RT_VISIBLE_DEVICES"].split(",")[0])
    return 1 - runtime_id if has_fault("swapped-ids") else runtime_id


class Vector(torch.Tensor):
    grad = None

    def __add__(self, other):
        return Vector([a + b for a, b in zip(self.data, other.data, strict=True)], "npu")

    def __mul__(self, other):
        product = Vector([a * b for a, b in zip(self.data, other.data, strict=True)], "npu")
        product.root = self
        return product

    def sum(self):
        total = super().sum()
        total.backward = self._backward_of_square
        return total

    def _backward_of_square(self):
        if has_fault("fork-breaks-autograd") and os.getpid() != imported_by:
            raise RuntimeError(f"autograd's threads are gone, says {os.environ.get('HUB_TOKEN')}")
        self.root.grad = self.root + self.root


def to(tensor, device):
    if os.environ.get("ACL_OP_INIT_MODE") == "0" and not has_fault("lazy-compiler"):
        sys.modules["te"] = types.ModuleType("te")
    return plain_to(tensor, device)


def ones(size, device="cpu"):
    if size > LARGEST_REAL_TENSOR:
        (STATE / f"user-of-{chip()}").write_text(str(os.getpid()))
    return Vector([1] * min(size, LARGEST_REAL_TENSOR), device)


def set_compile_mode(jit_compile):
    if has_fault("missing-package"):
        raise RuntimeError("error code is 500001. ModuleNotFoundError: No module named 'cloudpickle'")
    variables = variables_at_import if has_fault("folders-at-import") else os.environ
    for name in ("ASCEND_WORK_PATH", "ASCEND_PROCESS_LOG_PATH"):
        if name in variables:
            Path(variables[name], "written").touch()
    Path(os.environ["ASCEND_CACHE_PATH"], "kernel").touch(exist_ok=not has_fault("private-cache"))


def init_process_group(backend, meeting, timeout, world_size, rank):
    port = 0 if has_fault("any-port") else int(os.environ["HCCL_IF_BASE_PORT"]) + rank
    # Tests that run side by side have leases of their own, and so get the same ports.
    listeners.append(socket.create_server(("127.0.0.1", port), reuse_port=True))
    # The first block of ports goes to a job that runs alone.
    if has_fault("one-job-per-chip") and int(os.environ["HCCL_IF_BASE_PORT"]) != FIRST_PORT:
        raise RuntimeError("EJ0003: the device's port is in use")


def all_reduce(tensor):
    tensor.data = 2 * tensor.data[0]


def nothing(*_):
    pass


# The toy torch_npu imports tbe at once, whereas the real one leaves that to the compiler's start.
os.register_at_fork(after_in_child=lambda: sys.modules.pop("tbe", None))
torch.Tensor.to = to
torch.ones = ones
torch.tensor = lambda data, device="cpu", requires_grad=False: Vector(data, device)
torch.rand = lambda size, device: Vector([0.5] * size, device)
torch.distributed = types.SimpleNamespace(
    init_process_group=init_process_group, all_reduce=all_reduce, destroy_process_group=nothing
)
vars(torch.npu).update(
    set_compile_mode=set_compile_mode,
    set_device=nothing,
    synchronize=nothing,
    Stream=object,
    stream=contextlib.nullcontext,
)
