"""Finding and reading the file in which a source says which packages its tests need."""

import posixpath
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from npumatrix.base.errors import SetupError
from npumatrix.config.models import Suite, split_location
from npumatrix.envs.recipe import Need, Recipe
from npumatrix.messages import devices as messages
from npumatrix.plan.trees.checkouts import Checkouts

_USUAL_PLACES = (
    "test/requirements.txt",
    "tests/requirements.txt",
    "requirements-test.txt",
    "test-requirements.txt",
    ".ci/docker/requirements-test.txt",
    ".ci/docker/requirements-ci.txt",
)
_BUILD_FILES = ("setup.py", "pyproject.toml")

_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_INCLUDE_OPTIONS = ("-r", "--requirement")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")
_EDITABLE_OPTIONS = ("-e", "--editable")


def recipe_for(suite: Suite, recipe: Recipe, checkouts: Checkouts) -> Recipe:
    """Return an environment's recipe with the packages that a suite's source asks for."""
    locations = suite.requirements
    if locations is None:
        locations = _find(suite, recipe, checkouts)
    needs: list[Need] = []
    for location in locations:
        source, path = split_location(checkouts.config.fill(location, recipe.name))
        needs += _RequirementsReader(checkouts, source, recipe.name).needs(path)
    return replace(recipe, needs=tuple(needs))


def _find(suite: Suite, recipe: Recipe, checkouts: Checkouts) -> list[str]:
    """Return the first requirements file of the suite's sources. Whoever patches a test knows best what it needs."""
    if suite.builtin:
        return []
    config, env = checkouts.config, recipe.name
    patchers = [config.patches_at(name, env)[0] for name in suite.patches]
    for source in dict.fromkeys([*patchers, suite.source]):
        present = checkouts.blueprint(source, env).files
        for path in _places(suite.entries if source == suite.source else [], recipe.torch, present):
            if path in present:
                return [f"{source}:{path}"]
    return []


def _places(tests: list[str], torch: str, present: Collection[str]) -> Iterator[str]:
    if torch:
        # A branch that serves several versions of torch has a file for each.
        version = Version(torch)
        yield f"test/requirements_{version.major}.{version.minor}.txt"
    for entry in tests:
        if (top := posixpath.normpath(entry).partition("/")[0]) != ".":
            yield f"{top}/requirements.txt"
    yield from _USUAL_PLACES
    # Beside a build file, this one is about the build.
    if tests and not any(name in present for name in _BUILD_FILES):
        yield "requirements.txt"


class _RequirementsReader:
    """Reads the requirements files of one source. A source does not choose where packages come from."""

    def __init__(self, checkouts: Checkouts, source: str, env: str) -> None:
        self._checkouts = checkouts
        self._source = source
        self._env = env
        self._seen: set[str] = set()

    def needs(self, path: str) -> list[Need]:
        self._seen.add(path)
        location = f"{self._source}:{path}"
        lines = self._lines(path)
        options = [(found[1], found[2]) for found in map(_OPTION.fullmatch, lines) if found]
        indexes = tuple(value for option, value in options if option in _INDEX_OPTIONS)

        needs = []
        for line in lines:
            if not line.startswith("-"):
                # What follows, such as --hash, is for pip.
                needs.append(Need(self._requirement(re.split(r"\s+--", line)[0], path), location, indexes))
        for option, value in options:
            if option in _EDITABLE_OPTIONS:
                needs.append(Need(f"{option} {value}", location))
            elif option in _INCLUDE_OPTIONS:
                included = posixpath.normpath(posixpath.join(posixpath.dirname(path), value))
                if included not in self._seen:
                    needs += self.needs(included)
        return needs

    def _lines(self, path: str) -> list[str]:
        content = self._checkouts.blueprint(self._source, self._env).read([path]).get(path)
        if content is None:
            raise SetupError(messages.NO_REQUIREMENTS_FILE(file=f"{self._source}:{path}"))
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise SetupError(messages.REQUIREMENTS_NOT_UTF8(file=f"{self._source}:{path}")) from None
        uncommented = "\n".join(_COMMENT.sub("", line).strip() for line in text.splitlines())
        return [line.strip() for line in uncommented.replace("\\\n", " ").splitlines() if line]

    def _requirement(self, line: str, path: str) -> str:
        """Return a line in its normal form, and a wheel's path as an absolute one."""
        if line.endswith(".whl") and "://" not in line and "@" not in line:
            root = self._checkouts.source(self._source, self._env).root
            for wheel in (root / line, root / Path(path).parent / line):
                if wheel.is_file():
                    return str(wheel.resolve())
        try:
            return str(Requirement(line))
        except InvalidRequirement:
            return line
