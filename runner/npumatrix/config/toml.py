"""Reading a TOML file into a model, with errors that name the file, the key and a remedy."""

import codecs
import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

from npumatrix.errors import UsageError, suggestion

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

M = TypeVar("M", bound=BaseModel)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class _Number(float):
    """Remembers its spelling, since 2.10 and 2.1 are different versions."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def read(file: Path, model: type[M]) -> M:
    try:
        raw = file.read_bytes()
        encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        return model.model_validate(tomllib.loads(raw.decode(encoding), parse_float=_Number))
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{file}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file}: not valid TOML: {error}.") from None
    except ValidationError as error:
        mistakes: dict[str, str] = {}
        for details in error.errors():
            mistakes.setdefault(*_explain(details, model))
        raise UsageError("\n".join(f"{file}: {key}: {text}" for key, text in mistakes.items())) from None


def dotted(*parts: str | int) -> str:
    """A key as it is written in TOML."""
    quoted = (f"[{p}]" if isinstance(p, int) else f".{p}" if re.fullmatch(r"[\w-]+", p) else f'."{p}"' for p in parts)
    return "".join(quoted).lstrip(".")


def _explain(error: "ErrorDetails", model: type[BaseModel]) -> tuple[str, str]:
    # pydantic names the member of a union that it tried, which is no key of the user's.
    location = [part for part in error["loc"] if not re.match(r"(list|literal)\[|constrained-", str(part))]
    key, value, kind = dotted(*location), error["input"], error["type"]
    if kind == "extra_forbidden":
        if isinstance(value, dict) and str(location[-1])[:1].isdigit():
            return key, 'a name with dots needs quotes, as in [env."2.7.1"].'
        return key, f"unknown key.{suggestion(str(location[-1]), _keys_at(model, location[:-1]))}"
    if kind == "missing":
        return key, "missing. Add this key."
    if kind == "string_type" and not isinstance(value, list | dict):
        spelling = getattr(value, "spelling", str(value).lower())
        return key, f'{spelling} must be text. Put it in quotes: "{spelling}".'
    if kind == "list_type" and isinstance(value, str):
        return key, f"must be a list. Write [{json.dumps(value, ensure_ascii=False)}]."
    if kind == "literal_error":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        return key, f'"{value}" is not allowed.{suggestion(str(value), choices)}'
    if kind in ("too_short", "string_too_short"):
        return key, "must not be empty."
    if kind in ("model_type", "dict_type"):
        return key, f"must be a table. Write [{key}] with its keys below it."
    return key, f"{error['msg'].replace('Input should', 'must').removeprefix('Value error, ')} (found {value!r})."


def _keys_at(model: Any, location: Iterable[str | int]) -> list[str]:
    for part in location:
        model = get_args(model)[-1] if get_origin(model) else model.model_fields[part].annotation
    return [field.alias or name for name, field in model.model_fields.items()]
