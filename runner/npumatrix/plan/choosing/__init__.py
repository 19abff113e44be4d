"""Which of a suite's files and tests run."""
