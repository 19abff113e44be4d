"""Reads the APIs that a test file's docstring says it is about."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from npumatrix.inside.linking import leaf, words
from npumatrix.subjects import plumbing
from npumatrix.subjects.uses import TENSOR, Uses, is_class, is_special, members_of

_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)
# What may stand between two names of one list.
_LIST_SEPARATOR = re.compile(r"(?:[\s,，、/*`()\-]|\band\b|\bor\b|\d+\.|和|及)*")
_START_OF_ITEM = re.compile(r"\s*(?:[-*]|\d+[.)])?[\s`]*")
# A name after one of these is how the tests work, not what they are about.
_INTRODUCES_A_MEANS = re.compile(
    r"(?:\b(?:via|by|uses|using|through|during|with|against|returns?)|返回|通过|使用)[\s`]*$"
)
_CONTAINER_METHODS = ("get", "items", "keys", "values", "pop", "copy", "update", "clear", "add")


@dataclass(frozen=True)
class _Mention:
    api: str
    start: int
    end: int
    # Written from its package on, such as torch.fx.Graph.
    in_full: bool = False
    # A lone word, taken for a member of the class named before it. It counts only in a list of such words.
    is_guess: bool = False


class Docstring:
    """A docstring, read beside the code that it describes. `is_api` says which full names can be subjects at all."""

    def __init__(self, text: str, uses: Uses, is_api: Callable[[str], bool]) -> None:
        self._text = text
        self._uses = uses
        self._is_api = is_api

    def subjects(self, is_in_names_of_tests: Callable[[str], bool]) -> list[str]:
        """Return the APIs that the docstring names and the file uses, without those that are only helpers.

        A docstring also says how its tests work. So where the names of tests confirm some APIs, only those count,
        with the lists that they stand in and any API that has a line of its own.
        """
        mentions = list(self._mentions())
        confirmed: list[_Mention] = []
        for group in self._lists(mentions):
            if sum(mention.is_guess for mention in group) == 1:
                group = [mention for mention in group if not mention.is_guess]
            if any(is_in_names_of_tests(mention.api) for mention in group):
                confirmed += group
        chosen = []
        for mention in mentions:
            if plumbing.is_everyday(mention.api) and not is_in_names_of_tests(mention.api):
                continue
            if mention in confirmed or (mention.in_full and (not confirmed or self._starts_an_item(mention))):
                chosen.append(mention.api)
        return list(dict.fromkeys(chosen))

    def _mentions(self) -> Iterator[_Mention]:
        owner = ""
        for found in _NAME.finditer(self._text):
            name = found[0]
            if _INTRODUCES_A_MEANS.search(self._text, max(0, found.start() - 40), found.start()):
                continue
            if self._is_api(name):
                if is_class(name):
                    owner = name
                if self._is_used(name):
                    yield _Mention(name, *found.span(), in_full=True)
            elif api := self._completed(name, owner):
                yield _Mention(api, *found.span())
            elif owner and name in self._uses.attributes:
                yield _Mention(f"{owner}.{name}", *found.span(), is_guess=True)

    def _lists(self, mentions: Sequence[_Mention]) -> list[list[_Mention]]:
        """Group the mentions that follow one another with only commas, bullets and the like between them."""
        lists: list[list[_Mention]] = []
        for mention in mentions:
            if lists and _LIST_SEPARATOR.fullmatch(self._text, lists[-1][-1].end, mention.start):
                lists[-1].append(mention)
            else:
                lists.append([mention])
        return lists

    def _line_before(self, position: int) -> str:
        return self._text[self._text.rfind("\n", 0, position) + 1 : position]

    def _starts_an_item(self, mention: _Mention) -> bool:
        return _START_OF_ITEM.fullmatch(self._line_before(mention.start)) is not None

    def _is_used(self, api: str) -> bool:
        """Return whether the file uses an API, perhaps under another of its names."""
        owner, _, name = api.rpartition(".")
        if owner == TENSOR and not name.startswith("_") and name not in members_of(TENSOR):
            return api in self._uses.names
        if is_class(owner) and (name in self._uses.attributes or is_special(name)):
            return True
        if any(member.endswith(f".{leaf(owner)}.{name}") for member in self._uses.members):
            return True
        for used in filter(self._is_api, self._uses.names):
            # An object such as a dictionary is used through its methods. A module is only where the subjects live.
            if leaf(used) == name or (used.rpartition(".")[0] == api and leaf(used) in _CONTAINER_METHODS):
                return True
        return False

    def _completed(self, name: str, owner: str) -> str:
        """Return the API that a name such as `_copy_attr` or `Graph.output` stands for, or ""."""
        parent, _, member = name.rpartition(".")
        if parent == leaf(TENSOR) and self._is_used(f"{TENSOR}.{member}"):
            return f"{TENSOR}.{member}"
        if owner and parent == leaf(owner) and self._is_used(f"{owner}.{member}"):
            return f"{owner}.{member}"
        if name.isalpha() and len(words(name)) == 1:
            return ""  # an ordinary word
        for used in filter(self._is_api, self._uses.names):
            if used.endswith(f".{name}"):
                return used
        if parent:
            for used in filter(self._is_api, self._uses.members):
                if used.endswith(f".{name}"):
                    return used
        return ""
