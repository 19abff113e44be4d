"""The imports of a merged file. Two sides' lists of names never really conflict, and moved code needs its imports."""

import ast
import builtins
import copy
from collections.abc import Callable
from functools import partial

from npumatrix.plan.merging import statements
from npumatrix.plan.merging.statements import Block, Statement
from npumatrix.subjects import syntax


def merged(base: Statement | None, mine: Statement, theirs: Statement) -> Statement:
    """Return their `from x import ...` with the names that I added. One that I removed stays, as they may use it."""
    known = _names_of(theirs) | (_names_of(base) if base else {})
    return _with_names(theirs, [alias for name, alias in _names_of(mine).items() if name not in known])


def with_needed(content: bytes, mine: bytes, theirs: bytes) -> bytes:
    """Give a merged file the imports that it lacks: those that I removed but they use, and those that only I had."""
    never_bound = _unbound_names(theirs)
    for side in (theirs, mine):
        lacking = _unbound_names(content) - never_bound
        if not lacking:
            break
        content = with_those_of(content, side, partial(_binds_one_of, lacking))
    return content


def _binds_one_of(names: set[str], _: str, alias: ast.alias) -> bool:
    return _bound_by(alias) in names


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def with_those_of(content: bytes, mine: bytes, is_wanted: Callable[[str, ast.alias], bool]) -> bytes:
    """Give a file some imports of my file. `is_wanted` is asked with a module and a name that is imported."""
    block, my_block = statements.of_file(content), statements.of_file(mine)
    if block is None or my_block is None:
        return content
    complete = block
    for key, statement in my_block.items():
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            module = getattr(statement.node, "module", None)
            if wanted := [alias for alias in statement.node.names if is_wanted(module or alias.name, alias)]:
                complete = _importing(complete, key, wanted, my_block)
    return content if complete == block else statements.joined(complete.values())


def _importing(block: Block, key: statements.Key, wanted: list[ast.alias], my_block: Block) -> Block:
    if key in block:
        new = [alias for alias in wanted if ast.unparse(alias) not in _names_of(block[key])]
        return block | {key: _with_names(block[key], new)}
    mine = my_block[key]
    statement = mine if len(wanted) == len(_names_of(mine)) else _rewritten(mine, wanted)
    return statements.inserted(block, key, statement, my_block)


def _names_of(statement: Statement) -> dict[str, ast.alias]:
    assert isinstance(statement.node, ast.Import | ast.ImportFrom)
    return {ast.unparse(alias): alias for alias in statement.node.names}


def _with_names(statement: Statement, new: list[ast.alias]) -> Statement:
    if not new:
        return statement
    names = list(_names_of(statement).values())
    if names == sorted(names, key=_alphabetically):
        return _rewritten(statement, sorted(names + new, key=_alphabetically))
    return _rewritten(statement, names + new)


def _alphabetically(alias: ast.alias) -> str:
    return alias.name.lower()


def _rewritten(statement: Statement, names: list[ast.alias]) -> Statement:
    """Return an import of other names, in the same layout and below the same comments."""
    node = copy.copy(statement.node)
    assert isinstance(node, ast.Import | ast.ImportFrom)
    node.names = names
    height = (node.end_lineno or node.lineno) - node.lineno + 1
    above = b"".join(statement.text.splitlines(keepends=True)[:-height])
    text, indent = ast.unparse(node), " " * node.col_offset
    if height > 1:
        listed = "".join(f"{indent}    {ast.unparse(alias)},\n" for alias in names)
        text = f"{text.partition(' import ')[0]} import (\n{listed}{indent})"
    return Statement(above + f"{indent}{text}\n".encode(), node)


def _unbound_names(source: bytes) -> set[str]:
    """Return the names that a file reads, but binds nowhere."""
    read, bound = set(), set()
    for node in ast.walk(syntax.parse(source) or ast.Pass()):
        match node:
            case ast.Name(ctx=ast.Load()):
                read.add(node.id)
            case ast.Name(id=name) | ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bound.add(name)
            case ast.alias():
                bound.add(_bound_by(node))
    return read - bound - set(dir(builtins))
