"""A contributor's tools around a run: finding tests, and checking and exporting patches."""
