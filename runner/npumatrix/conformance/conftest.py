from __future__ import annotations

import os

import pytest
import torch


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "api(*names, dtype): the APIs and the dtype that a test is about")
    # The samples use deprecated APIs on purpose, and would warn thousands of times.
    config.addinivalue_line("filterwarnings", "ignore::UserWarning")
    config.addinivalue_line("filterwarnings", "ignore::FutureWarning")


@pytest.fixture(scope="session")
def device() -> torch.device:
    if os.environ.get("NPUMATRIX_DEVICE") == "cpu" or not hasattr(torch, "npu"):
        pytest.skip("it needs an NPU: comparing the CPU with itself shows nothing")
    return torch.device("npu")
