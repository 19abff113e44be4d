"""Infers which APIs a test file is about, from its text alone."""

from npumatrix.subjects.inference import Subjects, infer, read

__all__ = ["Subjects", "infer", "read"]
