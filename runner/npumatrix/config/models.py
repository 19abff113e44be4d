"""The keys of matrix.toml. Their descriptions become the JSON schema."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion
from pydantic import BeforeValidator, ByteSize, Field, PrivateAttr, model_validator
from pydantic.json_schema import SkipJsonSchema

from npumatrix.config.names import is_url
from npumatrix.config.toml import TomlTable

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


def _with_unit(written: object) -> object:
    """Refuse a bare number, which would count as bytes although its writer meant more."""
    if not isinstance(written, str) or written.strip()[-1:].isdigit():
        raise ValueError('must be a size with its unit, such as "8GB"')
    return written


Memory = Annotated[ByteSize, Field(gt=0), BeforeValidator(_with_unit, json_schema_input_type=str)]


class EnvDefaults(TomlTable):
    python: Text = Field("3.11", description="The Python version, or the path of a Python interpreter.")
    device: Literal["auto", "npu", "cpu", "sim"] = Field(
        "auto",
        description=(
            "The device that tests run on. auto uses the NPU if the host has one, and otherwise the CPU. "
            "It never chooses the simulator (sim)."
        ),
    )
    isolation: Literal["venv", "container"] = Field(
        "venv", description="Whether the packages are installed in a venv or in a container image."
    )
    image: Text | None = Field(
        None, description="The Docker image that containers are built from. The default is CANN's for the host's chips."
    )
    packages: list[Text] = Field(
        [],
        description=(
            "More packages to install, as pip requirements or paths of wheels. pytest is added if it is not listed."
        ),
    )
    timeout: Seconds = Field(
        600, description="The time limit in seconds for each test, and for collecting the tests of each file."
    )
    memory: Memory | None = Field(
        None, description='The memory that one job may use, such as "8GB". The default is its share of the host.'
    )
    retries: Count = Field(0, description="How many times a failed test is run again, each time in a new process.")
    vars: dict[str, str] = Field({}, description="Environment variables to set for the tests.")
    pass_env: list[Text] = Field(
        [],
        description=(
            "Names or globs of your shell's variables to pass on to the tests, although they change what tests do "
            "or the tests run in a container."
        ),
    )
    set_env: list[Text] = Field(
        [], description="The scripts to source, in order. By default, CANN's and NNAL's set_env.sh are found."
    )
    aliases: dict[str, Text] = Field(
        {},
        description=(
            "Maps the top-level package of an API name to the package in which to look for that API in this "
            "environment."
        ),
    )


class WheelBuild(TomlTable):
    """How to build torch_npu's wheel from a source."""

    source: Text = Field(description="The source that holds torch_npu's code.")
    build: Text = Field(
        description="The shell command that builds the wheel. It runs in the root folder of the source."
    )
    wheel: Text = Field(
        "dist/*.whl", description="A glob that matches the built wheel, relative to the root of the source."
    )
    timeout: Seconds = Field(14400, description="The time limit for the build, in seconds.")


def _unless_table(written: object) -> object:
    return None if isinstance(written, dict) else written


def _only_table(written: object) -> object:
    return written if isinstance(written, dict) else None


class Env(EnvDefaults):
    torch: Text | None = Field(None, description="The version of torch.")
    # The key `torch_npu` has two forms. Each fills a field of its own, and leaves the other None.
    torch_npu: Annotated[
        Text | None, BeforeValidator(_unless_table, json_schema_input_type=Text | WheelBuild | None)
    ] = Field(None, description="The version of torch_npu, the path of a wheel, or a table that says how to build one.")
    wheel_build: Annotated[SkipJsonSchema[WheelBuild | None], BeforeValidator(_only_table)] = Field(
        None, validation_alias=_TORCH_NPU_KEY
    )
    refs: dict[str, Text] = Field(
        {},
        description=(
            "Maps a source to the branch, tag or commit to use in this environment, instead of the source's own ref."
        ),
    )
    repairs: list[Literal["transfer-to-npu"]] = Field(
        [], description="Known bugs of this torch_npu wheel to fix after it is installed. The run records each fix."
    )


class CannSettings(TomlTable):
    set_env: list[Text] = Field([], description="The scripts to source, in every environment that names none.")


class Chips(TomlTable):
    wait: Seconds = Field(3600, description="How many seconds to wait for a chip while all chips are in use by others.")
    use_warning: bool = Field(False, description="Whether to also use chips whose health is Warning.")
    idle_memory_mb: Count = Field(
        6000,
        description="A chip is treated as in use by others if more than this many MB of its memory (HBM) are used.",
    )


