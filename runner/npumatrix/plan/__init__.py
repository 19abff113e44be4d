"""What to run where."""
