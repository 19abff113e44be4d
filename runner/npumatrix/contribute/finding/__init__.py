"""`find`: whether an API is covered, an upstream test needs a patch, or a new test is needed."""
