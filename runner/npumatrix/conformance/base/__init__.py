"""What all parts of the suite share."""
