"""Planning one suite in one environment. What cannot run is written down too, so that it stops nothing else."""

import hashlib
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from npumatrix.base import files
from npumatrix.base.errors import SetupError, message_of, suggestion
from npumatrix.config.models import PATCHED, SITE_PACKAGES
from npumatrix.envs.recipe import Recipe
from npumatrix.messages import Message
from npumatrix.messages import planning as messages
from npumatrix.plan.changes.affected import Functions
from npumatrix.plan.choosing import entries, lists, recent
from npumatrix.plan.choosing.disabled import read_lists
from npumatrix.plan.choosing.entries import Pick
from npumatrix.plan.choosing.python_files import PythonFiles
from npumatrix.plan.jobs import Job, JobSetting
from npumatrix.plan.past import Past
from npumatrix.plan.scope import Scope, matching
from npumatrix.plan.trees import assembly, requirements
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.plan.trees.patch_failures import PatchFailures
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.checkout import Checkout
from npumatrix.sources.diffs import PatchError
from npumatrix.store.events import Blocked, Notice, Outcome, PatchRecord, Phase, Unit
from npumatrix.subjects import inference
from npumatrix.subjects.mentions import mentioned_in

# Such a file names its APIs by markers, or makes its tests from torch's databases. Only collecting it tells which.
_NAMES_APIS_WHEN_COLLECTED = re.compile(r"mark\.api\b|\b(op|module|optim)_db\b|@(ops|modules|optims)\(")


@dataclass
class Plan:
    """What is to be run, and what cannot be."""

    jobs: list[Job] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    patches: list[PatchRecord] = field(default_factory=list)
    # Entries of `tests` that match no file, each with a hint, and likewise those of `exclude`.
    absent: dict[str, str] = field(default_factory=dict)
    unused_excludes: dict[str, str] = field(default_factory=dict)
    # The entries of whitelists and include lists that match no file.
    absent_from_lists: list[str] = field(default_factory=list)
    # One for each job, and for each line of `blocked`.
    units: list[Unit] = field(default_factory=list)
    # The files that `added_since` or `changed_since` left out.
    too_old: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    """A suite's tree and settings, before any file is chosen."""

    blueprint: Blueprint
    setting: JobSetting
    failures: PatchFailures


