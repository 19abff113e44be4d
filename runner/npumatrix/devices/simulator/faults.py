"""Checks NPUMATRIX_SIM_FAULTS, so that a mistyped fault is an error and not a run in which nothing is planted."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from npumatrix.base.errors import UsageError, require_known
from npumatrix.inside import input_kinds

VARIABLE = "NPUMATRIX_SIM_FAULTS"
KINDS = ("wrong", "raises", "crash", "hang", "late")
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
    *("complex32", "complex64", "complex128"),
)
# Those that operators/conditions.cpp can tell from a call's arguments.
INPUTS = tuple(kind for kind in input_kinds.KINDS if kind not in ("resized", "aliased", "edge-values", "invalid"))

# The simulator itself allocates and moves tensors with these. operators/faults.cpp has the same list.
_UNDER_EVERY_OPERATOR = ("empty", "empty_strided", "_to_copy", "_pin_memory", "is_pinned")
_ENTRY = re.compile(r"(?P<operator>\w+)(?::(?P<conditions>[\w+-]+))?=(?P<kind>\w+)", re.ASCII)


@dataclass(frozen=True)
class Fault:
    operator: str
    # Dtypes and kinds of input. A call must meet them all.
    conditions: frozenset[str]
    kind: str


def parse(text: str) -> list[Fault]:
    """Return the faults of a value such as "cosh:float16=wrong,tan=raises"."""
    faults: dict[tuple[str, frozenset[str]], Fault] = {}
    for written in text.split(","):
        entry = written.strip()
        if not entry:
            continue
        fault = _parse_entry(entry)
        if faults.setdefault((fault.operator, fault.conditions), fault) != fault:
            raise UsageError(
                "{variable}: {operator} is given two kinds of fault. Keep one.",
                variable=VARIABLE,
                operator=entry.partition("=")[0],
            )
    return list(faults.values())


def _parse_entry(entry: str) -> Fault:
    parts = _ENTRY.fullmatch(entry)
    if not parts:
        raise UsageError(
            '{variable}: "{entry}" is not OPERATOR=KIND or OPERATOR:INPUT=KIND. '
            'Write it as in "cosh:float16=wrong,max:nan+out=wrong,tan=raises", with no overload.',
            variable=VARIABLE,
            entry=entry,
        )
    require_known("kind of fault", [parts["kind"]], KINDS, VARIABLE)
    conditions = input_kinds.split(parts["conditions"]) if parts["conditions"] else []
    require_known("dtype or kind of input", conditions, (*DTYPES, *INPUTS), VARIABLE)
    if len(set(conditions).intersection(DTYPES)) > 1:
        raise UsageError(
            '{variable}: "{entry}" names two dtypes, and a call has one. Write an entry for each.',
            variable=VARIABLE,
            entry=entry,
        )
    if parts["operator"] in _UNDER_EVERY_OPERATOR:
        raise UsageError(
            "{variable}: no fault can be planted in {part}. Choose an operator that computes.",
            variable=VARIABLE,
            part=parts["operator"],
        )
    return Fault(parts["operator"], frozenset(conditions), parts["kind"])


def require_operators(text: str, known: Collection[str]) -> None:
    """Raise UsageError if a fault names something that is not among these aten operators."""
    require_known("aten operator", [fault.operator for fault in parse(text)], known, VARIABLE)
