"""Putting "#" for what differs from night to night while a failure stays the same."""

import re
from pathlib import PurePosixPath

_LONGEST, _KEPT_OF_START, _KEPT_OF_END = 400, 280, 110

_PATH = re.compile(r"(?<![\w.#])/[\w.+@=-]+(?:/[\w.+@=-]*)+")
_TEMPORARY_FOLDER = re.compile(r"/(?:te?mp|scratch|shm|pytest-)", re.IGNORECASE)
_MADE_UP_NAME = re.compile(
    r"""
      \b0x[0-9a-fA-F]+                                  # an address
    | \b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b
    | (?<![\d.])\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{6,}\b    # a commit or a digest
    | \b(?=[a-z]*\d)[a-z0-9]{32,}\b                     # the key of one of torch's caches
    | tmp[a-z0-9_]{8}\b                                 # from `tempfile`
    | (?<=___torch_mangle_)\d+
    | (?<=[a-z\d]_)\d+(?=_[A-Z]\w+\])                    # CANN counts its calls: [aclnnTopk_1390_TopkV2]
    | \b\d{4}-\d\d-\d\d[T -]\d\d:\d\d[\d:.]*
    | \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?[ ](?:\d+[ ])?[A-Z][a-z]{2}(?=[ ]+\d)
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(
    r"""
      (?P<code>                                         # it says what went wrong, and so it stays
          (?i:code|errno|status|signal)(?:[ ]is)?[ :=]{1,3}-?\d+\b(?!\.\d)
        | (?i:error|ret|result|failed|with)[ :=,]{1,3}[1-5]\d{5}\b(?!\.\d)
      )
    | (?i:(?<=pid)|(?<=pid_)|(?<=rank)|(?<=port))\d+
    | -?\b\d+(?:\.\d*)?(?:e[+-]?\d+)?
    """,
    re.VERBOSE,
)
# How many values are printed, and where pytest cuts them short, depends on their digits.
_ROW_OF_VALUES = re.compile(r"#(?:[-+\s,.\[\]ej]*#)+")
_RANDOM_PARAMETER = re.compile(r"-?\d+\.\d{6,}(?:e[+-]?\d+)?|(?:(?<=seed=)|(?<=pid=)|(?<=port=))\d{3,}")
_PRINTED_ARRAY = re.compile(r"\b(?:tensor|array)\([^()]*")


def of_error(text: str) -> str:
    """Return an error without its numbers, addresses, times and folders. Error codes stay."""
    masked = _one_line(_without_numbers(_without_names(text)))
    if len(masked) <= _LONGEST:
        return masked
    # Its end is kept too, as a traceback that is quoted on one line has its error there.
    return f"{masked[:_KEPT_OF_START].rstrip()} … {masked[-_KEPT_OF_END:].lstrip()}"


def of_subtest(description: str) -> str:
    """Return a subtest's parameters without their random values. Other numbers stay, as they tell subtests apart."""
    text = _RANDOM_PARAMETER.sub("#", _without_names(description))
    return _one_line(_PRINTED_ARRAY.sub(_without_fractions, text))


def _without_fractions(array: re.Match[str]) -> str:
    return re.sub(r" *-?\d+\.\d{4,}(?:e[+-]?\d+)?", "#", array[0])


def _without_names(text: str) -> str:
    return _MADE_UP_NAME.sub("#", _PATH.sub(_without_folder, text))


def _without_folder(found: re.Match[str]) -> str:
    """Keep a file's name, as one missing library is not another. A temporary file's name is made up, though."""
    path = PurePosixPath(found[0].rstrip("."))
    if not path.suffix[1:2].isalpha() and ".so" not in path.suffixes:
        return "#"
    if _TEMPORARY_FOLDER.search(found[0]) and not path.name.startswith("lib"):
        return f"#{path.suffix}"
    return f"#/{path.name}"


def _without_numbers(text: str) -> str:
    return _ROW_OF_VALUES.sub("#", _NUMBER.sub(lambda number: number["code"] or "#", text)).replace("[ #", "[#")


def _one_line(text: str) -> str:
    return " ".join(text.split())
