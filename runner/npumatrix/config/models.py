"""The keys of matrix.toml. Their descriptions become the JSON schema."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr

from npumatrix.config.toml import Table

SITE_PACKAGES = "site-packages"
PATCHED = "patched"
DEFAULT_IMAGE = "quay.io/ascend/cann:8.5.0-910b-ubuntu22.04-py3.11"

Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0)]


class EnvDefaults(Table):
    python: Text = Field("3.11", description="A version, or the path of an interpreter.")
    device: Literal["auto", "npu", "cpu"] = Field("auto", description="auto: the NPU when the host has one.")
    isolation: Literal["venv", "container"] = Field("venv", description="Where the tests' packages live.")
    image: Text = Field(DEFAULT_IMAGE, description="The base image of containers.")
    packages: list[Text] = Field([], description="Requirements or wheel paths. pytest is added when not named.")
    timeout: Seconds = Field(600, description="Seconds per test, and per file's collection.")
    retries: Count = Field(0, description="How often a failure is rerun, in a fresh process.")
    vars: dict[str, str] = Field({}, description="Environment variables of the test processes.")
    set_env: list[Text] = Field([], description="CANN scripts to source instead of those of [cann].")
    aliases: dict[str, Text] = Field({}, description="Top-level package of an API -> the one that stands for it here.")


class Env(EnvDefaults):
    torch: Text | None = Field(None, description="torch's version.")
    torch_npu: Text | None = Field(None, description="torch_npu's version, or the path of a wheel.")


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


class Suite(Table):
    source: Text = Field(description="The source that holds the tests.")
    tests: Annotated[list[Text], Field(min_length=1)] | Literal["patched"] = Field(
        description='Files, folders, globs and node ids, or "patched" for the test files that the patches touch.'
    )
    patches: list[Text] = Field([], description="Patch sets to apply, in order.")
    apis: list[Text] = Field([], description="Dotted names: the suite's rows in the table.")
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

    @property
    def entries(self) -> list[str]:
        return [self.tests] if isinstance(self.tests, str) else self.tests


class Config(Table):
    defaults: EnvDefaults = EnvDefaults()
    cann: Cann = Cann()
    chips: Chips = Chips()
    env: dict[str, Env] = Field(min_length=1, description="The columns of the table.")
    source: dict[str, Source] = {}
    patches: dict[str, PatchSet] = {}
    suite: dict[str, Suite] = {}

    _file: Path = PrivateAttr(Path("matrix.toml"))

    def model_post_init(self, context: Any) -> None:
        inherited = self.defaults.model_dump() | {"set_env": self.defaults.set_env or self.cann.set_env}
        for name, env in self.env.items():
            own = env.model_dump(exclude_unset=True) | {"vars": self.defaults.vars | env.vars}
            self.env[name] = env.model_copy(update=inherited | own)

    @property
    def file(self) -> Path:
        return self._file

    def located_at(self, file: Path) -> Self:
        self._file = file.absolute()
        return self

    def path(self, written: str) -> Path:
        """Relative paths start at the file."""
        return (self._file.parent / Path(written).expanduser()).absolute()

    def envs_of(self, suite: Suite) -> list[str]:
        return [name for name in self.env if suite.envs is None or name in suite.envs]

    def patch_sets_in(self, env: str) -> list[str]:
        """Those that a suite uses there, and those that no suite uses anywhere."""
        users = {name: [suite for suite in self.suite.values() if name in suite.patches] for name in self.patches}
        return [name for name, suites in users.items() if not suites or any(env in self.envs_of(s) for s in suites)]

    def fill(self, template: str, env: str) -> str:
        """Fill in {torch}, {torch_npu} and {env}."""
        settings = self.env[env]
        values = {"torch": settings.torch, "torch_npu": version_of(settings.torch_npu or ""), "env": env}
        for name, value in values.items():
            template = template.replace(f"{{{name}}}", value or "")
        return template


def version_of(version_or_wheel: str) -> str:
    if version_or_wheel.endswith(".whl"):
        return Path(version_or_wheel).name.partition("-")[2].partition("-")[0]
    return version_or_wheel


def split_location(location: str) -> tuple[str, str]:
    """SOURCE:PATH as its two parts."""
    source, _, path = location.partition(":")
    return source, Path(path).as_posix()
