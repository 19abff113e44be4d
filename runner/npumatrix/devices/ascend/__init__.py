"""The Ascend host: CANN, npu-smi, and leases on chips."""
