"""One id per test, however each producer spelt its module and whatever prefix it put before it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from npumatrix.junit.properties import home_of
from npumatrix.junit.reader import Home

Folders = tuple[str, ...]
_TEST_FOLDERS = ("test", "tests")


class Place(NamedTuple):
    file: str
    # The id up to the test's name.
    prefix: str


class _Module(NamedTuple):
    folders: Folders
    name: str
    classes: tuple[str, ...]


def places(homes: Mapping[str, Iterable[Home]]) -> dict[tuple[str, Home], Place]:
    """Return the place of each environment's homes."""
    found: dict[tuple[str, Home], Place] = {}
    modules: dict[tuple[str, Home], _Module] = {}
    for env, of_env in homes.items():
        for home in of_env:
            if home.suite:
                found[env, home] = Place(home.file, home_of(home.file, home.classname))
            elif module := _python_module(home):
                modules[env, home] = module
            else:
                name = home.classname or "/".join(filter(None, home.suites)) or "tests"
                found[env, home] = Place(name, name)

    # A module's name -> environment -> the folders that it was said to be in.
    spellings: dict[str, dict[str, set[Folders]]] = defaultdict(lambda: defaultdict(set))
    for (env, _), module in modules.items():
        spellings[module.name][env].add(module.folders)
    agreed = {name: _agree_on_folders(by_env) for name, by_env in spellings.items()}
    for (env, home), module in modules.items():
        file = "/".join([*agreed[module.name][env, module.folders], f"{module.name}.py"])
        found[env, home] = Place(file, "::".join([file, *module.classes]))
    return found


def _python_module(home: Home) -> _Module | None:
    dotted = home.classname.removeprefix("__main__.").replace("::", ".").replace(".py.", ".").replace("/", ".")
    parts = dotted.split(".")
    if home.file.endswith(".py"):
        *folders, name = home.file.removesuffix(".py").replace("\\", "/").split("/")
        kept = tuple(folder for folder in folders if folder not in ("", ".", ".."))
        return _Module(kept, name, tuple(part for part in parts if part and part != name))
    for place in reversed(range(len(parts))):
        if parts[place].startswith("test_") or parts[place].endswith("_test"):
            classes = tuple(part for part in parts[place + 1 :] if part != "py")
            return _Module(tuple(parts[:place]), parts[place], classes)
    return None


def _agree_on_folders(by_env: Mapping[str, set[Folders]]) -> dict[tuple[str, Folders], Folders]:
    """For modules of one name, drop what the environments disagree on, but keep those of one environment apart."""
    fullest: dict[tuple[str, Folders], Folders] = {}
    for env, spelt in by_env.items():
        for folders in spelt:
            fullest[env, folders] = _fullest_spelling(folders, spelt)
    distinct = {(env, folders) for (env, _), folders in fullest.items()}

    # How many of the last folders it takes to tell apart the modules of any one environment.
    depth = 0
    while max(Counter((env, _last(folders, depth)) for env, folders in distinct).values()) > 1:
        depth += 1
    same_module: dict[Folders, list[Folders]] = defaultdict(list)
    for _, folders in distinct:
        same_module[_last(folders, depth)].append(folders)
    agreed = {ending: _common_folders(spelt, depth) for ending, spelt in same_module.items()}
    return {key: agreed[_last(folders, depth)] for key, folders in fullest.items()}


def _fullest_spelling(folders: Folders, spelt: Collection[Folders]) -> Folders:
    """Return the spelling that this one abbreviates, if there is just one. Otherwise it stands for itself."""
    fullest = []
    for longer in spelt:
        if _abbreviates(folders, longer) and not any(_abbreviates(longer, other) for other in spelt):
            fullest.append(longer)
    return fullest[0] if len(fullest) == 1 else folders


def _abbreviates(short: Folders, long: Folders) -> bool:
    """Whether `short` is `long` from its test folder on, or from just below it, as PyTorch's CI writes its paths.

    Any other ending may be another module: PyTorch has both test_ops.py and xpu/test_ops.py.
    """
    cut = len(long) - len(short)
    if cut <= 0 or long[cut:] != short:
        return False
    return any(folder in _TEST_FOLDERS for folder in long[cut - 1 : cut + 1])


def _common_folders(spelt: list[Folders], depth: int) -> Folders:
    """Return the ending that all of a module's spellings share. Its last `depth` folders are always kept."""
    common = min(spelt, key=len)
    while any(_last(folders, len(common)) != common for folders in spelt):
        common = common[1:]
    # Whatever stands before the test folder is a prefix too, even if every environment has it.
    for place, folder in enumerate(common):
        if folder in _TEST_FOLDERS:
            return common[min(place, max(0, len(common) - depth)) :]
    return common


def _last(folders: Folders, count: int) -> Folders:
    return folders[-count:] if count else ()
