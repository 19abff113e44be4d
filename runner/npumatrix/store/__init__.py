"""The journal of what happened, and the run that is read from it."""
