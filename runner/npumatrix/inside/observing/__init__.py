"""Watching which APIs a test calls, and on which device they work."""
