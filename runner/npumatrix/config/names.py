"""Telling apart the kinds of text that a matrix holds: names, URLs, paths and dates."""

import re

from npumatrix.messages.translation import tr_later

PATH_RULE = tr_later("Relative paths start at this file's folder.")
NAME_RULE = tr_later("a name has up to 64 letters, digits, spaces and _ . + @ -, and starts with a letter or digit.")

CALENDAR_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:+Z-]+)?")
RELATIVE_DATE = re.compile(r"\d+[ .](hour|day|week|month|year)s?[ .]ago|yesterday")


def is_local_package(package: str) -> bool:
    """Tell a path from a requirement."""
    if "://" in package:
        return False
    return package.startswith((".", "/", "~")) or package.endswith((".whl", ".tar.gz"))


def is_url(repository: str) -> bool:
    """Tell a URL, or git's `host:path`, from a local path."""
    return bool(re.match(r"\w[\w+.-]*://|[^/:]+:", repository))


def is_name(name: str) -> bool:
    """Return whether a name is safe to use as part of a path."""
    return bool(re.fullmatch(r"\w[\w .+@-]{0,63}", name))


def is_api_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def is_date(since: str) -> bool:
    """Tell a date from a ref."""
    return bool(CALENDAR_DATE.fullmatch(since) or RELATIVE_DATE.fullmatch(since))
