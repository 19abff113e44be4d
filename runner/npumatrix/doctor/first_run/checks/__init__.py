"""One function for each assumption. It takes a Bench, and returns an Answer or raises CannotCheckError."""
