"""Writing waivers for what is wrong with a run.

A new waiver lists its tests and environments exactly, and names one failure. So it covers no other test, and no other
failure of its own tests.
"""

import codecs
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

import tomli
import tomlkit

from npumatrix.base import files
from npumatrix.base.text import headline
from npumatrix.config import toml
from npumatrix.store.events import Result, WaiverRecord
from npumatrix.verdict.causes import symptoms
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.causes.identity import Failure
from npumatrix.verdict.waivers.known import PHASES_OF_THE_RUN, Known, unnamed_failures
from npumatrix.verdict.waivers.records import REMOVED, ShortfallKind

_KEYS = (
    "tests",
    "apis",
    "envs",
    "outcome",
    "subtests",
    "statement",
    "error",
    "shortfall",
    "reason",
    "owner",
    "expires",
)
_REASONS: dict[ShortfallKind, str] = {
    "untested": "no test shows that it works",
    "unproven": "its tests pass without proof on the NPU",
    "unchecked": "no test notices a wrong result",
    "fallback": "it falls back to the CPU",
    "raises": "it only raises",
    "weaker": "its evidence is weaker than in the last release",
}
_WITHOUT_MESSAGE = {"passed": _REASONS["weaker"]}


class _Problem(NamedTuple):
    """What a waiver says is wrong with its subjects."""

    outcome: str = ""
    error: str = ""
    statement: str = ""
    subtests: tuple[str, ...] = ()
    shortfall: str = ""
    # It is no part of the waiver, but keeps apart the tests that are waived for different reasons.
    cause: str = ""


class Draft:
    """Gathers problems, and folds those that are alike into one waiver."""

    def __init__(self, owner: str, expires: date, reason: str, causes: Mapping[int, Cause]) -> None:
        """Without a `reason`, each waiver gives its cause or its problem. `causes` has that of each result's `id`."""
        self._owner, self._expires, self._reason = owner, expires, reason
        self._causes = {} if reason else causes
        # Problem -> each test or API that has it -> the environments in which it does.
        self._envs: dict[_Problem, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._reasons: dict[_Problem, str] = {}

    def __len__(self) -> int:
        """How many problems it holds, counting each once for each subject and environment."""
        return sum(len(envs) for envs_of in self._envs.values() for envs in envs_of.values())

    def add_result(self, result: Result, known: Known) -> None:
        """Add those of a result's failures, or the reason for its skip, that no waiver names yet.

        An environment or a source that could not be had, and an interrupted run, are no known failures.
        """
        if result.phase in PHASES_OF_THE_RUN and result.outcome != "skipped":
            return
        alike: dict[tuple[str, str, bool], list[Failure]] = defaultdict(list)
        for failure in unnamed_failures(result, known.index.for_test(result.id, result.env)):
            alike[failure.error, failure.statement, bool(failure.subtest)].append(failure)
        for (error, statement, _), failures in alike.items():
            subtests = tuple(sorted(failure.subtest for failure in failures if failure.subtest))
            reason = headline(failures[0].summary) if result.message else _WITHOUT_MESSAGE.get(result.outcome, "")
            problem = _Problem(result.outcome, error, statement, subtests)
            if (cause := self._causes.get(id(result))) and error == symptoms.main_failure(result).error:
                problem, reason = problem._replace(cause=cause.id), _reason_of(cause)
            self._add(problem, result.id, result.env, reason)

    def add_removal(self, test: str, env: str) -> None:
        self._add(_Problem(REMOVED), test, env, "the test was removed")

    def add_shortfall(self, api: str, env: str, kind: ShortfallKind) -> None:
        self._add(_Problem(shortfall=kind), api, env, _REASONS[kind])

    def _add(self, problem: _Problem, subject: str, env: str, reason: str) -> None:
        self._envs[problem][subject].add(env)
        self._reasons.setdefault(problem, self._reason or reason or problem.outcome)

    def waivers(self) -> list[WaiverRecord]:
        """Return a waiver for each problem, and each set of environments in which its subjects have it."""
        waivers = []
        for problem, envs_of in self._envs.items():
            subjects_in: dict[tuple[str, ...], list[str]] = defaultdict(list)
            for subject, envs in sorted(envs_of.items()):
                subjects_in[tuple(sorted(envs))].append(subject)
            for chosen, subjects in subjects_in.items():
                apis, tests = (tuple(subjects), ()) if problem.shortfall else ((), tuple(subjects))
                signed = chosen, self._reasons[problem], self._owner, self._expires
                described = {key: value for key, value in problem._asdict().items() if key in _KEYS}
                waivers.append(WaiverRecord(*signed, apis=apis, tests=tests, **described))
        return waivers


def _reason_of(cause: Cause) -> str:
    """Return a reason such as "device, aten::mul: AssertionError: Tensor-likes are not close! (cause 1f0c93be22)"."""
    culprit = cause.culprit.patch or cause.culprit.after or cause.culprit.operator
    whose = "" if cause.origin == "unknown" else ", ".join(filter(None, [cause.origin, culprit])) + ": "
    return f"{whose}{cause.summary} (cause {cause.id})"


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
        tomli.loads(extended)
    except tomli.TOMLDecodeError:  # it says `waiver = [...]`, to which [[waiver]] cannot add
        extended = _added_inline(text, waivers)
    # Some editors take UTF-8 without this mark for another encoding.
    had_mark = file.read_bytes().startswith(codecs.BOM_UTF8)
    with files.replacing(file) as draft:
        draft.write(extended.encode("utf-8-sig" if had_mark else "utf-8"))
        shutil.copymode(file, draft.name)


def _as_tables(waivers: Sequence[WaiverRecord]) -> str:
    return "\n".join("\n".join(["[[waiver]]", *_keys_of(waiver, multiline=True), ""]) for waiver in waivers)


def _added_inline(text: str, waivers: Sequence[WaiverRecord]) -> str:
    document = tomlkit.parse(text)
    entries = document["waiver"]
    assert isinstance(entries, list)
    for waiver in waivers:
        entries.append(tomlkit.value(f"{{{', '.join(_keys_of(waiver, multiline=False))}}}"))
    return document.as_string()


def _keys_of(waiver: WaiverRecord, *, multiline: bool) -> Iterator[str]:
    """Yield each `key = value`. tomlkit is too slow for the ids of a large run."""
    for key in _KEYS:
        value = getattr(waiver, key)
        if isinstance(value, tuple) and len(value) > 1 and key != "envs" and multiline:
            yield f"{key} = [\n" + "".join(f"    {_as_toml(name)},\n" for name in value) + "]"
        elif value:
            yield f"{key} = {value if isinstance(value, date) else _as_toml(value)}"


def _as_toml(value: object) -> str:
    """JSON's strings, and lists of them, are TOML's too, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
