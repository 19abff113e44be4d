"""Finds the APIs that a test is about."""
