"""What the terminal and Markdown say below the table: each thing once, and only if it bears on the run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from npumatrix.base.text import headline
from npumatrix.messages import devices, parts, planning
from npumatrix.messages import table as texts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.report.contents import Contents
from npumatrix.store.events import Notice, Result
from npumatrix.store.run import Run, counted_as
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells import proof, words
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.release.evidence import TORCH_NPU

# With more than these, the word's meaning stands for them all.
_MOST_REASONS_FOR_A_WORD = 3
_ON_REQUIREMENTS = (
    devices.REQUIREMENT_NOT_INSTALLED,
    devices.REQUIREMENT_ON_OTHER_INDEX,
    devices.REQUIREMENT_OTHER_VERSION,
)


def on_cells(contents: Contents) -> Iterator[str]:
    """Say why cells are not proven although no test of theirs failed, and what each star stands for."""
    by_word: dict[str, list[Cell]] = defaultdict(list)
    for cell in sorted(filter(_needs_a_note, _cells_in_sight(contents)), key=lambda cell: -cell.word.urgency):
        by_word[wording.plain_word(cell)].append(cell)
    for word, cells in by_word.items():
        yield from _on_word(word, cells, contents)

    starred: dict[str, list[Cell]] = defaultdict(list)
    if contents.shows_every_test:
        for cell in _cells_in_sight(contents):
            for caveat in wording.caveats_of(cell):
                starred[caveat].append(cell)
    for caveat, cells in starred.items():
        yield f"{wording.STAR} {caveat}" if len(starred) == 1 else f"{wording.STAR} {_about(cells, caveat)}"


def _cells_in_sight(contents: Contents) -> Iterator[Cell]:
    """Yield the cells that the report shows or counts."""
    for row in (contents.rows if contents.shows_every_test else contents.all_rows).values():
        yield from (cell for cell in row.values() if contents.shows_every_test or not cell.is_file)


def _needs_a_note(cell: Cell) -> bool:
    if cell.word in (words.NOT_REACHED, words.LISTED_BUT_UNTESTED):
        return True
    return cell.status == "unproven" or cell.why.code == texts.NO_WORKING_DTYPE.code


def _on_word(word: str, cells: list[Cell], contents: Contents) -> Iterator[str]:
    by_reason: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_reason[_reason(cell)].append(cell)
    if not contents.shows_every_test or len(by_reason) > _MOST_REASONS_FOR_A_WORD:
        meaning = tr(wording.LEGEND[word]) if word in wording.LEGEND else next(iter(by_reason))
        yield parts.titled(wording.how_many(len(cells), word), _about(cells, meaning))
    else:
        for reason, members in by_reason.items():
            yield parts.titled(tr(word), reason if len(by_reason) == 1 else _about(members, reason))


def _reason(cell: Cell) -> str:
    if cell.word == words.NOT_REACHED:
        return tr(wording.LEGEND["(no call seen)"])
    if cell.word in (words.FILE_PASSED, words.FILE_USED_NPU):
        return tr(wording.LEGEND["(no API)"])
    # Without a proof, its reason is that of some skipped test.
    is_explained = cell.proof is not None or not cell.word.tests_passed or cell.word == words.CPU_ONLY
    return str(cell.why) if is_explained else tr(wording.LEGEND["unproven"])


def _about(cells: list[Cell], text: str) -> str:
    apis = list(dict.fromkeys(cell.api for cell in cells))
    return tr("{text} ({names})", text=text, names=wording.some_of(apis, 2))


def on_skips(run: Run, most: int) -> list[str]:
    """Count the tests that showed nothing by their reason, the commonest first."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Result] = {}
    for test, count in run.skips:
        kind = counted_as(test)
        # Each entry of a disabled list has a reason of its own.
        reason = (test.values or {}).get("list", "") if kind == "disabled" else headline(test.message)
        counts[kind, reason] += count
        examples.setdefault((kind, reason), test)
    groups = counts.most_common()
    lines = []
    for (kind, reason), count in groups[:most]:
        why = reason if kind == "disabled" else headline(message_of(examples[kind, reason]))
        lines.append(parts.titled(wording.how_many(count, kind), why or tr("no message")))
    if rest := groups[most:]:
        count, reasons = sum(count for _, count in rest), parts.REASONS.of(len(rest))
        lines.append(tr("... and {count} more skipped, for {reasons}", count=count, reasons=reasons))
    return lines


