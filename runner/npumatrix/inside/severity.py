"""The order of outcomes. It is apart from `wire`, which is slow to import, since reading a run needs it too."""

# Where a test has several outcomes, over phases, subtests or processes, the worst one stands.
OUTCOMES_BEST_FIRST = ("not-run", "passed", "xfailed", "skipped", "failed", "error", "timeout", "crashed")
