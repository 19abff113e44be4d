"""Chooses among torch's samples, and derives from them the kinds of input that break kernels. Start at `plan`."""
