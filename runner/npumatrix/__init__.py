"""On which torch / torch_npu versions does this API work on the NPU?"""

from npumatrix import aliases

__version__ = "0.1.0"

aliases.install()
