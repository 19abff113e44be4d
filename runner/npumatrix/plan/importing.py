"""Making a run out of JUnit files, with the suites of a matrix.toml where one is at hand."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from npumatrix import files
from npumatrix.config.models import Config, Suite
from npumatrix.errors import UsageError
from npumatrix.plan import entries
from npumatrix.store import junit_ids
from npumatrix.store.events import (
    Column,
    Ended,
    Event,
    Key,
    Missing,
    Notice,
    Planned,
    Result,
    Selection,
    SuitePlan,
    Unit,
)
from npumatrix.store.junit_reader import Cases, read_into
from npumatrix.store.recorder import Header, Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run
from npumatrix.text import Redactor

_NO_SUITE = "imported"


def import_junit(inputs: Mapping[str, Sequence[Path]], config: Config | None, results: Results, command: str) -> Run:
    redactor = Redactor([os.environ])
    cases = {env: Cases() for env in inputs}
    for env, paths in inputs.items():
        for file in dict.fromkeys(file.resolve() for path in paths for file in _xml_files(path)):
            read_into(cases[env], file, redactor.scrub)
    suites = _Suites(config, cases)
    tests = _identify(cases, suites, redactor)
    header: Header = {
        "origin": "import",
        "columns": {env: own.about.column if own.about else Column("cpu") for env, own in cases.items()},
        "suites": suites.plans,
        "matrix": tuple(cases),
        "selection": Selection(apis=next((own.about.wanted_apis for own in cases.values() if own.about), ())),
        "command": redactor.scrub(command),
    }
    with Recorder.start(results, **header) as recorder:
        events: list[Event] = [Planned(files.digest(recorder.run.header.id), [Unit(*key) for key in tests])]
        for env, own in cases.items():
            events += [Notice(text, env, problem=True) for text in own.problems]
            events += [Missing(env, own.about.missing)] if own.about else []
        recorder.emit(events)
        for key in list(tests):
            found = tests.pop(key)
            recorder.emit_file(found, Ended(*key, round(sum(test.seconds for test in found.values()), 3)))
        recorder.finish()
    return recorder.run


def _xml_files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*.[xX][mM][lL]")) if path.is_dir() else [path]
    if not found:
        raise UsageError(f"{path}: the folder holds no .xml file.")
    return found


def _identify(cases: Mapping[str, Cases], suites: "_Suites", redact: Redactor) -> dict[Key, dict[str, Result]]:
    places = junit_ids.places({env: [home for home, tests in own.homes.items() if tests] for env, own in cases.items()})
    suites.learn({(env, place.file) for (env, home), place in places.items() if not home.suite})
    by_file: dict[Key, dict[str, Result]] = defaultdict(dict)
    # Environments mostly hold the same tests, and can share the strings of their ids.
    ids: dict[str, dict[str, str]] = defaultdict(dict)
    for env, own in cases.items():
        for home in [home for home in own.homes if (env, home) in places]:
            file, prefix = map(redact, places[env, home])
            key = (env, home.suite or suites.name_for(env, file), file)
            found, known = by_file[key], ids[prefix]
            for name, result in own.homes.pop(home).items():
                test = (
                    result.id
                    or known.get(name)
                    or known.setdefault(name, f"{prefix}::{redact(name)}" if name else file)
                )
                while test in found:
                    test += f" [{'/'.join(home.suites)}]"
                result.env, result.suite, result.file = key
                result.id = test
                found[test] = result
    return by_file


class _Suites:
    """Gives each imported file the APIs of the configured suites that name it."""

    def __init__(self, config: Config | None, cases: Mapping[str, Cases]) -> None:
        self._config = config
        self._matches: dict[tuple[str, str], list[str]] = {}
        self.plans: dict[str, SuitePlan] = {}
        for env, own in cases.items():
            for name, plan in own.about.suites.items() if own.about else ():
                self._plan(name, env, plan)
            for name, suite in self._planned_for(env).items() if not own.about else ():
                self._plan(name, env, SuitePlan((), tuple(dict.fromkeys(suite.apis)), suite.map))

    def learn(self, found: set[tuple[str, str]]) -> None:
        for env, file in found:
            self._matches[env, file] = [name for name, suite in self._planned_for(env).items() if _names(suite, file)]
        # A producer whose paths match no suite at all has told us nothing, so every suite applies.
        lost = {env for env, _ in found} - {env for (env, _), names in self._matches.items() if names}
        self._matches |= {(env, file): list(self._planned_for(env)) for env, file in found if env in lost}

    def name_for(self, env: str, file: str) -> str:
        names = self._matches[env, file]
        name = " + ".join(names) or _NO_SUITE
        if name not in self.plans or env not in self.plans[name].envs:
            parts = [self.plans[part] for part in names]
            apis = tuple(dict.fromkeys(api for part in parts for api in part.apis))
            self._plan(name, env, SuitePlan((), apis, {api: globs for p in parts for api, globs in p.map.items()}))
        return name

    def _planned_for(self, env: str) -> dict[str, Suite]:
        config = self._config
        if config is None:
            return {}
        return {name: s for name, s in config.suite.items() if env not in config.env or env in config.envs_of(s)}

    def _plan(self, name: str, env: str, plan: SuitePlan) -> None:
        envs = self.plans[name].envs if name in self.plans else ()
        self.plans[name] = replace(self.plans.get(name, plan), envs=(*envs, env))


def _names(suite: Suite, file: str) -> bool:
    """Producers differ in where their paths start, so either may have folders that the other lacks."""
    tails = [file.split("/", depth)[-1] for depth in range(file.count("/") + 1)]
    return any(
        entries.split(entry)[0].endswith(f"/{file}")
        or any(entries.covers(entry, path) for path in (*tails, f"test/{file}"))
        for entry in suite.entries
    )
