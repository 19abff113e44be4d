"""Checking a host before it is used."""
