"""Which job runs next, and for how long: turns, parts of long files, and tests that need more chips."""
