"""Merges a contributor's change into another version's copy of a file, for `port` and `--overlay`."""
