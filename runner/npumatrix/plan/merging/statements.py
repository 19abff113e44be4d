"""Cuts a Python file into its statements, each with a key that finds it again in another version of the file."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npumatrix.subjects import syntax


class Key(NamedTuple):
    """What stays the same when a statement is edited."""

    # "definition", "import", "named" or, for a statement that is known only by all its code, "other".
    kind: str
    name: str
    # How many earlier statements of the block have the same kind and name.
    repeat: int = 0


HEADER = Key("named", "the header")
DOCSTRING = Key("named", "the docstring")
_FOOTER = Key("named", "the closing comment")


@dataclass(frozen=True)
class Statement:
    # Its lines, with the comments and blank lines above it.
    text: bytes
    # None for a block's header and for a file's closing comment.
    node: ast.stmt | None = None
    # What a class is made of. It starts with the HEADER.
    members: "Block | None" = None

    @property
    def code(self) -> list[bytes]:
        """What two statements are compared by."""
        return [line.rstrip() for line in self.text.splitlines() if line.strip()]


Block = dict[Key, Statement]


def of_file(source: bytes) -> Block | None:
    """Return a file's statements, or None if it is not valid Python."""
    tree = syntax.parse(source)
    if tree is None:
        return None
    lines = source.splitlines(keepends=True)
    if lines and not lines[-1].endswith(b"\n"):
        lines[-1] += b"\n"
    start = syntax.first_line(tree.body[0]) - 1 if tree.body else len(lines)
    end = _end_of(tree.body[-1]) if tree.body else len(lines)
    header, footer = Statement(b"".join(lines[:start])), Statement(b"".join(lines[end:]))
    return {HEADER: header, **_of_block(tree.body, lines, start), _FOOTER: footer}


def joined(statements: Iterable[Statement]) -> bytes:
    return b"".join(statement.text for statement in statements)


def inserted(block: Block, key: Key, statement: Statement, original: Block) -> Block:
    """Return a block with one more statement, placed as it is in the `original` block."""
    keys, neighbours = list(block), list(original)
    own_place = neighbours.index(key)
    previous = next(other for other in reversed(neighbours[:own_place]) if other in block)
    place = keys.index(previous) + 1
    # Both sides appended here. Those that were there first stay first, but a script's last statements stay last.
    if key.kind == "definition":
        while place < len(keys) and keys[place] not in original and keys[place].kind in ("definition", "import"):
            place += 1
    items = list(block.items())
    return dict([*items[:place], (key, statement), *items[place:]])


def _of_block(body: Sequence[ast.stmt], lines: list[bytes], start: int) -> Block:
    block: Block = {}
    for key, node in zip(_keys_of(body), body, strict=True):
        end = _end_of(node)
        block[key] = Statement(b"".join(lines[start:end]), node, _members_of(node, lines, start))
        start = end
    return block


def _members_of(node: ast.stmt, lines: list[bytes], start: int) -> Block | None:
    if not isinstance(node, ast.ClassDef) or node.body[0].lineno == node.lineno:
        return None
    body_start = syntax.first_line(node.body[0]) - 1
    while lines[body_start - 1].lstrip()[:1] in (b"", b"#"):
        body_start -= 1
    return {HEADER: Statement(b"".join(lines[start:body_start])), **_of_block(node.body, lines, body_start)}


def _end_of(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _keys_of(body: Sequence[ast.stmt]) -> Iterator[Key]:
    seen: Counter[Key] = Counter()
    for key in map(_key_of, body):
        yield key._replace(repeat=seen[key])
        seen[key] += 1


def _key_of(node: ast.stmt) -> Key:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return Key("definition", node.name)
        case ast.ImportFrom():
            return Key("import", f"from {'.' * node.level}{node.module or ''}")
        case ast.Import():
            return Key("import", ast.unparse(node))
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return Key("named", ast.unparse(target))
        case ast.If():
            return Key("named", f"if {ast.unparse(node.test)}")
        case ast.Expr(value=ast.Constant(value=str())):
            return DOCSTRING
        case ast.Expr(value=ast.Call(func=function, args=[ast.Name(id=subject), *_])):
            return Key("named", f"{ast.unparse(function)}({subject})")
    return Key("other", ast.unparse(node))