class Source(TomlTable):
    git: Text | None = Field(None, description="The URL or the local path of a git repository.")
    ref: Text | None = Field(None, description="A branch, a tag or a full commit id. The default is HEAD.")
    path: Text | None = Field(
        None, description="A local folder to use instead of git. It is used as it is, including uncommitted files."
    )


class PatchSet(TomlTable):
    origin: Text = Field(
        alias="from",
        description="Where the patches are, as SOURCE:FOLDER. Every *.patch and *.diff file below that folder is used.",
    )
    to: Text = Field(description='What to patch: a source, or "site-packages" for the installed packages.')
    optional: bool = Field(False, description="If true, it is not an error if the folder is missing or has no patches.")


class Surface(TomlTable):
    """Adds a row for every API in the support docs."""

    docs: Text = Field(
        description=(
            "Where the support docs are, as SOURCE:FOLDER. That folder has a subfolder for each version of torch."
        )
    )
    ref: Text | None = Field(
        None, description="The branch, tag or commit at which to read the docs. The default is the source's ref."
    )


class Include(TomlTable):
    """Files that a suite takes from a second source. Each file keeps the path that it has in that source."""

    source: Text = Field(description="The source to take the files from.")
    paths: list[Text] = Field([], description="The files and folders to take.")
    lists: list[Text] = Field(
        [], description="Text files, each given as SOURCE:FILE, that list one file or folder to take per line."
    )
    run: bool = Field(True, description="If false, the tests may import these files, but none is run as a test.")


class ToleranceKeys(TomlTable):
    rtol: Margin | None = Field(None, description="The relative error that is allowed.")
    atol: Margin | None = Field(None, description="The absolute error that is allowed.")


def _as_list(written: object) -> object:
    return [written] if isinstance(written, str) else written


def _unless_auto(written: object) -> object:
    return [] if written == AUTO else written


def _is_auto(written: object) -> bool:
    return written == AUTO


