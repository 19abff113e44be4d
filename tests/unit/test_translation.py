"""The Chinese catalogue is whole, and messages are worded anew from their codes."""

import re
from string import Formatter
from typing import get_args

import pytest

from npumatrix.base import language
from npumatrix.base.errors import UsageError
from npumatrix.base.layout import width_of
from npumatrix.cli import cli, main
from npumatrix.devices import with_known_cause
from npumatrix.messages import Message, parts, results, signoff, testing, word
from npumatrix.messages.translation import speaking, tr
from npumatrix.report import data, terminal, wording
from npumatrix.store.events import Outcome, Phase
from npumatrix.verdict.cells.cell import Grade, Status
from npumatrix.verdict.cells.dtypes import DtypeVerdict
from npumatrix.verdict.cells.inputs import InputVerdict
from npumatrix.verdict.cells.proof import Proof
from support import catalogue
from support.tables import call, result, table_of


def wordings_and_translations():
    for entry in catalogue.read():
        if entry.pluralizable:
            yield entry.id[0], entry.string[0]
        elif entry.id:
            yield entry.id, entry.string


def test_the_catalogue_has_the_texts_of_the_source_and_no_others():
    found, translated = ({entry.id for entry in each} for each in (catalogue.extract(), catalogue.read()))
    assert found == translated, "run `nox -s translations`"


def test_each_translation_keeps_the_fields_the_commands_and_the_paragraphs():
    def fixed_parts(text):
        fields = {name for _, name, _, _ in Formatter().parse(text) if name}
        return bool(text), fields, set(re.findall(r"`[^`]+`|--[a-z-]+", text)), text.count("\n")

    assert [pair for pair in wordings_and_translations() if fixed_parts(pair[0]) != fixed_parts(pair[1])] == []


@pytest.mark.parametrize("kind", [Status, Grade, Proof, DtypeVerdict, InputVerdict, Outcome, Phase])
def test_every_value_that_a_report_shows_has_a_translation(kind):
    assert set(get_args(kind)) - dict(wordings_and_translations()).keys() == set()


def test_no_mark_reads_as_a_plain_pass_or_as_another_mark():
    with speaking("zh"):
        words = [tr(term) for term in {*get_args(Status), *wording.LEGEND}]
    assert len(set(words)) == len(words)


def test_a_message_is_recorded_in_english_whatever_is_being_spoken():
    with speaking("zh"):
        message = results.RESULTS_MISSING(results=parts.RESULTS.of(1), phase="collection")
        assert str(message) == "1 个结果缺失或出错（收集用例时）"
    assert message.text == str(message) == "1 result missing or in error (collection)"


def test_messages_inside_a_stored_one_are_translated_and_other_text_is_not():
    reasons = [signoff.FAILS(status="fail", reason=Message("pass {0}")), signoff.NOT_OBSERVED()]
    stored = signoff.CELL_REFUSED(api="pass", env="one", reasons=parts.SEVERAL.of(reasons))
    assert stored.text == "pass on one: fail: pass {0}; it was not observed"
    with speaking("zh"):
        assert word(stored.code, stored.values, stored.text) == "one 上的 pass：失败：pass {0}；未观察到调用"


def test_a_traceback_stays_below_its_translated_first_line():
    killed = testing.KILLED(signal="SIGSEGV", when=testing.DURING_THE_TEST)
    with speaking("zh"):
        worded = word(killed.code, killed.values, f"{killed.text}\n\nthe stack")
        assert word("of-a-later-release", {}, "as it was") == "as it was"
    assert worded == "执行用例时，进程被 SIGSEGV 终止\n\nthe stack"


def test_a_cause_is_worded_in_the_language_of_each_report():
    killed = testing.KILLED(signal="SIGSEGV", when=testing.DURING_THE_TEST)
    crashed = result("test_a", "crashed", message=killed.text, code=killed.code, values=killed.values)
    table = table_of([crashed, result("test_b", "failed", message=with_known_cause("libhccl.so: cannot open"))])
    with speaking("zh"):
        shown = terminal.render(table)
    assert "执行用例时，进程被 SIGSEGV 终止" in shown
    assert "没有找到 CANN 的库" in shown
    assert "进程" not in data.report_json(table)


def test_the_terminal_tells_the_kinds_of_pass_apart_in_chinese():
    calls = {
        "torch.sin": call("device"),
        "torch.cos": call("device", fallbacks=("aten::cos",)),
        "torch.tan": call(raised="device"),
        "torch.exp": call("cpu"),
    }
    table = table_of([result("test_all", calls=calls, marks=tuple(calls))], device="sim")
    with speaking("zh"):
        shown = terminal.render(table)
        labels = [wording.label(table.rows[api]["one"]) for api in calls]
    assert labels == ["通过", "回退", "仅抛异常", "仅 CPU"]
    assert "torch_npu 在 CPU 上计算了 aten::cos" in shown
    assert "模拟器运行：芯片是模拟的，不能作为 NPU 上的验证依据。" in shown


@pytest.mark.parametrize(
    ("written", "meant"), [("", "en"), ("zh", "zh"), (" ZH ", "zh"), ("zh_CN.UTF-8", "zh"), ("en-US", "en")]
)
def test_the_variable_is_read_as_people_write_it(monkeypatch, written, meant):
    monkeypatch.setenv("NPUMATRIX_LANG", written)
    assert language.chosen() == meant


def test_an_unknown_language_is_refused_unless_the_option_names_another(monkeypatch):
    monkeypatch.setenv("NPUMATRIX_LANG", "fr")
    with pytest.raises(UsageError, match='NPUMATRIX_LANG is "fr"'):
        language.chosen()
    with language.asked_for("zh"):
        assert language.chosen() == "zh"


def test_every_help_page_is_in_chinese_and_fits_the_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    verbs = [[verb] for verb in cli.list_commands(None)]
    for words in ([], *verbs, ["patches", "check"], ["docs", "write"]):
        assert main([*words, "--help", "--lang", "zh"]) == 0
        lines = [line for line in capsys.readouterr().out.splitlines() if "|" not in line]
        assert [line for line in lines if width_of(line) > 80 or re.search(r" (the|of|and) |Usage", line)] == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run --jbos 3", "没有选项 '--jbos'"),
        ("run -j x", "的值无效"),
        ("waive", "缺少选项"),
        ("run --dry-run -c bad.toml", 'env.one.tmeout: 未知的键。是否想写 "timeout"？'),
        ("run --dry-run --env two", '--env：找不到环境 "two"'),
        ("report gone", '找不到运行 "gone"'),
    ],
)
def test_a_usage_error_is_in_chinese_only_when_that_is_asked_for(words, said, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matrix.toml").write_text("[env.one]")
    (tmp_path / "bad.toml").write_text("[env.one]\ntmeout = 1")
    assert (main([*words.split(), "--lang=zh"]), said in capsys.readouterr().err) == (2, True)
    assert (main(words.split()), capsys.readouterr().err.isascii()) == (2, True)
