"""Finding secrets in environment variables, and hiding them in a text.

It is here because a test process cuts long texts, and a secret has to be hidden while it is still whole.
"""

from __future__ import annotations

import base64
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"
# Hiding every "1" or "true" would ruin the logs. A shorter secret is hidden only where it follows its name.
_SHORTEST = 6

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PASSCODE|CREDENTIAL|AUTHORIZATION|COOKIE|WEBHOOK|SSHPASS)S?(_|\d|$)"
    r"|(API|ACCESS|PRIVATE|SECRET)_?KEY|AUTH_CONFIG|CONNECTION_STRING|(_|DB)(PWD|PASS)(_?\d+)?$"
    r"|(^|_)(KEY|AUTH|PASS|PW|PAT|AK|SK|JWT|CREDS)(_?\d+)?$",
    re.IGNORECASE,
)
# These only look secret. They hold a limit, a public name, or the place of a secret.
_PUBLIC_NAME = re.compile(
    r"(^|_)(MAX|MIN|NUM)_\w*TOKENS$|(PROJECT|PUBLIC|CACHE|SORT|ISSUE)_KEY$|_(FILE|PATH|DIR|TYPE|NAME|TIMEOUT)$",
    re.IGNORECASE,
)
_FLAGS = ("true", "false", "enabled", "disabled", "required", "optional")
# A value such as a proxy's: user:password@host:port, with a scheme or without.
_LOGIN = re.compile(r"(?:\w[\w+.-]*://)?(?P<login>[^\s:/@]*:(?!//)(?P<password>\S+))@[\w.\[\]-]+(?::\d+)?/?")
# A secret within a longer value, such as a list of indexes, a header or a program's options.
_WITHIN_VALUE = (
    re.compile(r"://[^/\s:]*:([^/\s]+)@"),
    re.compile(r"https?://([^/\s:]+)(?::x-oauth-basic|:)?@"),
    re.compile(r"(?:password|passwd|pwd|token|secret|api_?key|signature)=([^\s&;\"']+)", re.IGNORECASE),
    re.compile(r"(?:^|authorization: *)(?:bearer|basic) +(\S+)", re.IGNORECASE),
)
_URL_USER = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
_URL_QUERY = re.compile(r"([?&][\w.-]{0,40}(?:token|key|secret|password|signature|sig)=)[^&\s\"']+", re.IGNORECASE)
# Where pytest, unittest or we have left a part of a text out.
_CUT = re.compile(r"(\.\.\.|…|\[\d+ chars\]|\n\[\d+ \w+ left out\]\n)")


class Secrets:
    """The secrets that some variables hold, in every form in which a program is likely to print them."""

    def __init__(self, variables: Iterable[Mapping[str, str]]) -> None:
        whole: set[str] = set()
        after_name: set[str] = set()
        for mapping in variables:
            for name, value in mapping.items():
                whole.update(secret for secret in _secrets_in(name, value) if len(secret) >= _SHORTEST)
                if 0 < len(value) < _SHORTEST and _is_secret(name, value):
                    after_name.add(rf"({re.escape(name)}[\"']?\s*[=:]\s*[\"']?){re.escape(value)}(?!\w)")
        # Longest first, since one may be a part of another.
        self._forms = sorted({form for secret in whole for form in _forms_of(secret)}, key=lambda f: (-len(f), f))
        self._after_name = [re.compile(pattern) for pattern in after_name]

    def hide(self, text: str) -> str:
        """Return a text without these secrets, and without the credentials of any URL."""
        if len(text) < _SHORTEST:
            return text
        for form in self._forms:
            text = text.replace(form, HIDDEN)
        for pattern in self._after_name:
            text = pattern.sub(rf"\1{HIDDEN}", text)
        if self._forms:
            text = "".join(map(self._hide_remains, _CUT.split(text)))
        if "://" in text:
            text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(HIDDEN, text))
        return text

    def _hide_remains(self, piece: str) -> str:
        """Hide the start of a secret at the end of a piece of text, and the end of one at its start."""
        for form in self._forms:
            start = piece.find(form[:_SHORTEST], -len(form))
            if start >= 0 and form.startswith(piece[start:]):
                piece = piece[:start] + HIDDEN
            last = piece.rfind(form[-_SHORTEST:], 0, len(form))
            if last >= 0 and form.endswith(piece[: last + _SHORTEST]):
                piece = HIDDEN + piece[last + _SHORTEST :]
        return piece


def _is_secret(name: str, value: str) -> bool:
    if not _SECRET_NAME.search(name) or _PUBLIC_NAME.search(name) or value.lower() in _FLAGS:
        return False
    is_place_of_secret = value.startswith("/") and os.path.exists(value)
    return not is_place_of_secret


def _secrets_in(name: str, value: str) -> Iterator[str]:
    """Yield the parts of a variable's value that are secret."""
    if _is_secret(name, value):
        yield value
        # Logs are written line by line.
        yield from map(str.strip, value.splitlines())
    found = [secret for pattern in _WITHIN_VALUE for secret in pattern.findall(value)]
    if login := _LOGIN.fullmatch(value):
        found += login.group("login", "password")
    yield from found
    yield from map(unquote, found)


def _forms_of(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogateescape")
    escaped = _escapings(secret) | {repr(raw)[2:-1]}
    # An error that quotes another error escapes it again.
    escaped_twice = {again for form in escaped for again in _escapings(form)}
    quoted = {quote(raw), quote(raw, safe=""), quote_plus(raw), html.escape(secret), secret.replace("'", "'\"'\"'")}
    return {secret, *escaped, *escaped_twice, *quoted, *_in_base64(raw)}


def _escapings(text: str) -> set[str]:
    """Return a text as it stands between the quotes of Python and of JSON."""
    # Python escapes ' only in a string that also has ".
    in_longer_string = repr(f'{text}"')[1:-2]
    quoted = (repr(text), ascii(text), json.dumps(text), json.dumps(text, ensure_ascii=False))
    return {in_longer_string, *(form[1:-1] for form in quoted)}


def _in_base64(raw: bytes) -> Iterator[str]:
    """Yield a secret's encoding, and the characters that it alone decides at each place in a longer encoded text."""
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        for bytes_before, characters_shared in enumerate((0, 2, 3)):
            padded = bytes(bytes_before) + raw
            yield encode(padded).decode()[characters_shared : len(padded) * 4 // 3]
