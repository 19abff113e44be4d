"""The keys of matrix.toml. Their descriptions become the JSON schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator
from pydantic.json_schema import SkipJsonSchema

from npumatrix.config.names import is_url
from npumatrix.config.toml import Table

SITE_PACKAGES = "site-packages"
PATCHED = "patched"
AUTO = "auto"
# The source of a builtin suite. The colon keeps it apart from every name that a user can give.
BUILTIN_SOURCE = "npumatrix:conformance"
DEFAULT_IMAGE = "quay.io/ascend/cann:8.5.0-910b-ubuntu22.04-py3.11"
# These keys have two forms, and fill two fields each.
_TORCH_NPU_KEY = "torch_npu"
_APIS_KEY = "apis"

Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]
Margin = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class EnvDefaults(Table):
    python: Text = Field("3.11", description="A version, or the path of an interpreter.")
    device: Literal["auto", "npu", "cpu", "sim"] = Field(
        "auto", description="auto: the NPU when the host has one, and never the simulator."
    )
    isolation: Literal["venv", "container"] = Field("venv", description="Where the tests' packages live.")
    image: Text = Field(DEFAULT_IMAGE, description="The base image of containers.")
    packages: list[Text] = Field([], description="Requirements or wheel paths. pytest is added when not named.")
    timeout: Seconds = Field(600, description="Seconds per test, and per file's collection.")
    retries: Count = Field(0, description="How often a failure is rerun, in a fresh process.")
    vars: dict[str, str] = Field({}, description="Environment variables of the test processes.")
    set_env: list[Text] = Field([], description="CANN scripts to source instead of those of [cann].")
    aliases: dict[str, Text] = Field({}, description="Top-level package of an API -> the one that stands for it here.")


class WheelBuild(Table):
    """How to build torch_npu's wheel from a source."""

    source: Text = Field(description="The source that holds torch_npu's code.")
    build: Text = Field(description="The shell command that builds the wheel, run at the top of the source.")
    wheel: Text = Field("dist/*.whl", description="A glob for the wheel that the command leaves in the source.")
    timeout: Seconds = Field(14400, description="Seconds that the build may take.")


def _unless_table(written: object) -> object:
    return None if isinstance(written, dict) else written


def _only_table(written: object) -> object:
    return written if isinstance(written, dict) else None


class Env(EnvDefaults):
    torch: Text | None = Field(None, description="torch's version.")
    # The key `torch_npu` has two forms. Each fills a field of its own, and leaves the other None.
    torch_npu: Annotated[
        Text | None, BeforeValidator(_unless_table, json_schema_input_type=Text | WheelBuild | None)
    ] = Field(None, description="torch_npu's version, the path of a wheel, or how to build one.")
    wheel_build: Annotated[SkipJsonSchema[WheelBuild | None], BeforeValidator(_only_table)] = Field(
        None, validation_alias=_TORCH_NPU_KEY
    )
    refs: dict[str, Text] = Field({}, description="Source -> the ref to use here, instead of the source's own.")
    repairs: list[Literal["transfer-to-npu"]] = Field(
        [], description="Known faults of this torch_npu wheel to repair after installing it. The run records each."
    )


class Cann(Table):
    set_env: list[Text] = Field([], description="Scripts to source, in order. Found by itself when left out.")


class Chips(Table):
    wait: Seconds = Field(3600, description="Seconds to wait for a chip while others hold them all.")
    use_warning: bool = Field(False, description="Also use chips whose health is Warning.")
    idle_memory_mb: Count = Field(6000, description="A chip with more HBM in use counts as somebody else's.")


class Source(Table):
    git: Text | None = Field(None, description="A URL or a local repository.")
    ref: Text | None = Field(None, description="A branch, tag or full commit id. HEAD when left out.")
    path: Text | None = Field(None, description="A folder as it is, uncommitted files included.")


class PatchSet(Table):
    origin: Text = Field(alias="from", description="SOURCE:FOLDER, every *.patch and *.diff below it.")
    to: Text = Field(description='A source, or "site-packages".')
    optional: bool = Field(False, description="It is no error if the folder is absent or holds no patch.")


class Surface(Table):
    """Adds a row for every API in the support docs."""

    docs: Text = Field(description="SOURCE:FOLDER, the support docs, with a folder for each version of torch.")
    ref: Text | None = Field(None, description="The ref to read them at. The source's own when left out.")


class Include(Table):
    """Files that a suite takes from a second source. Each lands at the path that it has there."""

    source: Text = Field(description="The source to take them from.")
    paths: list[Text] = Field([], description="Files and folders.")
    lists: list[Text] = Field([], description="SOURCE:FILE, text files that name a file or folder on each line.")


