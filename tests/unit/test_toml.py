"""A TOML file that cannot be read gets a message that names the cause."""

import pytest

from npumatrix.base.errors import UsageError
from npumatrix.config.load import load


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("gbk", 2)])
def test_another_encoding(tmp_path, encoding, line):
    (tmp_path / "m.toml").write_text("[env.one]\n# 第一个环境\n", encoding=encoding)
    with pytest.raises(UsageError, match=f"line {line} is not UTF-8. Save the file as UTF-8"):
        load(tmp_path / "m.toml")


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "[" * 100_000 + "]" * 100_000,
        "x = " + "[" * 390 + "]" * 390,
        "a." * 12_000 + "a = 1",
        "#" * 33 * 2**20,
    ],
    ids=["very deep", "deep", "long key", "large"],
)
def test_a_file_that_is_no_matrix_at_all(tmp_path, text):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(UsageError, match=r"m\.toml"):
        load(tmp_path / "m.toml")


@pytest.mark.parametrize(
    ("line", "name"), [('device =\xa0"cpu"', "NO-BREAK SPACE"), ('packages = ["a"\uff0c"b"]', "FULLWIDTH COMMA")]
)
def test_a_character_that_only_looks_right_is_named(tmp_path, line, name):
    (tmp_path / "m.toml").write_text(f"[env.one]\n{line}\n", encoding="utf-8")
    with pytest.raises(UsageError, match=f"line 2.*{name}"):
        load(tmp_path / "m.toml")
