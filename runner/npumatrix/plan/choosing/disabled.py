"""Reading the lists of disabled tests. The test process does the matching, since that depends on the torch in use."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from npumatrix.base.errors import SetupError
from npumatrix.base.text import headline
from npumatrix.config import limits
from npumatrix.inside.testing.disabled import DisabledGroup

_NODE_ID = re.compile(r"(?P<file>[^:\n]+\.py)(::.+)?")
# torch_npu lets a test's name hold spaces if its class is written with "__main__".
_NAME_AND_CLASS = re.compile(r"(?P<test>.+?(?= \(__main__)|\S+)\s+\((?:\S*\.)?(?P<owner>\S+)\)")
_FORMS = (
    'Write each entry as "test/test_x.py::Class::test_x": {"reason": "..."}, '
    'or as "test_x (__main__.Class)": ["reason", []].'
)


class _MalformedListError(Exception):
    """What is wrong with a list, without the list's name."""


def read_lists(locations: Sequence[str], read: Callable[[str], bytes]) -> tuple[DisabledGroup, ...]:
    """Read a suite's lists. `read` gives the content of a location."""
    groups: list[DisabledGroup] = []
    for location in locations:
        groups += _read_list(read(location), location)
    return tuple(groups)


def groups_for(file: str, groups: Sequence[DisabledGroup]) -> list[DisabledGroup]:
    """Return the groups that may name tests of a file."""
    return [group for group in groups if group.file in ("", file)]


def _read_list(content: bytes, location: str) -> list[DisabledGroup]:
    limits.check_size(len(content), location)
    entries_in = _entries_in_lines if location.lower().endswith(".jsonl") else _entries_in_json
    names_by_group: dict[DisabledGroup, list[str]] = defaultdict(list)
    try:
        for key, details in entries_in(content):
            if entry := _parse_entry(key, details, location):
                name, group = entry
                names_by_group[group].append(name)
    except UnicodeDecodeError:
        raise SetupError("{location} is not UTF-8. Save it as UTF-8.", location=location) from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise SetupError("{location} is not valid JSON: {error}", location=location, error=error) from None
    except _MalformedListError as error:
        raise SetupError(f"{location}: {error}") from None
    return [group._replace(names="\n".join(names)) for group, names in names_by_group.items()]


def _not_an_entry(found: object, remedy: str = _FORMS) -> _MalformedListError:
    return _MalformedListError(f"{headline(json.dumps(found, ensure_ascii=False))} names no disabled test. {remedy}")


def _entries_in_json(content: bytes) -> Iterator[tuple[object, object]]:
    """Yield each entry's key and details."""
    match json.loads(content):
        case {"skip_nodeids": [*node_ids]} | [*node_ids]:
            yield from ((node_id, {}) for node_id in node_ids)
        case dict(entries):
            entries.pop("_meta", None)
            yield from entries.items()
        case other:
            raise _not_an_entry(other)


def _entries_in_lines(content: bytes) -> Iterator[tuple[object, object]]:
    """Yield the same from JSON Lines."""
    for number, line in enumerate(content.decode("utf-8-sig").split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise _MalformedListError(f"line {number} is not valid JSON: {error.msg}") from None
        match record:
            case {"nodeid": node_id}:
                yield node_id, record
            case {"_meta": _}:
                pass
            case _:
                raise _not_an_entry(record, 'Write each line as {"nodeid": "test/test_x.py::Class::test_x"}.')


def _parse_entry(key: object, details: object, location: str) -> tuple[str, DisabledGroup] | None:
    """Return an entry's name, and the group that it belongs to."""
    if not isinstance(key, str):
        raise _not_an_entry(key)
    key = key.strip()
    node_id = _NODE_ID.fullmatch(key)
    match details:
        case dict() if node_id:
            reason = details.get("reason") or details.get("category") or ""
            return key, DisabledGroup(location, str(reason), node_id["file"], "", (), "")
        case [reason, list() | str() | None as platforms] if not node_id:
            # torch passes over a key of another form, and the real lists have some.
            if not (named := _NAME_AND_CLASS.fullmatch(key)):
                return None
            only_on = tuple(map(str, platforms or ()))
            return named["test"], DisabledGroup(location, str(reason or ""), "", named["owner"], only_on, "")
    raise _not_an_entry({key: details} if details else key)