class Tolerance(Table):
    rtol: Margin | None = Field(None, description="The relative error that is allowed.")
    atol: Margin | None = Field(None, description="The absolute error that is allowed.")


def _unless_auto(written: object) -> object:
    return [] if written == AUTO else written


def _is_auto(written: object) -> bool:
    return written == AUTO


class Suite(Table):
    builtin: Literal["conformance"] | None = Field(None, description="A suite that comes with npumatrix.")
    source: Text = Field(description="The source that holds the tests.")
    tests: Annotated[list[Text], Field(min_length=1)] | Literal["patched"] = Field(
        description='Files, folders, globs and node ids, or "patched" for the test files that the patches touch.'
    )
    include: list[Include] = Field([], description="Files to take from other sources, before patching.")
    submodules: list[Text] = Field([], description="Submodules to fetch, beside those that the other keys lead into.")
    patches: list[Text] = Field([], description="Patch sets to apply, in order.")
    exclude: list[Text] = Field([], description="Files, folders and globs to leave out of tests.")
    # The key `apis` has two forms. "auto" sets `infers_apis`, and leaves the list empty.
    apis: Annotated[list[Text], BeforeValidator(_unless_auto, json_schema_input_type=list[Text] | Literal["auto"])] = (
        Field([], description='Dotted names: the suite\'s rows in the table. "auto" infers them from each file.')
    )
    infers_apis: Annotated[SkipJsonSchema[bool], BeforeValidator(_is_auto)] = Field(False, validation_alias=_APIS_KEY)
    unsupported: list[Text] = Field([], description="APIs that are known to refuse. The tests assert the refusal.")
    on_cpu: list[Text] = Field([], description="APIs whose right place is the CPU, beside the known ones.")
    tolerances: dict[str, dict[str, Tolerance]] = Field(
        {}, description='For the conformance suite: API glob -> dtype or "*" -> rtol and atol.'
    )
    map: dict[str, list[Text]] = Field({}, description="API -> globs over test ids.")
    envs: Annotated[list[Text], Field(min_length=1)] | None = Field(None, description="All when left out.")
    needs: Literal["npu"] | None = Field(None, description="On a CPU run the suite is skipped, and not even fetched.")
    timeout: Seconds | None = Field(None, description="Replaces the environment's timeout.")
    retries: Count | None = Field(None, description="Replaces the environment's retries.")
    vars: dict[str, str] = Field({}, description="Added to the environment's variables.")
    chips: int = Field(1, ge=1, description="Chips that each job holds.")
    workers_per_chip: int = Field(1, ge=1, description="Jobs that may share a chip.")
    fork: bool = Field(True, description="false: start a fresh interpreter for each file.")
    split: bool = Field(True, description="false: never spread one file over several processes.")
    observe: bool = Field(True, description="Watch the tests call their APIs, to fill in each cell's proof.")
    cwd: Text | None = Field(None, description="A folder of the source to run in, instead of an empty one.")
    pythonpath: list[Text] = Field([], description="Folders of the source to put on PYTHONPATH.")
    disabled: Text | None = Field(None, description="SOURCE:FILE, a disabled-tests JSON.")
    case_paths: Text | None = Field(None, description="SOURCE:FILE, a YAML whitelist and blacklist of test files.")
    added_since: Text | None = Field(None, description='Only files added since a ref, a date or "7 days ago".')
    changed_since: Text | None = Field(
        None, description="Only tests that were added or edited since a ref or a date, by a commit or by a patch."
    )

    @model_validator(mode="before")
    @classmethod
    def _complete_builtin(cls, written: object) -> object:
        """Give a builtin suite the keys that other suites must state."""
        if isinstance(written, dict) and written.get("builtin"):
            return {"source": BUILTIN_SOURCE, "tests": ["."], "needs": "npu", **written}
        return written

    @property
    def entries(self) -> list[str]:
        """`tests`, always as a list."""
        return [self.tests] if isinstance(self.tests, str) else self.tests

    @property
    def finds_its_apis(self) -> bool:
        """Whether its rows come from its tests, so that the matrix cannot list them all."""
        return self.infers_apis or self.builtin is not None

    @property
    def since(self) -> str:
        """The ref or date that narrows it, if one does."""
        return self.changed_since or self.added_since or ""


