"""`--overlay` and `--changed`: trying a contributor's change on branches whose files differ."""

import pytest

from npumatrix.config import starter
from support.project import commit, git

BASE = """\
import unittest


class TestA(unittest.TestCase):
    def test_old(self):
        pass


if __name__ == "__main__":
    unittest.main()
"""


def appended(text, name):
    return text.replace("\n\nif __name__", f"\n    @decorated\n    def {name}(self):\n        pass\n\n\nif __name__")


@pytest.fixture
def clone(project, monkeypatch, plan):
    """A contributor's clone on the branch of "one". The branch of "two" has one more test."""
    project.write("origin/test/test_a.py", BASE)
    commit(project.root / "origin", "one")
    project.write("origin/test/test_a.py", appended(BASE, "test_theirs"))
    commit(project.root / "origin", "two")
    git(project.root, "clone", "--quiet", "--branch=one", "origin", "mine")
    project.matrix('[env.one]\n[env.two]\n[source.s]\ngit = "origin"\nref = "{env}"\n')
    monkeypatch.chdir(project.root / "mine")
    return project.root / "mine"


@pytest.mark.parametrize("choice", [{"changed": "auto"}, {"targets": ("test/test_a.py",)}])
def test_an_appended_test_is_carried_to_a_branch_whose_file_differs(plan, clone, choice):
    mine = appended(BASE, "test_mine")
    (clone / "test/test_a.py").write_text(mine)
    commit(clone)
    result = plan(overlay=True, **choice)
    assert (result.root("one") / "test/test_a.py").read_text() == mine
    assert (result.root("two") / "test/test_a.py").read_text() == appended(appended(BASE, "test_theirs"), "test_mine")
    assert not any(source.committed for source in result.planned.sources)


def test_a_changed_helper_goes_with_the_changed_tests(plan, clone):
    (clone / "test/test_new.py").write_text("import helper\n")
    (clone / "test/helper.py").write_text("")
    assert (plan(overlay=True, changed="HEAD").root("two") / "test/helper.py").exists()


def test_the_files_that_init_wrote_are_not_changes(plan, clone):
    starter.write(clone)
    (clone / "test/test_new.py").write_text("")
    assert list(plan(changed="HEAD").files()) == ["test/test_new.py"]
