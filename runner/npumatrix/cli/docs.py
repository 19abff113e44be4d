from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import click

from npumatrix.base import layout
from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit, require_known
from npumatrix.base.text import counted
from npumatrix.cli import common, overrides
from npumatrix.config.overrides import with_overrides
from npumatrix.inside.hiding import HIDDEN
from npumatrix.plan.trees.checkouts import Checkouts
from npumatrix.report.opening import open_for_reading
from npumatrix.store.results import LATEST
from npumatrix.store.run import Run
from npumatrix.support_docs.checking import check as docs_check
from npumatrix.support_docs.checking import evidence
from npumatrix.support_docs.checking import write as docs_write

_CHECKOUT = click.Path(exists=True, file_okay=False, path_type=Path)
_PREVIEW = "PREVIEW from the simulator, which says nothing about hardware. No file was written."
_NOTHING_CHECKED = (
    "Nothing was checked: there is no public API to check in any version that the docs cover. "
    "Run the tests first with `npumatrix run FILE`, on a version that has a docs folder. "
    "If necessary, name their APIs with --api."
)
_exempt_option = click.option(
    "--exempt",
    multiple=True,
    metavar="NAME",
    help="Exclude this API, or the APIs that match this glob. Can be repeated.",
)


@click.group("docs")
def command() -> None:
    """Check or update torch_npu's support docs."""


def _split_sources(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> tuple[str | None, overrides.Pairs]:
    """Return the last plain NAME, and each NAME=REPO."""
    names = [value for value in values if "=" not in value]
    replaced = overrides.parse_sources(context, option, tuple(value for value in values if "=" in value))
    return names[-1] if names else None, replaced


@command.command()
@common.run_argument
@common.config_option
@common.results_option
@click.option(
    "--docs", "folder", type=_CHECKOUT, help="Read the docs from this local checkout, instead of from the source."
)
@click.option(
    "--source",
    multiple=True,
    metavar="NAME[=REPO]",
    callback=_split_sources,
    help=(
        "NAME chooses the source that has the docs. NAME=REPO takes a source from another repository, such as a "
        "mirror.  [default: that of [surface], or else torch_npu]"
    ),
)
@click.option(
    "--ref",
    metavar="[NAME=]REF",
    help="Read the docs at this branch, tag or commit.  [default: that of [surface], or else master]",
)
@_exempt_option
def check(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    folder: Path | None,
    source: tuple[str | None, overrides.Pairs],
    ref: str | None,
    exempt: tuple[str, ...] = (),
) -> int:
    """Compare a run with the support docs.

    This reports public APIs that have no entry in the docs. After a run on an NPU, it also reports the support marks,
    dtypes and notes that the results contradict. After a run on the CPU or the simulator, or if there is no run yet,
    it only checks that each API has an entry.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    config = common.load_config(config_file, or_default=True)
    results = common.results_at(results_folder, config_file)
    source_name, replaced = source
    run = open_for_reading(results.find(run_name)) if run_name != LATEST or results.runs() else None
    if run:
        columns = evidence.columns_of_run(run, config)
        replaced = (*_mirrors_of(run, config.source), *replaced)
    else:
        columns = evidence.columns_of_matrix(config)
    if ref and "=" in ref:
        source_name, _, ref = ref.partition("=")

    if folder:
        report = docs_check.check(columns, lambda _: folder, exempt)
    else:
        location = docs_check.locate(with_overrides(config, replaced), source_name, ref)
        with Cache(common.say) as cache:
            checkouts = Checkouts(location.config, cache)
            report = docs_check.check(
                columns, lambda env: checkouts.source(location.source, env).root / location.folder, exempt
            )
    if run:
        # For the text of its pull request. Someone else's run may be read-only.
        with suppress(OSError):
            report.by_version.store(run.folder)
    _show_report(report)
    return report.status


def _mirrors_of(run: Run, sources: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the run's `--source` options that can serve for the docs too. One with hidden credentials cannot."""
    for name, repository in run.header.selection.sources:
        if name in sources and HIDDEN not in repository:
            yield name, repository


def _show_report(report: docs_check.DocsComparison) -> None:
    common.show("\n".join(report.scope) + "\n")
    if report.findings:
        common.show(layout.grid(report.findings, ("Environment", "API", "Problem")))
    else:
        common.show("Nothing to report." if report.checked else _NOTHING_CHECKED)


@command.command()
@common.run_argument
@common.config_option
@common.results_option
@common.envs_option
@click.option("--docs", "folder", type=_CHECKOUT, required=True, help="Edit the docs in this local checkout.")
@_exempt_option
def write(
    run_name: str,
    config_file: Path | None,
    results_folder: Path | None,
    envs: tuple[str, ...],
    folder: Path,
    exempt: tuple[str, ...],
) -> int:
    """Write the results of an NPU run into the support docs.

    This adds missing entries, and updates support marks, dtypes and notes about CPU fallback. For a run on the
    simulator, it only shows the changes and writes nothing.

    RUN is a run's id, its folder, "latest" (the default) or "previous".
    """
    run = common.load_run(run_name, results_folder, config_file)
    require_known("environment", envs, run.header.columns, "--env")
    columns = evidence.columns_of_run(run, common.load_config(config_file, or_default=True))
    chosen = [column for column in columns if not envs or column.env in envs]
    _show_outcome(docs_write.write(chosen, folder, exempt))
    return Exit.GOOD


def _show_outcome(outcome: docs_write.DocsUpdate) -> None:
    made, by_hand = [], []
    for env, changes in outcome.changes.items():
        for change in changes:
            if change.obstacle:
                by_hand.append((env, change.api, change.description, change.obstacle))
            else:
                made.append((env, change.api, change.description))

    paragraphs = [_PREVIEW] if outcome.is_preview else []
    if outcome.left_out:
        paragraphs.append("\n".join(outcome.left_out))
    if made:
        paragraphs.append(layout.grid(made, ("Environment", "API", "Preview" if outcome.is_preview else "Change")))
    if by_hand:
        paragraphs.append(layout.grid(by_hand, ("Environment", "API", "To change by hand", "Why")))
    if outcome.is_preview:
        paragraphs.append(_PREVIEW)
    elif made:
        paragraphs.append(f"Wrote {counted(len(made), 'change')} to {counted(len(outcome.written), 'page')}.")
    else:
        paragraphs.append("No file was changed.")
    common.show("\n\n".join(paragraphs))