class Config(Table):
    extends: Text | None = Field(None, description="Another matrix, whose tables lie under this one's.")
    without: list[Text] = Field([], description='Tables of that matrix to leave out, such as "suite" or "env.2.9.0".')
    defaults: EnvDefaults = EnvDefaults()
    cann: Cann = Cann()
    chips: Chips = Chips()
    env: dict[str, Env] = Field(min_length=1, description="The columns of the table.")
    source: dict[str, Source] = {}
    patches: dict[str, PatchSet] = {}
    suite: dict[str, Suite] = {}
    surface: Surface | None = None

    _files: tuple[Path, ...] = PrivateAttr((Path("matrix.toml"),))
    _digest: str = PrivateAttr("")

    def model_post_init(self, context: Any) -> None:
        """Let each environment inherit the defaults."""
        inherited = dict(self.defaults)
        if not self.defaults.set_env:
            inherited["set_env"] = self.cann.set_env
        for name, env in self.env.items():
            own = {key: getattr(env, key) for key in env.model_fields_set}
            own["vars"] = self.defaults.vars | env.vars
            self.env[name] = env.model_copy(update=inherited | own)

    @property
    def file(self) -> Path:
        return self._files[0]

    @property
    def files(self) -> tuple[Path, ...]:
        """The matrix, and then each file that it extends."""
        return self._files

    @property
    def digest(self) -> str:
        """Names what the files say. Comments, layout and the command line do not change it."""
        return self._digest

    def located_at(self, file: Path, extended: Sequence[Path] = (), digest: str = "") -> Self:
        """Record where this matrix was read from."""
        self._files = (file.absolute(), *extended)
        self._digest = digest
        return self

    def path(self, written: str) -> Path:
        """Return a path of the matrix as an absolute one. Relative paths start at the file."""
        return (self.file.parent / Path(written).expanduser()).absolute()

    def envs_of(self, suite: Suite) -> list[str]:
        return [name for name in self.env if suite.envs is None or name in suite.envs]

    def patch_sets_in(self, env: str) -> list[str]:
        """Return the patch sets that a suite uses in an environment, and those that no suite uses anywhere."""
        found = []
        for name in self.patches:
            users = self.users_of(name)
            if not users or any(env in self.envs_of(suite) for suite in users):
                found.append(name)
        return found

    def users_of(self, patch_set: str) -> list[Suite]:
        return [suite for suite in self.suite.values() if patch_set in suite.patches]

    def suite_of_patch_set(self, name: str) -> Suite:
        """Return a suite of all that a patch set patches, which runs as the set's first suite does."""
        everything: dict[str, object] = {"tests": PATCHED, "envs": None, "exclude": [], "case_paths": None}
        undated = {"added_since": None, "changed_since": None}
        if users := self.users_of(name):
            return users[0].model_copy(update=everything | undated)
        return Suite(source=self.patches[name].to, tests="patched", patches=[name])

    def sources_of(self, suite: Suite) -> list[str]:
        """Return every source that a suite takes something from."""
        locations = [suite.disabled, suite.case_paths, *(self.patches[name].origin for name in suite.patches)]
        names = [suite.source]
        for include in suite.include:
            names.append(include.source)
            locations += include.lists
        names += [split_location(location)[0] for location in locations if location]
        return list(dict.fromkeys(names))

    def patches_at(self, patch_set: str, env: str) -> tuple[str, str]:
        """Return the source and the folder that hold a patch set."""
        return split_location(self.fill(self.patches[patch_set].origin, env))

    def location_of(self, source: str, env: str) -> str:
        """Return a source's URL, or the absolute path of its repository or folder."""
        own = self.source[source]
        if own.git and is_url(own.git):
            return self.fill(own.git, env)
        return str(self.path(self.fill(own.git or own.path or "", env)).resolve())

    def ref_of(self, source: str, env: str) -> str:
        """Return the ref at which an environment takes a git source."""
        written = self.env[env].refs.get(source, self.source[source].ref)
        return self.fill(written or "HEAD", env)

    def fill(self, template: str, env: str) -> str:
        """Fill in {torch}, {torch_npu} and {env}."""
        settings = self.env[env]
        values = {"torch": settings.torch, "torch_npu": version_of(settings.torch_npu or ""), "env": env}
        for name, value in values.items():
            template = template.replace(f"{{{name}}}", value or "")
        return template


def version_of(version_or_wheel: str) -> str:
    """Return a version as it is, or the version in a wheel's file name."""
    if version_or_wheel.endswith(".whl"):
        return Path(version_or_wheel).name.partition("-")[2].partition("-")[0]
    return version_or_wheel


def split_location(location: str) -> tuple[str, str]:
    """Return the two parts of SOURCE:PATH."""
    source, _, path = location.partition(":")
    return source, Path(path).as_posix()
