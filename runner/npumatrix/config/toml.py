"""Reading a TOML file into a model, with errors that name the file, the key and a remedy."""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

import tomli
from pydantic import BaseModel, ConfigDict, ValidationError

from npumatrix.base import language
from npumatrix.base.errors import UsageError, suggestion
from npumatrix.config import limits
from npumatrix.messages.translation import tr, tr_later

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# The commonest of pydantic's rules, as we word them.
_RULES = (tr_later("must be a valid boolean"), tr_later("must be a valid integer"), tr_later("must be a valid number"))
M = TypeVar("M", bound=BaseModel)
# A file's content before it has been validated.
Document = dict[str, Any]
Key = tuple[str | int, ...]

# pydantic names the member of a union that it tried, which is no key of the user's.
_UNION_MEMBER = re.compile(r"(list|literal)\[|constrained-")


class TomlTable(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class _Number(float):
    """A float that remembers its spelling, since 2.10 and 2.1 are different versions."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def read(file: Path, model: type[M]) -> M:
    """Read a TOML file, and validate it."""
    return validate(parse(file), model, file)


def parse(file: Path) -> Document:
    """Read a TOML file without validating it."""
    try:
        return tomli.loads(read_text(file), parse_float=_Number)
    except tomli.TOMLDecodeError as error:
        hint = _look_alike(error.doc[error.pos : error.pos + 1])
        raise UsageError("{file}: not valid TOML: {error}.{hint}", file=file, error=error, hint=hint) from None
    except (ValueError, RecursionError) as error:
        raise UsageError("{file}: not valid TOML: {error}.", file=file, error=error) from None


def _look_alike(character: str) -> str:
    """Name a character that may look like a space, a quote or a comma, as those of a Chinese keyboard do."""
    if character.isascii():
        return ""
    return language.for_reader(
        " The character there is {name}. Use ASCII outside quotes.", name=unicodedata.name(character, ascii(character))
    )


def validate(document: Document, model: type[M], file: Path) -> M:
    """Turn a document into a model, or raise an error with a line for each mistake."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        lines = [f"{file}: {dotted(*key)}: {text}" for key, text in explain(error, model).items()]
        raise UsageError("\n".join(lines)) from None


def explain(error: ValidationError, model: type[BaseModel]) -> dict[Key, str]:
    """Return what is wrong with each key, and how to put it right."""
    mistakes: dict[Key, str] = {}
    for details in error.errors():
        key = tuple(part for part in details["loc"] if not _UNION_MEMBER.match(str(part)))
        with language.of_reader():
            mistakes.setdefault(key, _explain_one(details, key, model))
    return mistakes


def dotted(*parts: str | int) -> str:
    """Return a key as it is written in TOML."""
    written = ""
    for part in parts:
        if isinstance(part, int):
            written += f"[{part}]"
        elif re.fullmatch(r"[\w-]+", part):
            written += f".{part}"
        else:
            written += f'."{part}"'
    return written.removeprefix(".")


def read_text(file: Path) -> str:
    """Return a TOML file's text, without the mark that Windows editors put at the start of UTF-8."""
    try:
        with file.open("rb") as stream:
            content = stream.read(limits.LARGEST + 1)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.") from None
    limits.check_size(len(content), file)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError("{file}: line {line} is not UTF-8. Save the file as UTF-8.", file=file, line=line) from None


def _explain_one(error: "ErrorDetails", key: Key, model: type[BaseModel]) -> str:
    value = error["input"]
    match error["type"]:
        case "extra_forbidden" if isinstance(value, dict) and str(key[-1])[:1].isdigit():
            return tr('a name with dots needs quotes, as in [env."2.7.1"].')
        case "extra_forbidden":
            return tr("unknown key.{hint}", hint=suggestion(str(key[-1]), _keys_at(model, key[:-1])))
        case "missing":
            return tr("missing. Add this key.")
        case "string_type" if not isinstance(value, list | dict):
            spelling = getattr(value, "spelling", str(value).lower())
            return tr('{spelling} must be text. Put it in quotes: "{spelling}".', spelling=spelling)
        case "list_type" if isinstance(value, str):
            return tr("must be a list. Write [{value}].", value=json.dumps(value, ensure_ascii=False))
        case "string_type" if isinstance(value, list):
            return tr("must be one string, not a list. Remove the brackets.")
        case "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            return tr('"{value}" is not allowed.{hint}', value=value, hint=suggestion(str(value), choices))
        case "too_short" | "string_too_short":
            return tr("must not be empty.")
        case "model_type" | "dict_type":
            return tr("must be a table. Write [{key}] with its keys below it.", key=dotted(*key))
    rule = error["msg"].replace("Input should", "must").removeprefix("Value error, ")
    return tr("{rule} (found {value!r}).", rule=tr(rule), value=value)


def _keys_at(annotation: Any, key: Iterable[str | int]) -> list[str]:
    """Return the keys that the table at `key` may have."""
    for part in key:
        if get_origin(annotation) in (dict, list):
            annotation = get_args(annotation)[-1]
        else:
            annotation = _fields_by_key(annotation)[str(part)]
        if isinstance(annotation, UnionType):  # an optional table
            annotation = get_args(annotation)[0]
    return list(_fields_by_key(annotation))


def _fields_by_key(model: type[BaseModel]) -> dict[str, Any]:
    return {str(field.validation_alias or name): field.annotation for name, field in model.model_fields.items()}
