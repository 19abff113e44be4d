"""On which torch / torch_npu versions does this API work on the NPU?"""

__version__ = "0.1.0"
