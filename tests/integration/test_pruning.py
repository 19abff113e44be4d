"""`prune` deletes only the names that it knows, so it has to know all that a real run writes."""

from support.project import PASSING


def test_nothing_is_left_of_a_real_run(project):
    project.suite({"test_a.py": PASSING})
    old = project.run().folder.resolve()
    assert (old / "debug.log").exists()
    project.run()
    project.call("prune", "--keep", "1")
    assert not old.exists(), list(old.iterdir())
