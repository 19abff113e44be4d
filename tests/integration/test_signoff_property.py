"""Take a run that passes sign-off, change one thing that matters, and it must not pass any more."""

import random
import re
import shutil

import npumatrix
from support.ascend import TORCH_VERSION
from support.project import commit, diff, git

ROUNDS = 35
TESTS = """\
import torch
import unittest

def test_neg():
    assert torch.neg(torch.ones(1, "npu")).tolist() == [-1]

def test_neg_twice():
    assert torch.neg(torch.neg(torch.ones(1, "npu"))).tolist() == [1]

class TestKnown(unittest.TestCase):
    def test_neg_sizes(self):
        for size in (1, 2):
            with self.subTest(size=size):
                self.assertEqual(torch.neg(torch.ones(size, "npu")).tolist(), [-1])
"""


def change_a_byte(file, chance):
    content = bytearray(file.read_bytes())
    content[chance.randrange(len(content))] ^= 1
    file.write_bytes(content)


def replace_one(file, pattern, replacement, chance):
    text = file.read_text()
    found = chance.choice(list(re.finditer(pattern, text)))
    file.write_text(text[: found.start()] + found.expand(replacement) + text[found.end() :])


def a_file(root, chance):
    file = root / "src" / chance.choice(["test_a.py", "data.txt", "test_new.py"])
    if file.exists() and chance.random() < 0.3:
        file.unlink()
    else:
        file.write_text(str(chance.random()))
    commit(root / "src")


def the_ref(root, chance):
    git(
        root / "src",
        *chance.choice([("reset", "--hard", "HEAD~"), ("branch", "-m", "renamed"), ("commit", "--amend", "-mx")]),
    )


def the_wheel(root, chance):
    (wheel,) = root.glob("*.whl")
    change_a_byte(wheel, chance)


def a_patch(root, chance):
    change_a_byte(root / "patches/a.patch", chance)
    if chance.random() < 0.5:
        commit(root / "patches")


def a_result(root, chance):
    file, pattern, replacement = chance.choice(
        [
            ("journal.jsonl", '"outcome":"passed"', '"outcome":"failed"'),
            ("journal.jsonl", '"outcome":"passed"', '"outcome":"skipped"'),
            ("journal.jsonl", '"outcome":"failed"', '"outcome":"passed"'),
            ("journal.jsonl", r'"returned_on":\["device"\]', '"returned_on":["cpu"]'),
            ("journal.jsonl", r'.*"event":"(result|finished)".*\n', ""),
            ("tests.jsonl", r".*\n", ""),
        ]
    )
    replace_one(root / "results/latest" / file, pattern, replacement, chance)


def a_waivers_failure(root, chance):
    replace_one(root / "waivers.toml", r'(?m)^((?:tests|subtests|statement|error) = \[?")', r"\1other ", chance)


def the_matrix(root, chance):
    replace_one(root / "matrix.toml", r'(?<=tests = \[")\.|(?<=ref = ")main', "other", chance)


CHANGES = [a_file, the_ref, the_wheel, a_patch, a_result, a_waivers_failure, the_matrix]


def test_no_change_that_matters_is_signed_off(project, ascend, toy_pair, tmp_path, monkeypatch):
    root = project.root
    (wheel,) = (tmp_path / "wheels").glob("torch_npu-*.whl")
    shutil.copy(wheel, root)
    project.write("src/data.txt", "data")
    commit(root / "src")
    project.write("src/test_a.py", TESTS)
    commit(root / "src")
    project.write("patches/a.patch", diff("test_a.py", TESTS, TESTS.replace("(1, 2)", "(1, 2, 3)")))
    commit(root / "patches")
    project.matrix(f"""
        [env.one]
        torch = "{TORCH_VERSION}"
        torch_npu = "{wheel.name}"
        [source]
        src = {{git = "src", ref = "main"}}
        fixes = {{path = "patches"}}
        [patches]
        fixes = {{from = "fixes:.", to = "src"}}
        [suite]
        main = {{source = "src", tests = ["."], patches = ["fixes"], apis = ["torch.neg"]}}
    """)
    project.run(expect=1)
    project.call("waive", "--owner=me", "--expires=2999-01-01", "--to=waivers.toml")
    as_tested = shutil.copytree(root, tmp_path / "as tested", symlinks=True)
    monkeypatch.setenv("NPUMATRIX_CACHE", project.variables["NPUMATRIX_CACHE"])

    def rehearse():
        return npumatrix.signoff(config=root / "matrix.toml", waivers=root / "waivers.toml", rehearsal=True)

    for seed in range(ROUNDS):
        change = CHANGES[seed % len(CHANGES)]
        change(root, random.Random(seed))
        assert not rehearse().passed, f"{change.__name__}, with seed {seed}"
        shutil.rmtree(root)
        shutil.copytree(as_tested, root, symlinks=True)
    # So each refusal was for its change.
    assert rehearse().refusals == []
