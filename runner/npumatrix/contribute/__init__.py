"""A contributor's tools around a run: finding tests, checking and exporting patches, checking the support docs."""
