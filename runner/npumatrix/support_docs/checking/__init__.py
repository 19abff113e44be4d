"""Checking the support docs against a run, and writing a run's results into them."""
