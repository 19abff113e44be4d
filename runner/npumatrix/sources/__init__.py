"""Checkouts, and the patches that are applied to them."""
