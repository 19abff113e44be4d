"""From tests to the table: which test is about which API, and what each cell shows."""