class Suite(TomlTable):
    enabled: bool = Field(True, description="If false, the suite runs only when --suite names it.")
    builtin: Literal["conformance"] | None = Field(
        None, description="The name of a suite that comes with npumatrix. It needs no source, tests or apis."
    )
    source: Text = Field(description="The source that holds the tests.")
    tests: Annotated[list[Text], Field(min_length=1)] | Literal["patched"] = Field(
        description=(
            'The tests to run: a list of files, folders, globs and pytest node ids, or "patched" for the test files '
            "that the patches change."
        )
    )
    include: list[Include] = Field([], description="Files to copy from other sources before the patches are applied.")
    submodules: list[Text] = Field(
        [], description="More git submodules to fetch. Those that the other keys refer to are fetched automatically."
    )
    patches: list[Text] = Field([], description="The patch sets to apply, in order.")
    requirements: list[Text] | None = Field(
        None,
        description=(
            "pip requirements files, each given as SOURCE:FILE, with the packages that the tests need. "
            "The default is the source's own, such as test/requirements.txt."
        ),
    )
    exclude: list[Text] = Field([], description="Files, folders and globs to exclude from the tests.")
    # The key `apis` has two forms. "auto" sets `infers_apis`, and leaves the list empty.
    apis: Annotated[list[Text], BeforeValidator(_unless_auto, json_schema_input_type=list[Text] | Literal["auto"])] = (
        Field(
            [],
            description=(
                'The full names of the APIs to show as rows of the table, or "auto" to infer them from each test file.'
            ),
        )
    )
    infers_apis: Annotated[SkipJsonSchema[bool], BeforeValidator(_is_auto)] = Field(False, validation_alias=_APIS_KEY)
    apis_from: list[Text] = Field(
        [], description="Python files whose lists APIS and UNSUPPORTED are added to the keys apis and unsupported."
    )
    unsupported: list[Text] = Field(
        [], description="APIs that are known to be unsupported on the NPU. Their tests assert that they raise an error."
    )
    on_cpu: list[Text] = Field(
        [], description="APIs that are expected to work on the CPU, in addition to those that npumatrix already knows."
    )
    tolerances: dict[str, dict[str, ToleranceKeys]] = Field(
        {},
        description=(
            'The tolerances of the conformance suite. Maps an API glob, and then a dtype or "*", to rtol and atol.'
        ),
    )
    map: dict[str, list[Text]] = Field({}, description="Maps an API to globs that match the ids of its tests.")
    envs: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The environments in which the suite runs. The default is all of them."
    )
    needs: Literal["npu"] | None = Field(
        None, description="If set to npu, a CPU run skips the suite and does not fetch its sources."
    )
    timeout: Seconds | None = Field(None, description="Overrides the environment's timeout.")
    memory: Memory | None = Field(None, description="Overrides the environment's memory.")
    retries: Count | None = Field(None, description="Overrides the environment's retries.")
    vars: dict[str, str] = Field(
        {}, description="Environment variables to set for the tests, in addition to the environment's vars."
    )
    chips: int = Field(1, ge=1, description="The number of chips that each job needs.")
    workers_per_chip: int = Field(1, ge=1, description="The number of jobs that may share one chip.")
    fork: bool = Field(True, description="If false, each file starts in a new interpreter instead of a forked process.")
    split: bool = Field(True, description="If false, a slow file is never split across several processes.")
    observe: bool = Field(
        True,
        description=(
            "Whether to record which APIs the tests call, and on which device. Each cell's proof comes from this."
        ),
    )
    cwd: Text | None = Field(
        None,
        description="The working directory of the tests, as a folder of the source. The default is an empty folder.",
    )
    pythonpath: list[Text] = Field([], description="Folders of the source to put on PYTHONPATH.")
    disabled: Annotated[list[Text], BeforeValidator(_as_list, json_schema_input_type=Text | list[Text])] = Field(
        [], description="A file that lists disabled tests, given as SOURCE:FILE, or a list of such files."
    )
    case_paths: Text | None = Field(
        None, description="A YAML file with a whitelist and a blacklist of test files, given as SOURCE:FILE."
    )
    added_since: Text | None = Field(
        None, description='Run only the files that were added since a ref, a date or a time such as "7 days ago".'
    )
    changed_since: Text | None = Field(
        None, description="Run only the tests that a commit or a patch has added or edited since a ref or a date."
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


class Config(TomlTable):
    extends: Text | None = Field(
        None, description="The path of another matrix file to inherit from. The keys of this file override its keys."
    )
    without: list[Text] = Field([], description='The inherited tables to remove, such as "suite" or "env.2.9.0".')
    defaults: EnvDefaults = Field(EnvDefaults(), description="The settings that every environment inherits.")
    cann: CannSettings = Field(CannSettings(), description="Where CANN is installed.")
    chips: Chips = Field(Chips(), description="Which chips a run may use, and how long it waits for one.")
    env: dict[str, Env] = Field(min_length=1, description="The environments, by name. Each is one column of the table.")
    source: dict[str, Source] = Field({}, description="The repositories and folders with tests or patches, by name.")
    patches: dict[str, PatchSet] = Field({}, description="The patch sets, by name.")
    suite: dict[str, Suite] = Field({}, description="The test suites, by name.")
    surface: Surface | None = None

    _files: tuple[Path, ...] = PrivateAttr((Path("matrix.toml"),))
    _digest: str = PrivateAttr("")

    def model_post_init(self, context: Any) -> None:
        """Let each environment inherit the defaults."""
        inherited = dict(self.defaults) | {"set_env": self.defaults.set_env or self.cann.set_env}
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

    def variables(self) -> list[dict[str, str]]:
        """Return the `vars` of every environment and suite. Their values may be secrets."""
        return [env.vars for env in self.env.values()] + [suite.vars for suite in self.suite.values()]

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
            # That a few of the files need no packages says nothing of the others.
            needs = {"requirements": users[0].requirements or None}
            return users[0].model_copy(update=everything | undated | needs)
        return Suite(source=self.patches[name].to, tests="patched", patches=[name])

    def sets_for_tree(self, suite: Suite) -> list[str]:
        """Return those of a suite's patch sets that go to its source."""
        return [name for name in suite.patches if self.patches[name].to == suite.source]

    def sources_of(self, suite: Suite) -> list[str]:
        """Return every source that a suite takes something from."""
        locations = [*suite.disabled, suite.case_paths, *(self.patches[name].origin for name in suite.patches)]
        locations += suite.requirements or []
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
    with suppress(InvalidWheelFilename, InvalidVersion):
        return str(parse_wheel_filename(Path(version_or_wheel).name)[1])
    return version_or_wheel


def split_location(location: str) -> tuple[str, str]:
    """Return the two parts of SOURCE:PATH."""
    source, _, path = location.partition(":")
    return source, Path(path).as_posix()
