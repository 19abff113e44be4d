"""What a suite runs in: its sources, put together and patched, and the packages that they need."""
