"""One function for each assumption. It takes a Bench, and returns a Finding or raises CannotCheckError."""
