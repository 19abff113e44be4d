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
    import yaml  # slow to import, and seldom needed

    limits.check_size(len(content), name, _LARGEST_YAML_MIB)
    try:
        # Nodes keep a repeated key, take every value as text, and expand no aliases.
        top = yaml.compose(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise SetupError("{name} is not valid YAML: {error}", name=name, error=error) from None
    except RecursionError:
        raise UsageError("{name} is nested too deeply. Check that it is the right file.", name=name) from None

    wrong_form = f"{name} is not YAML with the lists whitelist and blacklist"
    if not isinstance(top, yaml.MappingNode):
        raise SetupError("{wrong_form}: it has neither", wrong_form=wrong_form)
    lists: dict[str, list[str]] = {}
    for key, rules in top.value:
        if key.value not in _KEYS:
            raise SetupError(
                "{wrong_form}: it has {value}",
                wrong_form=wrong_form,
                value=key.value if key.id == "scalar" else "another key",
            )
        if key.value in lists:
            raise UsageError(
                "{name} has the key {value} more than once. Merge those lists into one.", name=name, value=key.value
            )
        if rules.value in _NO_LIST:
            lists[key.value] = []
        elif isinstance(rules, yaml.SequenceNode) and all(isinstance(rule, yaml.ScalarNode) for rule in rules.value):
            lists[key.value] = [_rule(rule.value) for rule in rules.value]
        else:
            raise SetupError("{wrong_form}: {value} is not a list of paths", wrong_form=wrong_form, value=key.value)
    return CasePaths(lists.get("whitelist", []), lists.get("blacklist", []))


def read_paths(content: bytes, name: str) -> list[str]:
    """Read a text file that names a file or folder on each line. Lines that start with "#" are comments."""
    try:
        lines = content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise SetupError("{name} is not UTF-8. Save it as UTF-8.", name=name) from None
    if b"\0" in content:
        raise SetupError("{name} is not UTF-8 text. Save it as UTF-8.", name=name)
    return [_normalised(line) for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _matches(rule: str, file: str) -> bool:
    return file.startswith(f"{rule}/") or fnmatch.fnmatchcase(file, rule)


def _rule(written: str) -> str:
    path = _normalised(written)
    return path if path.partition("/")[0] == "test" else f"test/{path}"


def _normalised(written: str) -> str:
    return posixpath.normpath(written.strip().replace("\\", "/"))
