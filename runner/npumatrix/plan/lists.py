"""torch_npu's own lists: the whitelist and blacklist of test files, and the files that it copies from upstream."""

import fnmatch
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from npumatrix.base.errors import SetupError, UsageError
from npumatrix.config import limits

# YAML is parsed a hundred times more slowly than JSON.
_LARGEST_YAML_MIB = 1
_KEYS = ("whitelist", "blacklist")
_NO_LIST = ("", "~", "null")


@dataclass(frozen=True)
class CasePaths:
    """Says whether a test file is allowed. An empty whitelist allows all."""

    whitelist: list[str]
    blacklist: list[str]

    def __call__(self, file: str) -> bool:
        if any(_matches(rule, file) for rule in self.blacklist):
            return False
        return not self.whitelist or any(_matches(rule, file) for rule in self.whitelist)

    def unmatched(self, files: Iterable[str]) -> list[str]:
        """Return the rules that match none of the files."""
        below_test = [file for file in files if file.startswith("test/")]
        rules = dict.fromkeys(self.whitelist + self.blacklist)
        return [rule for rule in rules if not any(_matches(rule, file) for file in below_test)]


def read_case_paths(content: bytes, name: str) -> CasePaths:
    """Read the YAML of case_paths_ci.yml, which `name` stands for in messages."""
    lists = _parse_yaml(content, name)
    wrong_form = f"{name} is not YAML with the lists whitelist and blacklist"
    if not isinstance(lists, dict):
        raise SetupError(f"{wrong_form}: it has neither")
    for key, rules in lists.items():
        if key not in _KEYS:
            raise SetupError(f"{wrong_form}: it has {key}")
        if rules in _NO_LIST:
            lists[key] = []
        elif not isinstance(rules, list) or not all(isinstance(rule, str) for rule in rules):
            raise SetupError(f"{wrong_form}: {key} is not a list of paths")
    whitelist, blacklist = (list(map(_rule, lists.get(key, ()))) for key in _KEYS)
    return CasePaths(whitelist, blacklist)


def read_paths(content: bytes, name: str) -> list[str]:
    """Read a text file that names a file or folder on each line. Lines that start with "#" are comments."""
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise SetupError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    if b"\0" in content:
        raise SetupError(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return [_normalised(line) for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _parse_yaml(content: bytes, name: str) -> object:
    import yaml

    limits.check_size(len(content), name, _LARGEST_YAML_MIB)
    try:
        depth = 0
        for event in yaml.parse(content, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > limits.DEEPEST:
                raise limits.too_deep(name)
        top = yaml.compose(content, yaml.BaseLoader)
        keys = [key.value for key, _ in top.value] if isinstance(top, yaml.MappingNode) else []
        # YAML keeps only the last of two equal keys, so the files of the first would vanish without a word.
        for key in _KEYS:
            if keys.count(key) > 1:
                raise UsageError(f"{name} has the key {key} more than once. Merge those lists into one.")
        # This loader takes every value as text, and expands no merge keys, which aliases could blow up.
        return yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise SetupError(f"{name} is not valid YAML: {error}") from None


def _matches(rule: str, file: str) -> bool:
    return file.startswith(f"{rule}/") or fnmatch.fnmatchcase(file, rule)


def _rule(written: str) -> str:
    path = _normalised(written)
    return path if path.partition("/")[0] == "test" else f"test/{path}"


def _normalised(written: str) -> str:
    return posixpath.normpath(written.strip().replace("\\", "/"))
