import pytest
import torch


@pytest.fixture
def device():
    """The NPU on an NPU run, and the CPU on a reference run."""
    accelerator = torch.accelerator.current_accelerator()
    return accelerator.type if accelerator else "cpu"


@pytest.fixture
def npu(device):
    if device != "npu":
        pytest.skip("this expectation holds only on the NPU")
    return device
