"""One id per test across environments, whatever prefix a producer put before its classname."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from npumatrix.store.junit_format import home_of
from npumatrix.store.junit_reader import Home


class Place(NamedTuple):
    file: str
    # The id up to the test's name.
    prefix: str


class _Module(NamedTuple):
    folders: tuple[str, ...]
    name: str
    classes: tuple[str, ...]


def places(homes: Mapping[str, Iterable[Home]]) -> dict[tuple[str, Home], Place]:
    found: dict[tuple[str, Home], Place] = {}
    modules: dict[tuple[str, Home], _Module] = {}
    for env, own in homes.items():
        for home in own:
            if home.suite:
                found[env, home] = Place(home.file, home_of(home.file, home.classname))
            elif module := _python_module(home):
                modules[env, home] = module
            else:
                name = home.classname or "/".join(filter(None, home.suites)) or "tests"
                found[env, home] = Place(name, name)
    spellings: dict[str, set[tuple[str, tuple[str, ...]]]] = defaultdict(set)
    for (env, _), module in modules.items():
        spellings[module.name].add((env, module.folders))
    folders = {name: _agree_on_folders(spelled) for name, spelled in spellings.items()}
    for (env, home), module in modules.items():
        file = "/".join([*folders[module.name][module.folders], f"{module.name}.py"])
        found[env, home] = Place(file, "::".join([file, *module.classes]))
    return found


def _python_module(home: Home) -> _Module | None:
    parts = (
        home.classname.removeprefix("__main__.").replace("::", ".").replace(".py.", ".").replace("/", ".").split(".")
    )
    if home.file.endswith(".py"):
        *folders, name = home.file.removesuffix(".py").replace("\\", "/").split("/")
        kept = tuple(folder for folder in folders if folder not in ("", ".", ".."))
        return _Module(kept, name, tuple(part for part in parts if part and part != name))
    for place in reversed(range(len(parts))):
        if parts[place].startswith("test_") or parts[place].endswith("_test"):
            return _Module(
                tuple(parts[:place]), parts[place], tuple(part for part in parts[place + 1 :] if part != "py")
            )
    return None


def _agree_on_folders(spelled: set[tuple[str, tuple[str, ...]]]) -> dict[tuple[str, ...], tuple[str, ...]]:
    """For modules of one name: drop what the environments disagree on, but keep namesakes in one environment apart."""
    depth = 0
    while max(Counter((env, _last(folders, depth)) for env, folders in spelled).values()) > 1:
        depth += 1
    groups: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
    for _, folders in spelled:
        groups[_last(folders, depth)].append(folders)
    agreed: dict[tuple[str, ...], tuple[str, ...]] = {}
    for group in groups.values():
        shared = max(n for n in range(min(map(len, group)) + 1) if len({_last(folders, n) for folders in group}) == 1)
        common = _last(group[0], shared)
        # Whatever stands before the test folder is a prefix too, even if every environment has it.
        start = next((n for n, folder in enumerate(common) if folder in ("test", "tests")), 0)
        agreed |= dict.fromkeys(group, common[min(start, max(0, len(common) - depth)) :])
    return agreed


def _last(folders: tuple[str, ...], count: int) -> tuple[str, ...]:
    return folders[-count:] if count else ()
