"""The CPU, for reference runs."""

from collections.abc import Mapping, Sequence

from npumatrix.devices.ascend.cann import Cann
from npumatrix.devices.base import Device


class Cpu(Device):
    name = "cpu"

    def variables(self, cann: Cann | None, given: Mapping[str, str], runtime_ids: Sequence[int]) -> dict[str, str]:
        # Without CANN, loading torch_npu would make `import torch` fail.
        return {"NPUMATRIX_DEVICE": "cpu", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "CUDA_VISIBLE_DEVICES": ""}
