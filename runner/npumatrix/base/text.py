"""Making other people's text safe to store and to show."""

import re

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drop colours, and spell out whatever a terminal would obey or XML would refuse."""
    if text.replace("\n", "").isprintable():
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
