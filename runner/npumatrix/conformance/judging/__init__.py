"""Compares the device with the CPU. Start at `cases`."""
