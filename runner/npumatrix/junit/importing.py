"""Making a run out of JUnit files, with the suites of a matrix.toml where one is at hand."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from npumatrix.base import files, redaction
from npumatrix.base.errors import UsageError
from npumatrix.base.redaction import Redactor
from npumatrix.base.text import printable
from npumatrix.config.models import Config, Suite
from npumatrix.junit import ids as junit_ids
from npumatrix.junit.properties import About
from npumatrix.junit.reader import Cases, merge_cases, read_into
from npumatrix.plan.choosing import entries
from npumatrix.store.events import (
    Column,
    Ended,
    Key,
    Missing,
    Notice,
    Planned,
    Result,
    Selection,
    SuitePlan,
    Unit,
)
from npumatrix.store.recorder import Recorder
from npumatrix.store.results import Results
from npumatrix.store.run import Run

_NO_SUITE = "imported"
# What pytest calls every <testsuite>, unless it is told otherwise.
_PYTESTS_SUITE = "pytest"


def import_junit(inputs: Mapping[str, Sequence[Path]], config: Config | None, results: Results, command: str) -> Run:
    """Record a run whose environments have the results of these JUnit files and folders."""
    redactor = redaction.redactor()
    cases = {env: _read(paths, redactor) for env, paths in inputs.items()}
    abouts = {env: own.about for env, own in cases.items() if own.about}
    suites = _Suites(config, cases)
    tests = _identify(cases, suites)

    # Other tools do not say what they ran on.
    columns = dict.fromkeys(cases, Column("cpu"))
    wanted_apis: tuple[str, ...] = ()
    for env, about in abouts.items():
        columns[env] = about.column
        wanted_apis = about.wanted_apis
    recorder = Recorder.start(
        results,
        origin="import",
        columns=columns,
        suites=suites.plans,
        matrix=tuple(cases),
        selection=Selection(apis=wanted_apis),
        command=redactor.scrub(command),
    )
    with recorder:
        plan = _plan(recorder.run.header.id, tests, abouts)
        recorder.emit([plan])
        for env, own in cases.items():
            recorder.emit([Notice.of(problem, env, problem=True) for problem in own.problems])
        recorder.emit([Missing(env, about.missing) for env, about in abouts.items()])
        for unit in plan.units:
            found = tests.pop(unit.key, {})
            recorder.emit_file(found, Ended(*unit.key, round(sum(test.seconds for test in found.values()), 3)))
        recorder.finish()
    return recorder.run


def _read(paths: Sequence[Path], redactor: Redactor) -> Cases:
    cases = Cases()
    seen: set[Path] = set()
    for path in paths:
        for file in map(Path.resolve, _xml_files(path)):
            if file not in seen:
                seen.add(file)
                read_into(cases, file, redactor.scrub)
    return cases


def _xml_files(path: Path) -> list[Path]:
    found = sorted(path.rglob("*.[xX][mM][lL]")) if path.is_dir() else [path]
    if not found:
        raise UsageError(
            "{path}: the folder holds no .xml file. Name a JUnit file, or a folder that has some.", path=path
        )
    return found


def _plan(run_id: str, files_with_tests: Iterable[Key], abouts: Mapping[str, About]) -> Planned:
    units = {key: Unit(*key) for key in files_with_tests}
    for env, about in abouts.items():
        for unit in about.units:
            # The column may be imported under another name.
            if unit.suite in about.suites:
                units[env, unit.suite, unit.file] = replace(unit, env=env)
    surface = {env: about.surface for env, about in abouts.items() if about.surface}
    return Planned(files.digest(run_id), list(units.values()), surface=surface)


def _identify(cases: Mapping[str, Cases], suites: "_Suites") -> dict[Key, dict[str, Result]]:
    """Give each result its environment, suite, file and id, and take it out of `cases`."""
    places = junit_ids.places({env: [home for home, tests in own.homes.items() if tests] for env, own in cases.items()})
    suites.learn({(env, place.file) for (env, home), place in places.items() if not home.suite})
    by_file: dict[Key, dict[str, Result]] = defaultdict(dict)
    # Environments mostly hold the same tests, and can share the strings of their ids.
    ids_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    first_suites: dict[tuple[str, str, str], tuple[str, ...]] = {}

    for env, own in cases.items():
        for home in list(own.homes):
            if (env, home) not in places:
                continue
            file, prefix = map(printable, places[env, home])
            key = (env, home.suite or suites.name_for(env, file), file)
            found, ids = by_file[key], ids_by_prefix[prefix]
            # One class in two <testsuite>s of different names is two sets of tests. Two spellings of it are one.
            named = tuple(name for name in home.suites if name != _PYTESTS_SUITE)
            is_another_set = first_suites.setdefault((env, home.classname, home.file), named) != named
            for name, result in own.homes.pop(home).items():
                if name not in ids:
                    ids[name] = f"{prefix}::{printable(name)}" if name else file
                test = result.id or ids[name]
                if is_another_set and test in found:
                    test += f" [{'/'.join(home.suites)}]"
                result.env, result.suite, result.file = key
                result.id = test
                found[test] = merge_cases(found[test], result) if test in found else result
    return by_file


class _Suites:
    """Gives each imported file the APIs of the configured suites that name it."""

    def __init__(self, config: Config | None, cases: Mapping[str, Cases]) -> None:
        self._config = config
        # (Environment, file) -> the configured suites that name the file.
        self._naming: dict[tuple[str, str], list[str]] = {}
        self.plans: dict[str, SuitePlan] = {}
        for env, own in cases.items():
            for name, plan in (own.about.suites if own.about else self._configured_plans(env)).items():
                self._plan(name, env, plan)

    def learn(self, found: Collection[tuple[str, str]]) -> None:
        """Match each environment's files with the suites."""
        envs_with_a_match = set()
        for env, file in found:
            names = [name for name, suite in self._configured(env).items() if _lists_file(suite, file)]
            self._naming[env, file] = names
            if names:
                envs_with_a_match.add(env)
        # A producer whose paths match no suite at all has told us nothing, so every suite applies.
        for env, file in found:
            if env not in envs_with_a_match:
                self._naming[env, file] = list(self._configured(env))

    def name_for(self, env: str, file: str) -> str:
        """Return the suite of a file. One that several suites name gets a new suite, with the APIs of them all."""
        names = self._naming[env, file]
        joined = " + ".join(names) or _NO_SUITE
        if joined not in self.plans or env not in self.plans[joined].envs:
            apis: list[str] = []
            mapping: dict[str, list[str]] = {}
            for name in names:
                apis += self.plans[name].apis
                mapping |= self.plans[name].map
            self._plan(joined, env, SuitePlan((), tuple(dict.fromkeys(apis)), mapping))
        return joined

    def _configured(self, env: str) -> dict[str, Suite]:
        """Return the matrix's suites for an environment: all of them, if the matrix does not know it."""
        config = self._config
        if config is None:
            return {}
        if env not in config.env:
            return config.suite
        return {name: suite for name, suite in config.suite.items() if env in config.envs_of(suite)}

    def _configured_plans(self, env: str) -> dict[str, SuitePlan]:
        plans = {}
        for name, suite in self._configured(env).items():
            plans[name] = SuitePlan((), tuple(dict.fromkeys(suite.apis)), suite.map)
        return plans

    def _plan(self, name: str, env: str, plan: SuitePlan) -> None:
        known = self.plans.get(name) or replace(plan, envs=())
        self.plans[name] = replace(known, envs=(*known.envs, env))


def _lists_file(suite: Suite, file: str) -> bool:
    """Whether a suite lists a file. Producers differ in where their paths start, so either may have more folders."""
    spellings = [file.split("/", depth)[-1] for depth in range(file.count("/") + 1)]
    spellings.append(f"test/{file}")
    for entry in suite.entries:
        path, _ = entries.split(entry)
        if path.endswith(f"/{file}") or any(entries.covers(entry, spelling) for spelling in spellings):
            return True
    return False
