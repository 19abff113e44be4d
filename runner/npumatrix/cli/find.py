import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from npumatrix.base import language
from npumatrix.base.cache import Cache
from npumatrix.base.errors import Exit, UsageError, require_known
from npumatrix.base.redaction import redactor
from npumatrix.base.text import headline, one_line
from npumatrix.cli import common, overrides
from npumatrix.config.names import is_api_name
from npumatrix.config.overrides import with_overrides
from npumatrix.contribute.finding.search import Candidate, NextStep, Search, SearchResult
from npumatrix.messages import parts
from npumatrix.messages.translation import tr, tr_later
from npumatrix.plan.trees import clones
from npumatrix.plan.trees.checkouts import Checkouts

_BUNDLED = "bundled"
_BEST = 3
_WIDTH = 110
_ANSWERS = {
    NextStep.COVERED: tr_later("It is covered. Run a test to see what it proves."),
    NextStep.GENERATED: tr_later("PyTorch generates tests for it. Run one, and patch it only if it skips or fails."),
    NextStep.MAY_NEED_PATCH: tr_later(
        "An upstream test may need a patch. Its file already has one, so run it first, and adapt it if it skips."
    ),
    NextStep.NEEDS_PATCH: tr_later("An upstream test needs a patch."),
    NextStep.NEEDS_TEST: tr_later("No test is about it. Write a new one."),
    NextStep.NO_SUCH_API: tr_later("This version of torch has no such API."),
}


@click.command("find")
@click.argument("api", shell_complete=common.complete_api)
@common.config_option
@common.envs_option
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME[=REPO]",
    shell_complete=common.completing(lambda config: config.source),
    help=(
        "NAME searches only this source. NAME=REPO takes the source from another repository, such as a mirror. "
        "Can be repeated."
    ),
)
@overrides.ref_option
@click.option("--all", "everything", is_flag=True, help="Show every test that uses the API, and not only the best.")
def command(
    api: str,
    config_file: Path | None,
    envs: tuple[str, ...],
    sources: tuple[str, ...],
    refs: overrides.Pairs,
    everything: bool,
) -> int:
    """Say whether an API is covered, or needs a patch or a new test.

    This searches the sources of each version, and shows the best tests, each with the command that runs it. API is a
    full name, such as torch.Generator.clone_state.
    """
    if "." not in api or not is_api_name(api):
        raise UsageError('"{api}" is not a full name. Write one like torch.Generator.clone_state.', api=api)
    only, replaced = [source for source in sources if "=" not in source], _replacements(sources)
    config = with_overrides(common.load_config(config_file, or_default=True), replaced, refs)
    require_known("environment", envs, config.env, "--env")
    require_known("source", only, config.source, "--source")
    # A test that comes with npumatrix covers nothing in torch_npu.
    searched = [source for source in config.source if source != _BUNDLED] or list(config.source)
    options = ["-c", str(config_file)] if config_file else []
    for option, pairs in (("--source", replaced), ("--ref", refs)):
        for name, value in pairs:
            options += [option, f"{name}={value}"]

    found = []
    with Cache(common.say) as cache, language.of_reader():
        checkouts = Checkouts.for_contributor(config, cache)
        for env in envs or config.env:
            found.append(findings := Search(api, checkouts, env).run(only or searched))
            lines = _Advice(api, checkouts, env, options).lines(findings, everything)
            common.show("\n".join(map(one_line, lines)) + "\n")
    if all(findings.next_step is NextStep.NO_SUCH_API for findings in found):
        return Exit.USAGE
    return Exit.INCOMPLETE if any(findings.errors for findings in found) else Exit.GOOD


def _replacements(sources: Sequence[str]) -> overrides.Pairs:
    context = click.get_current_context()
    option = next(parameter for parameter in context.command.params if parameter.name == "sources")
    return overrides.parse_sources(context, option, tuple(source for source in sources if "=" in source))


class _Advice:
    """Words what was found in one environment. `options` are those that each suggested command must repeat."""

    def __init__(self, api: str, checkouts: Checkouts, env: str, options: Sequence[str]) -> None:
        self._api = api
        self._config = checkouts.config
        self._env = env
        self._options = options
        self._working_copies = clones.working_copies(self._config)

    def lines(self, found: SearchResult, everything: bool) -> Iterator[str]:
        yield parts.titled(self._env, _answer(found))
        for source, error in found.errors.items():
            cause = redactor()(str(error))
            yield "  " + tr("The source {source} was not searched: {cause}", source=source, cause=cause)
        if entry := found.entry:
            yield "  " + tr("Its entry in {list} is {entry}", list=entry.lists[0], entry=entry.text)
            yield f"     {entry.file}:{entry.line}"
        shown = found.candidates if everything else found.candidates[:_BEST]
        for number, candidate in enumerate(shown, 1):
            yield from self._candidate(number, candidate)
        if more := len(found.candidates) - len(shown):
            yield "  " + tr("--all shows {count} more.", count=more)
        if found.next_step in (NextStep.NEEDS_PATCH, NextStep.MAY_NEED_PATCH):
            source = next(candidate.source for candidate in found.candidates if candidate.is_upstream)
            patch_set = next(name for name, own in self._config.patches.items() if own.to == source)
            yield "  " + tr("To edit the upstream tests:")
            yield self._command("shell", self._env, "--set", patch_set)

    def _candidate(self, number: int, candidate: Candidate) -> Iterator[str]:
        use = candidate.use
        yield f"  {number}. {use.id} ({parts.with_commas([candidate.source, *_remarks(candidate)])})"
        yield f"     {use.file}:{use.line}: {headline(use.statement, _WIDTH)}"
        if test := use.runnable_id():
            top = self._working_copies.get((candidate.source, self._env))
            target = os.path.relpath(top / test) if top else f"{candidate.source}:{test}"
            yield self._command("run", target, "--env", self._env, "--api", self._api)

    def _command(self, *words: str) -> str:
        return f"     $ {redactor()(shlex.join(['npumatrix', *words, *self._options]))}"


def _answer(found: SearchResult) -> str:
    answer = tr(_ANSWERS[found.next_step])
    if found.next_step is NextStep.NEEDS_TEST and found.errors:
        answer = tr("No test is about it in what could be searched, but the search was incomplete.")
    elif found.next_step is NextStep.NEEDS_TEST and found.meant:
        answer = tr("No test uses this name. If it is right, it needs a new test.")
    return tr('{answer} Did you mean "{name}"?', answer=answer, name=found.meant) if found.meant else answer


def _remarks(candidate: Candidate) -> Iterator[str]:
    patch = candidate.use.patch
    if candidate.is_generated:
        yield tr("generated")
    if not candidate.use.certain:
        yield tr("matched by name")
    if patch.changes_test:
        yield tr("test patched: {patch}", patch=patch.name)
    elif patch.applies:
        yield tr("file patched: {patch}", patch=patch.name)
    elif patch.name:
        yield tr("patch fails: {patch}", patch=patch.name)
    elif candidate.is_upstream:
        yield tr("no patch")
