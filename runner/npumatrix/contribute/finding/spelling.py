"""Guesses the API that a misspelt name stands for, from the names that some test files use."""

import difflib
import re
from collections.abc import Sequence

from npumatrix.inside.linking import leaf
from npumatrix.subjects.uses import MODULE, TENSOR, is_class, members_of

_LIKENESS = 0.8


def likely_meant(api: str, sources: Sequence[bytes]) -> str:
    """Return a similar name that the files use, or "" if they know every part of this one or nothing like it."""
    parts = api.split(".")
    for place in range(1, len(parts)):
        known = _names_below(".".join(parts[:place]), sources)
        if parts[place] not in known:
            parts[place] = next(iter(difflib.get_close_matches(parts[place], known, 1, _LIKENESS)), parts[place])
    meant = ".".join(parts)
    return "" if meant == api else meant


def _names_below(owner: str, sources: Sequence[bytes]) -> set[str]:
    if owner in (TENSOR, MODULE):
        return set(members_of(owner))
    name = leaf(owner).encode()
    # A member is called on an instance, so any attribute in a file that names the class may be one.
    pattern = re.compile(rb"\.(\w+)" if is_class(owner) else rb"%s(?:\.| import )(\w+)" % re.escape(name))
    found: set[bytes] = set()
    for source in sources:
        if name in source:
            found.update(pattern.findall(source))
    return {word.decode() for word in found}
