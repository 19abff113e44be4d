"""Signing off a release, and the evidence that is kept of it."""
