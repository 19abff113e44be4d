"""Judgements on a stored run: which test is about which API, the table, what changed, and sign-off."""
