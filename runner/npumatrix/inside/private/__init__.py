"""Every private interface of pytest, Python and torch that a test process relies on, each with its reason.

Any release of theirs may drop one. Code that finds one gone calls `report_missing`, which becomes a warning of the run.
"""

from __future__ import annotations

# The name of each missing interface, and what is lost without it.
missing: dict[str, str] = {}


def report_missing(name: str, consequence: str) -> None:
    """Note that a private interface is absent. `consequence` ends the sentence "..., so"."""
    missing[name] = consequence