class SuitePlanner:
    """Fetches and patches a suite's source, chooses its files, and makes a job of each."""

    def __init__(self, scope: Scope, recipe: Recipe, name: str, checkouts: Checkouts, past: Past) -> None:
        self._scope = scope
        self._recipe = recipe
        self._env = recipe.name
        self._name = name
        self._suite = scope.suites[name]
        self._targets = scope.targets.get((self._env, name), [])
        self._checkouts = checkouts
        self._past = past
        self._plan = Plan()

    def refuse(self, outcome: Outcome, phase: Phase, message: Message) -> Plan:
        """Return a plan in which nothing runs. The suite's files are not known, so its entries stand for them."""
        self._plan = Plan(patches=self._plan.patches)
        paths = entries.paths_of(self._targets or self._suite.entries)
        if self._suite.builtin:
            shipped = self._checkouts.pin(self._suite.source, self._env).files
            paths = list(entries.pick(paths, sorted(shipped))[0])
        for path in paths:
            self._block(self._unit(path), outcome, phase, message)
        return self._plan

    def plan(self, surface: Collection[str], now: float) -> Plan:
        """Plan the suite. `surface` has the documented APIs, and a date such as "7 days ago" counts from `now`."""
        try:
            self._plan_files(surface, now)
        except PatchError as error:
            return self.refuse("error", "patch", message_of(error))
        except (SetupError, OSError) as error:
            return self.refuse("error", "source", message_of(error))
        return self._plan

    def lay_out(self) -> Layout:
        """Fetch and patch the suite's source, for a caller that already knows which tests it wants."""
        blueprint = assembly.assemble(self._checkouts, self._name, self._suite, self._env).blueprint
        tree = self._checkouts.tree(blueprint, user=self._env, label=assembly.label(self._suite, self._env))
        failures = PatchFailures(tree, PythonFiles(tree.root))
        return Layout(blueprint, self._setting(tree, failures, ()), failures)

    def _plan_files(self, surface: Collection[str], now: float) -> None:
        env, suite, checkouts = self._env, self._suite, self._checkouts
        if suite.tests == PATCHED and not checkouts.patches(suite.patches, suite.source, env):
            # Its patch sets are optional, then, and there is no need to fetch the source.
            self._warn(messages.NO_PATCHES(suite=self._name))
            return
        assembled = assembly.assemble(checkouts, self._name, suite, env)
        self._plan.absent_from_lists += assembled.absent
        # Each column has a tree of its own, so that what its tests write reaches no other.
        tree = checkouts.tree(assembled.blueprint, user=env, label=assembly.label(suite, env))
        is_test = PythonFiles(tree.root)
        failures = PatchFailures(tree, is_test)
        setting = self._setting(tree, failures, surface)
        if failures.of_everything and suite.tests == PATCHED and not failures.targets:
            raise PatchError(failures.of_everything)

        picks = self._pick(tree, is_test, failures, assembled)
        picks = {file: pick for file, pick in picks.items() if file not in assembled.not_run}
        history = recent.SuiteHistory(checkouts, suite, env, assembled.blueprint, now) if suite.since else None
        chosen = self._keep_recent(picks, tree, history)
        touched = self._scope.functions.get((env, self._name), {})
        chosen |= {file: touched[file] for file in chosen if file in touched and picks[file].whole}
        for file, functions in chosen.items():
            unit = self._unit(file, picks[file], functions, tree, surface)
            if self._may_be_wanted(unit, setting):
                self._add_file(unit, picks[file], setting, tree, failures)
        self._block_missing_content(tree, assembled.unfetched)
        self._warn_of_named_submodules(assembled.left_out, setting)
        for warning in [*assembled.warnings, *failures.warnings(chosen)]:
            self._warn(warning)

    def _setting(self, tree: Checkout, failures: PatchFailures, surface: Collection[str]) -> JobSetting:
        env, suite = self._env, self._suite
        site_patches = tuple(self._checkouts.patches(suite.patches, SITE_PACKAGES, env))
        for report in tree.patches:
            self._plan.patches.append(
                PatchRecord(env, report.name, report.sha256, report.error, tuple(report.notes), report.is_fuzzy)
            )
        for patch in site_patches:
            self._plan.patches.append(PatchRecord(env, patch.name, patch.sha256))
        for folder in [*suite.pythonpath, suite.cwd or "."]:
            if not (tree.root / folder).is_dir():
                raise SetupError(messages.NO_SUCH_FOLDER(origin=tree.origin, folder=folder))
        return JobSetting(
            recipe=requirements.recipe_for(suite, self._recipe, self._checkouts),
            env=self._scope.config.env[env],
            suite=suite,
            root=tree.root,
            digest=files.digest([tree.digest, env]),
            site_patches=site_patches,
            unpatched={file: failure.text for file, failure in failures.by_file.items()},
            disabled=read_lists(suite.disabled, lambda location: self._checkouts.read(location, env)),
            selection=self._scope.selection,
            surface=tuple(surface),
        )

    def _pick(
        self, tree: Checkout, is_test: PythonFiles, failures: PatchFailures, assembled: assembly.Assembly
    ) -> dict[str, Pick]:
        """Return the files that `tests` names and that `exclude`, `case_paths` and the command line leave."""
        suite = self._suite
        available = sorted({*tree.files, *failures.by_file})
        if suite.tests == PATCHED:
            picks = {file: Pick(whole=True) for file in available if file in failures.targets and is_test(file)}
            absent: list[str] = [] if picks else [PATCHED]
        else:
            picks, absent = entries.pick(suite.tests, available, is_test)
        picks = {file: pick for file, pick in picks.items() if not entries.any_holds(suite.exclude, file)}
        if suite.case_paths:
            picks = self._apply_case_paths(picks, suite.case_paths, available)
        if self._targets:
            return entries.narrow(picks, self._targets)
        tests = list(filter(is_test, available))
        for entry in absent:
            if not any(entries.reaches(entry, submodule) for submodule in assembled.unfetched):
                self._plan.absent[entry] = str(suggestion(entries.split(entry)[0], tests))
        submodules = [*assembled.left_out, *assembled.unfetched]
        for entry in suite.exclude:
            if not (tree.root / entry).exists() and not any(
                entries.holds(entry, file) for file in [*available, *submodules]
            ):
                self._plan.unused_excludes[entry] = str(suggestion(entry, tests))
        return picks

    def _apply_case_paths(self, picks: dict[str, Pick], location: str, available: list[str]) -> dict[str, Pick]:
        allowed = lists.read_case_paths(self._checkouts.read(location, self._env), location)
        if unmatched := allowed.unmatched(available):
            self._plan.absent_from_lists += [rule for rule in unmatched if rule in allowed.whitelist]
            hint = suggestion(unmatched[0], picks) if len(unmatched) == 1 else ""
            self._warn(messages.CASE_PATHS_UNMATCHED(list=location, entries=messages.listed(unmatched), hint=hint))
        return {file: pick for file, pick in picks.items() if allowed(file)}

    def _keep_recent(
        self, picks: dict[str, Pick], tree: Checkout, history: recent.SuiteHistory | None
    ) -> dict[str, Functions]:
        """Return the files to run, each with its functions. A file that the user names runs whatever its age."""
        if history is None:
            return dict.fromkeys(picks, ())
        named = picks.keys() & entries.paths_of(self._targets)
        # When a whole file is rerun, it is for the tests that its date chose the first time.
        is_rerun = bool(self._scope.selection.rerun_of)
        dated = [file for file in picks if file not in named or (is_rerun and picks[file].whole)]
        chosen = dict.fromkeys(named, ()) | history.recent(dated, tree)
        for file in dated:
            past = self._past[self._env, self._name, file]
            if (functions := recent.with_unsettled(chosen.get(file), past, tree.root / file)) is not None:
                chosen[file] = functions
        self._plan.too_old = [file for file in picks if file not in chosen]
        if picks and not chosen:
            self._warn(messages.NOTHING_RECENT(suite=self._name, since=self._suite.since))
        return {file: chosen[file] for file in picks if file in chosen}

    def _unit(
        self,
        file: str,
        pick: Pick | None = None,
        functions: Functions = (),
        tree: Checkout | None = None,
        surface: Collection[str] = (),
    ) -> Unit:
        source = (tree.root / file).read_bytes() if tree and (tree.root / file).is_file() else b""
        found = inference.Subjects()
        has_rows = self._suite.infers_apis or self._suite.apis
        if source and has_rows and not self._suite.builtin:
            found = inference.read(source, file, functions, surface)
        return Unit(
            env=self._env,
            suite=self._name,
            file=file,
            selectors=tuple(pick.selectors) if pick else (),
            subjects=found.apis,
            subjects_by_test=found.by_test,
            functions=functions,
            content=hashlib.sha256(source).hexdigest()[:16] if source else "",
        )

    def _may_be_wanted(self, unit: Unit, setting: JobSetting) -> bool:
        """Return whether a file may hold a test of an API that `--api` asks for."""
        globs = self._scope.selection.apis
        if not globs or not self._suite.infers_apis or self._suite.builtin:
            return True
        if matching([*unit.subjects, *self._suite.apis, *self._suite.map], globs):
            return True
        return bool(_NAMES_APIS_WHEN_COLLECTED.search(setting.text_of(unit.file)))

    def _add_file(self, unit: Unit, pick: Pick, setting: JobSetting, tree: Checkout, failures: PatchFailures) -> None:
        if failure := failures.of_everything or failures.by_file.get(unit.file):
            text = setting.text_of(unit.file)
            self._block(unit, "error", "patch", failure, mentioned_in(text, self._suite.apis) if text else None)
        elif lacking := _lacking_for(unit.file, tree, setting):
            self._block(unit, "error", "source", tree.explain_lacking(lacking))
        else:
            self._plan.units.append(unit)
            self._plan.jobs.append(Job(unit, setting, pick.whole))

    def _block_missing_content(self, tree: Checkout, unfetched: dict[str, Message]) -> None:
        """Make an error of each submodule and Git LFS file among the tests that could not be fetched."""
        asked = set(entries.paths_of(self._targets or self._suite.entries)) - {PATCHED}
        planned = {unit.file for unit in self._plan.units}
        for path, why in unfetched.items():
            if not self._targets or entries.any_reaches(asked, path):
                self._block(self._unit(path), "error", "source", why)
        for path in sorted(tree.pointers - planned - set(self._plan.too_old)):
            if entries.any_holds(asked, path) and not entries.any_holds(self._suite.exclude, path):
                self._block(self._unit(path), "error", "source", tree.explain_lacking(path))

    def _warn_of_named_submodules(self, left_out: list[str], setting: JobSetting) -> None:
        """Warn of each submodule that was left out, although a test file names it.

        A test that finds a submodule empty may skip, or loop over nothing, and so hide that it needed it.
        """
        texts = {job.unit.file: setting.text_of(job.unit.file) for job in self._plan.jobs} if left_out else {}
        for path in left_out:
            in_text_or_import = re.compile(rf"""(["'/]|\b(import|from) ){re.escape(path)}\b""")
            if naming := [file for file, text in texts.items() if path in text and in_text_or_import.search(text)]:
                self._warn(messages.SUBMODULE_LEFT_OUT(suite=self._name, path=path, files=messages.listed(naming)))

    def _block(
        self, unit: Unit, outcome: Outcome, phase: Phase, why: Message, marks: tuple[str, ...] | None = None
    ) -> None:
        self._plan.units.append(unit)
        self._plan.blocked.append(Blocked(*unit.key, outcome, phase, why.text, marks, why.code, why.values))

    def _warn(self, message: Message) -> None:
        self._plan.notices.append(Notice.of(message, self._env))


def _lacking_for(file: str, tree: Checkout, setting: JobSetting) -> str:
    """Return a test file itself if its content is lacking, or else a Git LFS file that it names and cannot have."""
    if file in tree.lacking:
        return file
    text = setting.text_of(file) if tree.pointers else ""
    for path in sorted(tree.pointers):
        if posixpath.basename(path) in text:
            return path
    return ""
