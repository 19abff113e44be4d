"""The journal of what happened, the run that is read from it, and JUnit in and out."""
