"""The release candidate as it is now, compared with what a run tested: the sources' refs and files, and the wheel."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from npumatrix.base import files, redaction, tools
from npumatrix.base.cache import Cache
from npumatrix.base.errors import SetupError, UsageError, message_of
from npumatrix.base.text import headline
from npumatrix.config import overrides
from npumatrix.config.models import Config, version_of
from npumatrix.envs import downloads
from npumatrix.envs.recipe import Recipe, local_path, package_name
from npumatrix.messages import Template
from npumatrix.messages import signoff as messages
from npumatrix.sources import snapshots
from npumatrix.sources.blueprint import Blueprint
from npumatrix.sources.repository import Repository
from npumatrix.store.events import SourceRecord
from npumatrix.store.run import Run
from npumatrix.verdict.changes.surroundings import SHORT
from npumatrix.verdict.release.differences import Difference, wheels_of
from npumatrix.verdict.release.evidence import same_commit


def wheels_by_env(matrix: Config | None, wheels: Sequence[Path], envs: Sequence[str]) -> dict[str, Path]:
    """Return the wheel that the signer has named for each of the environments being signed."""
    if wheels and matrix is None:
        raise UsageError("--wheel needs the run's matrix, which was not found. Name it with -c.")
    named = overrides.envs_of_wheels(matrix, map(str, wheels)) if matrix else {}
    if unused := set(named.values()) - {named.get(env) for env in envs}:
        raise UsageError(
            "--wheel: {wheel} is for none of the environments being signed. Check --env.", wheel=min(unused)
        )
    return {env: Path(named[env]) for env in envs if env in named}


def differences(run: Run, matrix: Config, envs: Sequence[str], wheels: Mapping[str, Path]) -> list[Difference]:
    """Return how some columns differ from the signer's wheels, and from what the run's own matrix names today."""
    found: list[Difference] = []
    with Cache() as cache:
        candidate = _Candidate(run, matrix, cache)
        for env in envs:
            if env in run.header.columns and env in matrix.env:
                found += candidate.differences(env, wheels.get(env))
    return found


class _Candidate:
    def __init__(self, run: Run, matrix: Config, cache: Cache) -> None:
        self._run, self._matrix, self._cache = run, matrix, cache
        chosen = run.header.selection
        self._as_run = overrides.with_overrides(matrix, chosen.sources, chosen.refs)
        self._once = tools.Once()

    def differences(self, env: str, wheel: Path | None) -> Iterator[Difference]:
        for source in self._run.sources_of(env):
            # One that was not committed is refused whatever it is now.
            if source.committed and source.name in self._matrix.source:
                yield from self._of_source(source)
        if self._run.prepared[env]:
            yield from self._of_named_wheel(env, wheel) if wheel else self._of_wheel(env)

    def _of_source(self, tested: SourceRecord) -> Iterator[Difference]:
        name, env = tested.name, tested.env
        shown = {"source": name, "origin": tested.origin, "tested": tested.commit[:SHORT]}

        def difference(kind: str, facts: object, template: Template, **values: str) -> Difference:
            return Difference.of(kind, [name, tested.commit, facts], template(**shown, **values), name, tested.commit)

        # The matrix's own server is not asked then, as it is often replaced for being out of reach.
        if self._as_run.location_of(name, env) != self._matrix.location_of(name, env):
            yield difference("source", tested.origin, messages.OTHER_REPOSITORY)
        try:
            if self._as_run.source[name].path:
                now = self._folder(name, env)
                if Blueprint(now).digest != tested.digest:
                    yield difference("edited", now.digest, messages.SOURCE_EDITED)
                return
            ref, matrix_ref = self._as_run.ref_of(name, env), self._matrix.ref_of(name, env)
            if ref != matrix_ref and not self._is_at(tested, matrix_ref):
                yield difference("ref", [ref, matrix_ref], messages.OTHER_REF, ref=ref, matrix_ref=matrix_ref)
            if (tip := self._tip(name, env, ref)) != tested.commit:
                yield difference("moved", [ref, tip], messages.REF_MOVED, ref=ref, now=tip[:SHORT])
        except (SetupError, OSError) as error:
            cause = headline(redaction.redactor()(message_of(error).text))
            yield difference("unchecked", "", messages.SOURCE_UNCHECKED, cause=cause)

    def _is_at(self, tested: SourceRecord, ref: str) -> bool:
        try:
            return self._tip(tested.name, tested.env, ref) == tested.commit
        except SetupError:
            return False

    def _tip(self, source: str, env: str, ref: str) -> str:
        location = self._as_run.location_of(source, env)
        repository = self._once(location, lambda: Repository.at(location, self._cache))
        return self._once((location, ref), lambda: repository.tip(ref))

    def _folder(self, source: str, env: str) -> snapshots.Snapshot:
        folder = Path(self._as_run.location_of(source, env))
        results = [self._run.folder.parent, self._matrix.path("results")]
        return self._once(folder, lambda: snapshots.of_folder(self._cache, folder, results))

    def _of_wheel(self, env: str) -> Iterator[Difference]:
        """A wheel from an index needs no check, since an index never replaces a release."""
        tested = wheels_of(self._run, env)
        recipe = Recipe.of(self._matrix, env, self._run.header.columns[env].device)
        among_packages = (package for package in recipe.packages if package_name(package) == "torch-npu")
        requirement = next(among_packages, recipe.torch_npu)
        file = local_path(requirement)
        if given := self._wheel_on_command_line(env):
            if not (file and file.is_file() and [files.file_digest(file)] == tested):
                yield Difference.of("wheel", [env, tested], messages.WHEEL_FROM_COMMAND_LINE(env=env, file=given))
                yield from self._of_named_wheel(env, given)
        elif build := self._matrix.env[env].wheel_build:
            yield from self._of_built_wheel(env, build.source)
        elif file:
            yield from self._of_named_wheel(env, file)
        elif downloads.is_replaceable(requirement):
            yield Difference.of("unchecked", [env, tested], messages.WHEEL_FROM_URL(env=env))
        elif (in_folders := recipe.wheels_in_folders) and set(tested).isdisjoint(map(files.file_digest, in_folders)):
            yield from self._of_named_wheel(env, in_folders[0])

    def _wheel_on_command_line(self, env: str) -> Path | None:
        version = self._run.header.columns[env].torch_npu
        given = [Path(wheel) for wheel in self._run.header.selection.wheels if version_of(wheel) == version]
        return given[0] if given else None

    def _of_named_wheel(self, env: str, file: Path) -> Iterator[Difference]:
        tested = wheels_of(self._run, env)
        if not file.is_file():
            yield Difference.of("unchecked", [env, tested], messages.WHEEL_GONE(env=env, file=file))
        elif (digest := files.file_digest(file)) not in tested:
            shown = " and ".join(wheel[:SHORT] or "unknown" for wheel in tested)
            what = messages.WHEEL_REPLACED(env=env, file=file, now=digest[:SHORT], tested=shown)
            yield Difference.of("wheel", [env, tested, digest], what)

    def _of_built_wheel(self, env: str, source: str) -> Iterator[Difference]:
        built_from = self._run.prepared[env][0].torch_npu_commit
        if any(tests.name == source and same_commit(tests.commit, built_from) for tests in self._run.sources_of(env)):
            return  # that source has been checked
        shown = {"env": env, "source": source, "tested": built_from[:SHORT] or "no commit"}
        if self._as_run.location_of(source, env) != self._matrix.location_of(source, env):
            what = messages.WHEEL_OF_OTHER_REPOSITORY(**shown)
            yield Difference.of("source", [source, wheels_of(self._run, env)], what, source, built_from)
        try:
            now = self._commit_of(source, env)
        except (SetupError, OSError):
            now = ""
        if not same_commit(now, built_from):
            what = messages.WHEEL_OF_OTHER_COMMIT(**shown, now=now[:SHORT] or "no known commit")
            yield Difference.of("wheel", [env, wheels_of(self._run, env), now], what, source, built_from)

    def _commit_of(self, source: str, env: str) -> str:
        if self._as_run.source[source].git:
            return self._tip(source, env, self._matrix.ref_of(source, env))
        folder = self._folder(source, env)
        return folder.commit if folder.committed else ""
