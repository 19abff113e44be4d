"""A cause as the text of a bug report."""

from collections.abc import Iterator, Mapping, Sequence

from npumatrix.base.text import headline, one_line, printable
from npumatrix.messages import parts
from npumatrix.messages.translation import speaking, tr
from npumatrix.report import markdown, tasks, wording
from npumatrix.report.contents import at_most
from npumatrix.store.events import Result
from npumatrix.store.run import Run
from npumatrix.verdict.causes import symptoms
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import message_of

_WIDEST_TITLE = 120
_MOST_APIS = 10
_MOST_TESTS = 5
_MOST_LINES = 40
_WIDEST_LINE = 300


def render(run: Run, cause: Cause, language: str) -> str:
    """Return Markdown for an issue tracker, in "en" or "zh". Its first line is the title."""
    with speaking(language):
        return "\n\n".join(_paragraphs(run, cause)) + "\n"


def _paragraphs(run: Run, cause: Cause) -> Iterator[str]:
    subject = cause.culprit.operator or "".join(cause.apis[:1])
    title = cause.summary if subject in cause.summary else parts.titled(subject, cause.summary)
    yield f"# {markdown.text(headline(one_line(title), _WIDEST_TITLE))}"
    yield "\n".join(f"- {fact}" for fact in _facts(run, cause))
    yield from markdown.bullets(tr("## Versions"), [_versions(run, env) for env in cause.envs])
    if command := tasks.command(run, cause):
        yield from (tr("## To reproduce"), markdown.block(command))
    yield from (tr("## Error"), _excerpt(cause.tests[0]))
    tests = dict.fromkeys(test.id for test in cause.tests)
    yield from markdown.bullets(tr("## Tests"), _first_as_code(list(tests), _MOST_TESTS), _MOST_TESTS + 1)


def _first_as_code(names: Sequence[str], most: int) -> list[str]:
    return at_most([*map(markdown.code, names[:most]), *names[most:]], most)


def _facts(run: Run, cause: Cause) -> Iterator[str]:
    yield parts.titled(tr("Origin"), f"`{cause.origin}` {tasks.meaning(cause.origin)}")
    if culprit := tasks.culprit(cause):
        yield parts.titled(tr("At fault"), markdown.text(culprit))
    if onset := tasks.onset(cause):
        yield markdown.text(onset)
    yield parts.titled(tr("Failed"), parts.RESULTS.of(len(cause.tests)))
    if cause.apis:
        yield parts.titled(tr("Failing APIs"), parts.with_commas(_first_as_code(cause.apis, _MOST_APIS)))
    yield markdown.text(tr("Cause {cause} of run {run}", cause=cause.id, run=run.header.id))


def _versions(run: Run, env: str) -> str:
    """Say what a column ran on. A reader must not take the simulator for a chip."""
    column = run.header.columns[env]
    facts = {"torch": column.torch, "torch_npu": column.torch_npu}
    for build in run.prepared[env][:1]:
        installed = dict(package.partition("==")[::2] for package in build.packages)
        facts = {"torch": installed.get("torch", ""), "torch_npu": installed.get("torch-npu", "")}
        facts |= {"CANN": build.cann, "Python": build.python, tr("driver"): build.host.driver}
    sentences = [wording.banner(run, env), _pairs(facts)]
    if commits := _pairs({source.name: source.commit for source in run.sources_of(env)}):
        sentences.append(tr("The tests are from {sources}", sources=commits))
    return parts.titled(markdown.text(env), parts.sentences(*filter(None, sentences)))


def _pairs(versions: Mapping[str, str]) -> str:
    return parts.with_commas(markdown.code(f"{name} {version}") for name, version in versions.items() if version)


def _excerpt(test: Result) -> str:
    """Return a test's message as a block of code. Of a long one: its start, its innermost error and its end."""
    lines = printable(message_of(test)).strip().splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["...", one_line(symptoms.main_failure(test).summary), "..."]
    # No line can end a block that is indented, as a line of backticks would end a fenced one.
    return "\n".join(f"    {line[:_WIDEST_LINE]}".rstrip() for line in lines)
