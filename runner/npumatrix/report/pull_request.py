"""The sections of a pull request that a run can fill in: changes to the docs, and verification."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from npumatrix.report import markdown, wording
from npumatrix.report.contents import Contents, Grid
from npumatrix.report.markdown import block, bullets, code, text, text_bullets, text_grid
from npumatrix.store.events import FAILURES, Prepared
from npumatrix.store.run import Run, counted_as
from npumatrix.verdict import causes, proof
from npumatrix.verdict.gaps import needs_no_entry
from npumatrix.verdict.table import Table

_MOST_TESTS = 40
_MOST_APIS = 10


class _Words(NamedTuple):
    docs_title: str
    no_api: str
    # Each of these four takes the names of some APIs.
    private: str
    listed: str
    not_listed: str
    not_checked: str
    title: str
    # These go before the banner, which is in English.
    no_evidence: str
    simulated: str
    facts: tuple[str, ...]
    simulated_chip: str
    base: str
    wheel: str
    command: str
    counts: tuple[str, ...]
    tests: str
    notes: str
    skips: str
    incomplete: str


_LANGUAGES = {
    "en": _Words(
        docs_title="## Documentation changes",
        no_api="These tests are about no known API, so the support docs were not checked.",
        private="Private, or not of PyTorch, and so in need of no entry in the support docs: {apis}.",
        listed="Already in the support docs of every version tested: {apis}.",
        not_listed="Not in the support docs of {envs}, and so in need of an entry: {apis}.",
        not_checked="Not checked against the support docs, which `npumatrix docs check` does: {apis}.",
        title="## Verification",
        no_evidence="",
        simulated="",
        facts=("Environment", "OS", "Chip", "Driver", "CANN", "Python", "torch", "torch_npu"),
        simulated_chip="simulated",
        base="Base commit:",
        wheel="What was tested:",
        command="Command:",
        counts=("Environment", "Passed", "Flaky", "Failed", "Skipped", "Xfailed", "Disabled", "Deselected", "Not run"),
        tests="Tests:",
        notes="Notes:",
        skips="Skipped, and so not verified:",
        incomplete="The run is incomplete:",
    ),
    "zh": _Words(
        docs_title="## 【资料变更】",
        no_api="这些用例未关联到任何 API，未核对支持清单。",
        private="以下为私有接口或非 PyTorch 原生接口，无需补充资料：{apis}。",
        listed="以下接口已收录于所测各版本的支持清单：{apis}。",
        not_listed="以下接口未收录于 {envs} 的支持清单，需要补充资料：{apis}。",
        not_checked="以下接口尚未核对支持清单，可用 `npumatrix docs check` 核对：{apis}。",
        title="## 【功能验证】",
        no_evidence="含 CPU 参考运行或导入的结果，不能作为 NPU 上的验证依据。",
        simulated="含模拟器上的结果，不能作为 NPU 上的验证依据。",
        facts=("环境", "操作系统", "芯片", "驱动", "CANN", "Python", "torch", "torch_npu"),
        simulated_chip="模拟",
        base="基线提交：",
        wheel="被测对象：",
        command="执行命令：",
        counts=("环境", "通过", "重试后通过", "失败", "跳过", "预期失败", "已禁用", "未选中", "未运行"),
        tests="用例列表：",
        notes="说明：",
        skips="以下用例被跳过，未得到验证：",
        incomplete="本次运行不完整：",
    ),
}
# What each column of the counts adds up.
_COUNTED = (["passed"], ["flaky"], FAILURES, ["skipped"], ["xfailed"], ["disabled"], ["deselected"], ["not-run"])


def render(table: Table, language: str, *, everything: bool = False) -> str:
    contents, words = Contents(table, everything=everything), _LANGUAGES[language]
    parts = [words.docs_title, *_docs_changes(table, words), words.title]
    parts += _verification(contents, words, everything)
    return "\n\n".join(parts) + "\n"


def _docs_changes(table: Table, words: _Words) -> Iterator[str]:
    """Say of each API that the tests are about whether the support docs need an entry for it."""
    surface = table.run.plan.surface if table.run.plan else {}
    by_sentence: dict[tuple[str, str], list[str]] = defaultdict(list)
    for api, row in table.rows.items():
        tested_on = [env for env, cell in row.items() if cell.tests and not cell.is_file]
        checked = [env for env in tested_on if surface.get(env)]
        lacking = [env for env in checked if row[env].claim is None]
        if not tested_on:
            continue
        if checked and not lacking:
            by_sentence[words.listed, ""].append(api)
        elif needs_no_entry(api):
            by_sentence[words.private, ""].append(api)
        elif lacking:
            by_sentence[words.not_listed, ", ".join(lacking)].append(api)
        else:
            by_sentence[words.not_checked, ""].append(api)
    if not by_sentence:
        yield words.no_api
    for (sentence, envs), apis in by_sentence.items():
        yield sentence.format(apis=wording.some_of(list(map(code, apis)), _MOST_APIS), envs=text(envs))


def _verification(contents: Contents, words: _Words, everything: bool) -> Iterator[str]:
    run, most = contents.run, contents.limits.notes
    yield f"**{_caveat(contents.table, words)}{text(wording.banner(run))}.**"
    yield from text_bullets(words.incomplete, contents.problems, most)
    yield text_grid(Grid(words.facts, [_facts(run, env, words) for env in run.header.columns]))
    yield from text_bullets(words.base, _base_commits(run))
    yield from text_bullets(words.wheel, contents.wheels)
    yield words.command
    yield block(run.header.command)
    yield text_grid(Grid(words.counts, [_counts(run, env) for env in run.header.columns]))
    if contents.is_large and contents.totals_by_env:
        yield text_grid(contents.totals_by_env)
    yield from markdown.rows_of(contents)

    tests = _tests(run)
    yield from bullets(words.tests, tests, len(tests) if everything else _MOST_TESTS)
    yield from text_bullets(words.notes, [*map(wording.suspicion, contents.suspects), *contents.caveats], most)
    skips = []
    for cause in causes.group(test for test in run.tests if test.outcome in ("skipped", "xfailed")):
        skips.append(f"{len(cause.tests)} × {cause.summary} ({', '.join(cause.envs)})")
    yield from text_bullets(words.skips, skips, most)


def _caveat(table: Table, words: _Words) -> str:
    devices = table.devices.values()
    if "sim" in devices:
        return words.simulated
    if "cpu" in devices or table.run.header.origin == "import":
        return words.no_evidence
    return ""


def _facts(run: Run, env: str, words: _Words) -> list[str]:
    """Return a column's row of facts. Where its hosts differ, each value is given."""
    is_simulated = proof.device_of(run, env) == "sim"

    def of_host(build: Prepared) -> list[str]:
        versions = dict(package.partition("==")[::2] for package in build.packages)
        chips = f"{build.host.chips} ({words.simulated_chip})" if is_simulated else build.host.chips
        host = [f"{build.host.os} {build.host.arch}", chips, build.host.driver]
        return [*host, build.cann, build.python, versions.get("torch", ""), versions.get("torch-npu", "")]

    facts = list(map(_distinct, zip(*map(of_host, run.prepared[env]), strict=True)))
    return [wording.heading(run, env), *(facts or ["-"] * (len(words.facts) - 1))]


def _distinct(values: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, values))) or "-"


def _base_commits(run: Run) -> Iterator[str]:
    for env in run.header.columns:
        if sources := run.sources_of(env):
            yield f"{env}: {', '.join(map(wording.revision, sources))}"


def _counts(run: Run, env: str) -> list[str]:
    row = [wording.heading(run, env)]
    for kinds in _COUNTED:
        row.append(str(sum(run.counts[env][kind] for kind in kinds)))
    return row


def _tests(run: Run) -> list[str]:
    """Return a line for each test, with how it ended in each environment. Tests that did not pass come first."""
    endings: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for test in run.tests:
        endings[test.id][counted_as(test)].append(test.env)
    lines = []
    for test_id in sorted(endings, key=lambda name: list(endings[name]) == ["passed"]):
        outcomes = [f"{ending} ({_distinct(envs)})" for ending, envs in endings[test_id].items()]
        lines.append(f"{code(test_id)}: {text('; '.join(outcomes))}")
    return lines
