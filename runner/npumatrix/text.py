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
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", " ")


def headline(text: str, width: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= width else line[: width - 1] + "…"


def last_lines(text: str, count: int = 15) -> str:
    return "\n".join(text.strip().splitlines()[-count:])


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def slug(name: str) -> str:
    """A file name that CANN accepts too: no spaces, "+" or "="."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._")[-80:] or "_"


class Redactor:
    """Hides credentials in URLs, and the values of variables whose names say that they are secret."""

    def __init__(self, variables: Iterable[Mapping[str, str]]) -> None:
        secrets = set()
        for name, value in (item for mapping in variables for item in mapping.items()):
            if _SECRET_NAME.search(name):
                secrets.update([value, *value.splitlines()])
            for user in _URL_USER.findall(value):
                password = user.rpartition(":")[2]
                secrets.update([password, unquote(password)])
        self._secrets = sorted((s for s in secrets if len(s) >= _SHORTEST_SECRET), key=len, reverse=True)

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
            return {key: item if key in _OUR_WORDS else self.scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(item) for item in value]
        return value
