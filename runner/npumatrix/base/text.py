"""Making other people's text safe to store and to show."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY)S?(_|$)|(^|_)(KEY|AUTH|PASS|PAT|AK|SK)$|ACCESS_KEY",
    re.IGNORECASE,
)
_URL_USER = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
_URL_QUERY = re.compile(r"([?&][\w.-]{0,40}(?:token|key|secret|password|signature|sig)=)[^&\s\"']+", re.IGNORECASE)
# Hiding every "1" or "true" would ruin the logs and protect nothing.
_SHORTEST_SECRET = 6
HIDDEN = "***"
# Fields that hold only fixed words and configured names, which a password could happen to equal.
_OUR_WORDS = frozenset(
    {"event", "outcome", "earlier", "phase", "start", "device", "env", "envs", "suite", "suites", "code"}
    | {"returned_on", "raised_on", "aspect", "finding"}
)


def printable(text: str) -> str:
    """Drop colours, and spell out whatever a terminal would obey or XML would refuse."""
    if text.isprintable():
        return text
    plain = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), plain)


def one_line(text: str) -> str:
    """Return a printable text with its line breaks spelled out."""
    if text.isprintable():
        return text
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def headline(text: str, width: int = 200) -> str:
    """Return a text's first line, cut to a width."""
    line = text.strip().partition("\n")[0]
    if len(line) <= width:
        return line
    return line[: width - 1] + "…"


def last_lines(text: str, count: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, as in "1 test" and "2 patches"."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith(("ch", "sh", "ss")):
        return f"{count} {noun}es"
    return f"{count} {noun}s"


def slug(name: str) -> str:
    """Return a file name that CANN accepts too: no spaces, "+" or "="."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._")[-80:] or "_"


def _secrets_in(name: str, value: str) -> list[str]:
    """Return the parts of a variable's value that are secret."""
    secrets = []
    if _SECRET_NAME.search(name):
        secrets += [value, *value.splitlines()]
    for user in _URL_USER.findall(value):
        password = user.rpartition(":")[2]
        secrets += [password, unquote(password)]
    return secrets


class Redactor:
    """Hides credentials in URLs, and the values of variables whose names say that they are secret."""

    def __init__(self, variables: Iterable[Mapping[str, str]]) -> None:
        secrets = set()
        for mapping in variables:
            for name, value in mapping.items():
                secrets.update(_secrets_in(name, value))
        long_enough = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        # Longest first, since one secret may be a part of another.
        self._secrets = sorted(long_enough, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        if "://" in text:
            text = _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_USER.sub(HIDDEN, text))
        return text

    def scrub(self, value: Any) -> Any:
        """Redact every string in JSON-like data, and make it printable."""
        if isinstance(value, str):
            return printable(self(value))
        if isinstance(value, dict):
            scrubbed = dict(value)
            for key in value.keys() - _OUR_WORDS:
                scrubbed[key] = self.scrub(value[key])
            return scrubbed
        if isinstance(value, list | tuple):
            return [self.scrub(item) for item in value]
        return value