def on_retries(run: Run, most: int) -> list[str]:
    """Name some tests that passed only on a retry. The verdict counts them all."""
    retried = run.flaky[:most]
    return [parts.titled(tr("flaky"), f"{test.env} {test.id}: {headline(message_of(test))}") for test in retried]


def warnings(table: Table) -> list[str]:
    """Return the warnings, apart from those about a patch or a package that no chosen test depends on."""
    beside_the_point = {planning.UNCHOSEN_PATCH_FAILED.code}
    if all({"passed", "flaky"}.issuperset(counts) for counts in table.run.counts.values()):
        beside_the_point.update(template.code for template in _ON_REQUIREMENTS)
    return merged(notice for notice in table.warnings if notice.code not in beside_the_point)


def merged(notices: Iterable[Notice]) -> list[str]:
    """Word notices, with one sentence for all the environments of which the same is said."""
    return _merged((notice.env, wording.sentence(Notice.of(notice.message))) for notice in notices)


def _merged(said: Iterable[tuple[str, str]]) -> list[str]:
    envs_of: dict[str, list[str]] = defaultdict(list)
    for env, text in said:
        envs_of[text] += [env] if env and env not in envs_of[text] else []
    return [parts.titled(", ".join(envs), text) if envs else text for text, envs in envs_of.items()]


def on_wheels(run: Run) -> list[str]:
    """Say where the torch_npu that was tested is not the code that the reader may take it for."""
    with_torch_npu = [env for env in run.header.columns if proof.device_of(run, env) != "cpu"]
    lines = _merged((env, said) for env in with_torch_npu if (said := wording.repairs(run, env)))
    commits = {env: pair for env in with_torch_npu if (pair := _commits_that_differ(run, env))}
    if len(commits) == 1:
        ((wheel, tests),) = commits.values()
        said = tr("The wheel is what was tested ({wheel}), not the tests' commit ({tests}).", wheel=wheel, tests=tests)
    else:
        said = tr("The wheel is what was tested, not the tests' commit.")
    return lines + _merged((env if len(commits) < len(run.header.columns) else "", said) for env in commits)


def _commits_that_differ(run: Run, env: str) -> tuple[str, str] | None:
    """Return the commits of a column's wheel and of its branch, unless they are one."""
    built_from = wording.wheel_commits(run, env)
    branches = [source for source in run.sources_of(env) if source.commit and source.name == TORCH_NPU]
    has_wheel = built_from or any(build.torch_npu_sha256 for build in run.prepared[env])
    if not has_wheel or not branches or any(source.committed and built_from == [source.commit] for source in branches):
        return None
    return wording.some_commits(built_from), wording.some_commits([branches[0].commit])


def tally(run: Run) -> str:
    """Count the tests of all environments together."""
    envs = list(run.header.columns)
    total = sum(run.counts.values(), Counter[str]())
    return parts.titled(envs[0] if len(envs) == 1 else parts.ENVIRONMENTS.of(len(envs)), wording.tally(total))


def on_chip_time(run: Run) -> str:
    """Say how long the chips were held, and how much of that was spent in tests. Empty if none was held."""
    spent = run.chip_time
    if not spent.held:
        return ""
    is_real = any(proof.device_of(run, env) == "npu" for env in run.header.columns)
    held = tr("Chips were held for {time} in all") if is_real else tr("Simulated chips were held for {time} in all")
    shares = {"tests": f"{spent.in_tests / spent.held:.0%}", "checks": f"{spent.in_checks / spent.held:.0%}"}
    minutes, seconds = divmod(round(spent.held), 60)
    time = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return parts.titled(held.format(time=time), tr("{tests} in tests, {checks} in the value check", **shares))


def extent(cause: Cause) -> str:
    """Say how large a cause is, and where it is."""
    return wording.on_env(wording.tally(Counter(test.outcome for test in cause.tests)), ", ".join(cause.envs))


def on_other_causes(causes: Sequence[Cause]) -> str:
    """Count by origin the causes that there is no room for. Empty if there are none."""
    if not causes:
        return ""
    origins = Counter(cause.origin for cause in causes).most_common()
    by_origin = parts.with_commas(f"{count} {origin}" for origin, count in origins)
    return parts.titled(tr("... and {more}, in report.html", more=parts.MORE_CAUSES.of(len(causes))), by_origin)
