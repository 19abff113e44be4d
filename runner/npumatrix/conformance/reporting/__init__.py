"""Makes pytest outcomes of verdicts, and explains a failure."""
