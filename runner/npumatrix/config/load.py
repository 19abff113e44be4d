"""Loading matrix.toml."""

from pathlib import Path

from pydantic import ValidationError

from npumatrix.base import language
from npumatrix.base.errors import UsageError
from npumatrix.config import checks, extending, toml
from npumatrix.config.models import Config


def load(file: Path) -> Config:
    """Read a matrix and the files that it extends. Raise a UsageError that has a line for each mistake."""
    if not file.exists():
        raise UsageError("{file}: no such file. Name one with -c, or write one with `npumatrix init`.", file=file)
    layers = extending.read_layers(file)
    try:
        config = Config.model_validate(extending.merge(layers))
    except ValidationError as error:
        raise _error(layers, list(toml.explain(error, Config).items())) from None
    extended = [layer.file.absolute() for layer in layers[1:]]
    config.located_at(file, extended, extending.digest(layers))
    with language.of_reader():
        mistakes = checks.mistakes_in(config)
    if mistakes:
        raise _error(layers, mistakes)
    return config


def _error(layers: list[extending.Layer], mistakes: list[checks.Mistake]) -> UsageError:
    lines = [f"{extending.file_with(layers, key)}: {toml.dotted(*key)}: {text}" for key, text in mistakes]
    return UsageError("\n".join(lines))
