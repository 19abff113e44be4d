"""Running one test file under pytest, as its author would run it, and reporting each test."""
