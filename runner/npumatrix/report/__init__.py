"""Renderers. They read only the store and the judgements made on it."""
