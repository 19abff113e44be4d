"""Environments: a venv or an image for each pair, and how a process starts in one."""
