"""Asking the device that a test process computes on how it is doing."""
