"""Asking the chip to compute, since only a right answer shows that it works."""

from __future__ import annotations

import importlib
import sys

from ..channel import Channel


def probe(chips: int, channel: Channel, forked: bool) -> None:
    torch = importlib.import_module("torch")
    importlib.import_module("torch_npu")
    channel.send("imported")
    if forked and torch.npu.is_initialized():
        raise RuntimeError("an import initialised the NPU before the fork")
    if torch.npu.device_count() != chips:
        raise RuntimeError(f"no chip computes: torch_npu counts {torch.npu.device_count()} devices, not {chips}")
    for index in range(chips):
        matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]]).to(f"npu:{index}")
        product = matrix @ matrix
        if product.device.type != "npu" or product.cpu().tolist() != [[7.0, 10.0], [15.0, 22.0]]:
            raise RuntimeError(f"npu:{index} computed a wrong result: {product!r}")


def sickness() -> str:
    """Why this process can no longer compute on its chip. After a fatal error, operators are dropped silently."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or "torch_npu" not in sys.modules or not torch.npu.is_initialized():
            return ""
        total = torch.ones(4, device="npu").sum().item()
    except Exception as error:
        return f"the chip no longer computes: {error}"
    return "" if total == 4 else f"the chip summed four ones to {total}"
