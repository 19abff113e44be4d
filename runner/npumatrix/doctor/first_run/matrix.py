"""The matrix of a first run: one of the user's environments, with the suites that come with npumatrix."""

from collections.abc import Sequence

from npumatrix.base import files
from npumatrix.base.errors import UsageError, require_known
from npumatrix.config.load import load
from npumatrix.config.models import Config, Source, Suite
from npumatrix.config.overrides import Pairs, with_overrides
from npumatrix.envs.recipe import package_name

BUNDLED_SUITES = ("bundled", "bundled-patched")
# It runs a test of upstream's test_cuda.py, and is the only one that needs git sources.
UPSTREAM_SUITE = "clone-state"
_BUNDLED_SOURCE = "bundled"
# Someone is waiting at the terminal, and a check that gets no chip says so.
_MOST_SECONDS_TO_WAIT_FOR_A_CHIP = 60


def for_first_run(own: Config, env: str | None, sources: Sequence[tuple[str, str]], refs: Pairs) -> Config:
    """Return a matrix with only this environment, by default the first that has torch, and only the shipped suites."""
    if _BUNDLED_SOURCE in dict(sources):
        raise UsageError(
            "--first-run runs the bundled tests as they are shipped. Remove --source {bundled_source}.",
            bundled_source=_BUNDLED_SOURCE,
        )
    name = _choose_env(own, env)
    shipped = load(files.shipped("matrix.toml"))
    suites = {}
    for suite_name in (*BUNDLED_SUITES, UPSTREAM_SUITE):
        suite = shipped.suite[suite_name]
        if _serves(suite, own.env[name].torch, shipped):
            suites[suite_name] = suite.model_copy(update={"envs": None})

    # The user's matrix may name a copy of the bundled tests, which `init` writes for editing.
    as_shipped = Source(path=str(files.shipped("suites")))
    tables = {
        "env": {name: own.env[name]},
        "chips": own.chips.model_copy(update={"wait": min(own.chips.wait, _MOST_SECONDS_TO_WAIT_FOR_A_CHIP)}),
        "source": shipped.source | own.source | {_BUNDLED_SOURCE: as_shipped},
        "patches": shipped.patches,
        "suite": suites,
        "surface": None,
    }
    return with_overrides(own.model_copy(update=tables), sources, refs)


def extra_packages(matrix: Config) -> list[str]:
    """Return the packages that a first run's environment asks for, and that the default matrix does not."""
    (env,) = matrix.env.values()
    default = load(files.shipped("matrix.toml")).defaults.packages
    return sorted(set(map(package_name, env.packages)) - set(map(package_name, default)))


def _choose_env(config: Config, asked: str | None) -> str:
    with_torch = [name for name, env in config.env.items() if env.torch]
    if not with_torch:
        raise UsageError("--first-run needs an environment with torch, and {file} has none. Add one.", file=config.file)
    if asked is None:
        return with_torch[0]
    require_known("environment with torch", [asked], with_torch, "--env")
    return asked


def _serves(suite: Suite, torch: str | None, shipped: Config) -> bool:
    """Return whether a shipped suite is meant for this version of torch, whatever the user calls its environment."""
    return suite.envs is None or any(shipped.env[name].torch == torch for name in suite.envs)
