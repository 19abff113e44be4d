"""`extends`: laying one matrix over another.

Tables are merged key by key, and any other value replaces the one below it. The documents are merged before they are
validated, so a file may state only the keys that it changes.
"""

import copy
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from npumatrix.base import files
from npumatrix.base.errors import UsageError, suggestion
from npumatrix.base.language import for_reader
from npumatrix.config import toml
from npumatrix.config.names import PATH_RULE, is_local_package, is_url
from npumatrix.config.toml import Document, Key

# The keys that hold paths, where "*" is any name, and how to tell a path from the key's other forms.
_PATH_KEYS: dict[tuple[str, ...], Callable[[str], bool]] = {
    ("cann", "set_env"): bool,
    ("defaults", "set_env"): bool,
    ("defaults", "packages"): is_local_package,
    ("defaults", "python"): lambda python: "/" in python,
    ("env", "*", "set_env"): bool,
    ("env", "*", "packages"): is_local_package,
    ("env", "*", "python"): lambda python: "/" in python,
    ("env", "*", "torch_npu"): is_local_package,
    ("suite", "*", "apis_from"): bool,
    ("source", "*", "path"): bool,
    ("source", "*", "git"): lambda repository: bool(repository) and not is_url(repository),
}
# Stating one of these keys drops the inherited keys that do not go with it.
_REPLACES = {
    ("source", "path"): ("git", "ref"),
    ("source", "git"): ("path",),
    ("suite", "apis"): ("apis_from",),
    ("suite", "added_since"): ("changed_since",),
    ("suite", "changed_since"): ("added_since",),
}


class Layer(NamedTuple):
    file: Path
    document: Document


def read_layers(file: Path) -> list[Layer]:
    """Read a matrix, then the one that it extends, and so on."""
    layers = [Layer(file, toml.parse(file))]
    while "extends" in layers[-1].document:
        upper = layers[-1]
        written = upper.document["extends"]
        if not isinstance(written, str) or not written:
            raise UsageError('{file}: extends: must be the path of one file, such as "matrix.toml".', file=upper.file)
        base = upper.file.parent / Path(written).expanduser()
        if not base.is_file():
            raise UsageError(
                "{file}: extends: there is no file at {base}. {path_rule}",
                file=upper.file,
                base=base,
                path_rule=for_reader(PATH_RULE),
            )
        if any(base.samefile(layer.file) for layer in layers):
            raise UsageError(
                "{file}: extends: {base} leads back to this file. Remove one `extends`.", file=upper.file, base=base
            )
        layers.append(Layer(base, toml.parse(base)))
    return layers


def merge(layers: list[Layer]) -> Document:
    """Return the one document that the layers amount to. Its relative paths start at the first layer's file."""
    merged: Document = {}
    home = layers[0].file.parent.absolute()
    for file, written in reversed(layers):
        document = copy.deepcopy(written)
        if file.parent.absolute() != home:
            _anchor_paths(document, file.parent.absolute())
        _leave_out(merged, document, file)
        _drop_replaced_keys(merged, document)
        _update(merged, document)
    return merged


def digest(layers: list[Layer]) -> str:
    """Name what the files say, wherever they lie."""
    return files.digest([json.dumps(layer.document, sort_keys=True, default=str) for layer in layers])


def file_with(layers: list[Layer], key: Key) -> Path:
    """Return the file that states a key or, if none does, the nearest table around it."""
    for length in range(len(key), 0, -1):
        *tables, last = key[:length]
        for layer in layers:
            if any(last in table for table in _tables_at(layer.document, tables)):
                return layer.file
    return layers[0].file


def _update(lower: Document, upper: Document) -> None:
    for key, value in upper.items():
        if isinstance(value, dict) and isinstance(lower.get(key), dict):
            _update(lower[key], value)
        else:
            lower[key] = value


def _leave_out(lower: Document, upper: Document, file: Path) -> None:
    """Remove the inherited tables that `without` names."""
    names = upper.get("without", [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageError('{file}: without: must be a list of tables, such as ["suite", "env.2.9.0"].', file=file)
    if names and "extends" not in upper:
        raise UsageError(
            "{file}: without: this key removes inherited tables, but this file inherits none. "
            "Name the other file in `extends`.",
            file=file,
        )
    inherited = _tables_by_name(lower)
    for name in names:
        unquoted = name.replace('"', "")
        if unquoted not in inherited:
            raise UsageError(
                '{file}: without: there is no table "{name}" to inherit.{hint}',
                file=file,
                name=name,
                hint=suggestion(name, inherited),
            )
        parent, key = inherited[unquoted]
        parent.pop(key, None)


def _tables_by_name(document: Document) -> dict[str, tuple[Document, str]]:
    """Return where each table lies, for names such as "suite" and "suite.bundled"."""
    places = {}
    for kind, table in document.items():
        if isinstance(table, dict):
            places[kind] = document, kind
            for name in table:
                places[f"{kind}.{name}"] = table, name
    return places


def _drop_replaced_keys(lower: Document, upper: Document) -> None:
    for (kind, stated), replaced in _REPLACES.items():
        for tables in _tables_at(upper, [kind]):
            names = [name for name, table in tables.items() if isinstance(table, dict) and stated in table]
            for name in names:
                for inherited in _tables_at(lower, [kind, name]):
                    for key in replaced:
                        inherited.pop(key, None)


def _anchor_paths(document: Document, folder: Path) -> None:
    """Make a document's relative paths absolute, so that they still start at its own file."""
    for (*tables, key), is_path in _PATH_KEYS.items():
        for table in _tables_at(document, [*tables]):
            if key in table:
                table[key] = _anchored(table[key], folder, is_path)


def _anchored(value: object, folder: Path, is_path: Callable[[str], bool]) -> object:
    if isinstance(value, list):
        return [_anchored(item, folder, is_path) for item in value]
    if isinstance(value, str) and is_path(value):
        return str(folder / Path(value).expanduser())
    return value


def _tables_at(value: object, key: list[str | int]) -> Iterator[Document]:
    """Yield the tables at a key, in which "*" is any name. A value of another type is left for validation to find."""
    if not isinstance(value, dict):
        return
    if not key:
        yield value
    elif key[0] == "*":
        for child in value.values():
            yield from _tables_at(child, key[1:])
    else:
        yield from _tables_at(value.get(key[0]), key[1:])
