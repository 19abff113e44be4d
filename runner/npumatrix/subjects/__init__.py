"""Infers which APIs a test file is about, from its text alone."""

from npumatrix.subjects.inference import infer

__all__ = ["infer"]
