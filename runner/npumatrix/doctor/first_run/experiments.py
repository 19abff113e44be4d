"""The small programs that the checks run on a chip. They run in the tested environment, as a file of pytest tests.

Each process runs one of them. It tells the runner what it saw with `tell`, and waits to be looked at with `pause`.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch_npu  # noqa: F401
from npumatrix_inside.device import chip

# The Python side of CANN's operator compiler.
_COMPILER_PACKAGES = frozenset({"tbe", "te", "te_fusion"})
_FLOATS_PER_MB = 1 << 18
_POLL_SECONDS = 0.01
_LONGEST_MEETING = timedelta(minutes=2)


def own_folder() -> Path:
    return Path(os.environ["FIRST_RUN_FOLDER"])


def tell(**facts: object) -> None:
    (own_folder() / "facts.json").write_text(json.dumps(facts))


def pause() -> None:
    """Keep all that this process holds, until the runner has looked at the host."""
    (own_folder() / "paused").touch()
    while not (own_folder() / "resume").exists():
        time.sleep(_POLL_SECONDS)


def test_work() -> None:
    """Use what a fork could have broken: the task queue, autograd's threads, a second stream and the generator."""
    weights = torch.tensor([1.0, 2.0], device="npu", requires_grad=True)
    (weights * weights).sum().backward()
    assert weights.grad.tolist() == [2.0, 4.0]

    with torch.npu.stream(torch.npu.Stream()):
        draws = torch.rand(1000, device="npu")
    torch.npu.synchronize()
    assert 400 < draws.sum().item() < 600
    tell(shared_memory_gb=shutil.disk_usage("/dev/shm").total >> 30)


def test_probe() -> None:
    """Do what a probe does, and tell which of the compiler's packages it loads."""
    before = _COMPILER_PACKAGES.intersection(sys.modules)
    chip.probe(1)
    after = _COMPILER_PACKAGES.intersection(sys.modules)
    tell(loaded_before=sorted(before), loaded_by_probe=sorted(after - before))


def test_compile() -> None:
    """Compute with operators that CANN compiles on the spot."""
    # CANN's work files go to the current folder by default, and a job starts in its ASCEND_WORK_PATH.
    os.chdir(own_folder())
    torch.npu.set_compile_mode(jit_compile=True)
    values = torch.ones(37, device="npu")
    assert ((values + values) * values).sum().item() == 74
    pause()


def test_hold_memory() -> None:
    """Hold enough of the chip's memory for npu-smi to show it."""
    held = torch.ones(int(os.environ["FIRST_RUN_MB"]) * _FLOATS_PER_MB, device="npu")
    torch.npu.synchronize()
    pause()
    del held


def test_all_reduce() -> None:
    """Be one of two ranks that add up a number through HCCL, and tell on which ports this one listened."""
    rank = int(os.environ["FIRST_RUN_RANK"])
    torch.npu.set_device(rank)
    # The ranks meet through a file, so that every port in this process is CANN's.
    meeting = f"file://{os.environ['FIRST_RUN_MEETING']}"
    with _listening_ports() as ports:
        torch.distributed.init_process_group("hccl", meeting, timeout=_LONGEST_MEETING, world_size=2, rank=rank)
        total = torch.ones(1, device="npu")
        torch.distributed.all_reduce(total)
        assert total.item() == 2
    tell(base_port=int(os.environ["HCCL_IF_BASE_PORT"]), ports=sorted(ports))
    pause()
    torch.distributed.destroy_process_group()


@contextmanager
def _listening_ports() -> Iterator[set[int]]:
    """Collect the TCP ports on which this process listens during the block. HCCL may close one once the ranks meet."""
    import psutil  # only a real CANN is sure to bring it

    ports: set[int] = set()
    done = threading.Event()

    def look() -> None:
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN:
                ports.add(connection.laddr.port)

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            look()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield ports
    finally:
        done.set()
        watcher.join()
    look()
