"""What a change is, and which tests it can affect."""
