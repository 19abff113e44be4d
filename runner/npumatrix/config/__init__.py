"""matrix.toml, read into validated models."""
