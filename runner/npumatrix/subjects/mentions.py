"""Finds the listed APIs that a file might test, for when it cannot be collected."""

import re
from collections.abc import Iterable

from npumatrix.inside.linking import leaf, words
from npumatrix.subjects import syntax
from npumatrix.subjects.uses import FileUses


def mentioned_in(text: str, apis: Iterable[str]) -> tuple[str, ...]:
    """Return the APIs whose names the text has, unless it uses a name only for something else, as in `logger.log`."""
    identifiers = set(re.findall(r"\w+", text))
    test_names: list[str] = []
    for name in identifiers:
        if name.lower().startswith("test"):
            test_names.extend(words(name))
            test_names.append("|")
    in_test_names = f" {' '.join(test_names)} "

    mentioned = [api for api in apis if leaf(api) in identifiers or f" {' '.join(words(leaf(api)))} " in in_test_names]
    tree = syntax.parse(text.encode(errors="replace")) if mentioned else None
    if tree is None:
        return tuple(mentioned)
    uses = FileUses(tree).everything()
    return tuple(api for api in mentioned if not uses.has_only_namesakes_of(api))
