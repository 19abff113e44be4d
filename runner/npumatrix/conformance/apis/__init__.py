"""Makes the cases of each family of APIs."""
