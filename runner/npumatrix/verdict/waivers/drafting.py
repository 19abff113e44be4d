"""Writing waivers for a run's failures.

A new waiver lists its tests and environments exactly, and says how they fail. So it covers no other test, and none of
its own once that fails in another way.
"""

import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from pathlib import Path

import tomlkit
from tomlkit.items import AbstractTable

from npumatrix.base import files
from npumatrix.base.text import headline
from npumatrix.config import toml
from npumatrix.store.events import Result, WaiverRecord
from npumatrix.verdict.causes import grouping
from npumatrix.verdict.waivers.known import PHASES_OF_THE_RUN


def fold(failures: Iterable[Result], owner: str, expires: date, reason: str = "") -> list[WaiverRecord]:
    """Return a waiver for each cause, and each set of environments in which its tests fail.

    An environment or a source that could not be had, and an interrupted run, get none: they are no known failures.
    """
    by_cause: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in failures:
        if result.phase not in PHASES_OF_THE_RUN:
            by_cause[result.outcome, "\n".join(grouping.signatures(result.message))].append(result)

    waivers = []
    for (outcome, message), results in by_cause.items():
        why = reason or headline(results[0].message) or outcome
        for envs, tests in _tests_by_envs(results).items():
            waivers.append(WaiverRecord(envs, why, owner, expires, tests=tests, outcome=outcome, message=message))
    return waivers


def _tests_by_envs(results: Sequence[Result]) -> dict[tuple[str, ...], tuple[str, ...]]:
    envs_of: dict[str, set[str]] = defaultdict(set)
    for result in results:
        envs_of[result.id].add(result.env)
    tests_of: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for test, envs in envs_of.items():
        tests_of[tuple(sorted(envs))].append(test)
    return {envs: tuple(sorted(tests)) for envs, tests in tests_of.items()}


def append(file: Path, waivers: Sequence[WaiverRecord]) -> None:
    """Add waivers to the end of a file, which is created if need be. Its entries and comments stay as they are."""
    file = file.resolve()
    if not file.exists():
        files.write(file, _as_tables(waivers))
        return
    if not waivers:
        return
    text = toml.read_text(file)
    newline = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += newline
    separator = newline if text.strip() else ""
    extended = text + separator + _as_tables(waivers).replace("\n", newline)
    try:
        tomllib.loads(extended)
    except tomllib.TOMLDecodeError:  # it says `waiver = [...]`, to which [[waiver]] cannot add
        extended = _added_inline(text, waivers)
    with files.replacing(file) as draft:
        draft.write(extended.encode())
        shutil.copymode(file, draft.name)


def _as_tables(waivers: Sequence[WaiverRecord]) -> str:
    entries = []
    for waiver in waivers:
        table = tomlkit.table()
        _fill(table, waiver)
        entries.append(f"[[waiver]]\n{table.as_string()}")
    return "\n".join(entries)


def _added_inline(text: str, waivers: Sequence[WaiverRecord]) -> str:
    document = tomlkit.parse(text)
    entries = document["waiver"]
    assert isinstance(entries, list)
    for waiver in waivers:
        table = tomlkit.inline_table()
        _fill(table, waiver)
        entries.append(table)
    return document.as_string()


def _fill(table: AbstractTable, waiver: WaiverRecord) -> None:
    # Given all at once, since tomlkit indexes an array anew for each item that is added.
    tests = tomlkit.array(f"[{','.join(tomlkit.string(test).as_string() for test in waiver.tests)}]")
    table["tests"] = tests.multiline(len(waiver.tests) > 1)
    table["envs"] = list(waiver.envs)
    table["outcome"] = waiver.outcome
    table["message"] = waiver.message
    table["reason"] = waiver.reason
    table["owner"] = waiver.owner
    table["expires"] = waiver.expires
