"""Loading matrix.toml."""

from pathlib import Path

from pydantic import ValidationError

from npumatrix.base import files, language
from npumatrix.base.errors import UsageError
from npumatrix.config import checks, declared, extending, toml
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
        mistakes = _add_declared_apis(config) or checks.mistakes_in(config)
    if mistakes:
        raise _error(layers, mistakes)
    return config


def _add_declared_apis(config: Config) -> list[checks.Mistake]:
    """Fill in the lists of the suites that have `apis_from`, which then count as part of the matrix's content."""
    mistakes: list[checks.Mistake] = []
    for name, suite in config.suite.items():
        if suite.apis_from:
            try:
                filled = config.suite[name] = declared.with_declared_apis(suite, config)
            except UsageError as error:
                mistakes.append((("suite", name, "apis_from"), str(error)))
            else:
                digest = files.digest([config.digest, filled.apis, filled.unsupported])
                config.located_at(config.file, config.files[1:], digest)
    return mistakes


def _error(layers: list[extending.Layer], mistakes: list[checks.Mistake]) -> UsageError:
    lines = [f"{extending.file_with(layers, key)}: {toml.dotted(*key)}: {text}" for key, text in mistakes]
    return UsageError("\n".join(lines))
