"""torch_npu's support docs: reading and editing their pages, and checking them against a run."""
