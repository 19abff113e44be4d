"""Which requirements file a suite gets, and how it is read."""

import pytest

from support.project import PASSING, wheel

PATCH = "--- a/test/test_a.py\n+++ b/test/test_a.py\n@@ -1 +1,2 @@\n+import math\n def test_a(): pass\n"


def needs(plan):
    (job,) = plan().plan.jobs
    return [(need.requirement, need.file) for need in job.setting.recipe.needs]


@pytest.mark.parametrize(
    ("others", "chosen"),
    [
        (["test/requirements.txt", "requirements.txt", ".ci/docker/requirements-ci.txt"], "test/requirements.txt"),
        (["test/requirements.txt", "test/requirements_2.13.txt"], "test/requirements_2.13.txt"),
        (["setup.py", "requirements.txt", ".ci/docker/requirements-ci.txt"], ".ci/docker/requirements-ci.txt"),
        (["requirements.txt"], "requirements.txt"),
        (["setup.py", "requirements.txt"], None),
    ],
)
def test_the_sources_own_file_is_found(project, plan, others, chosen):
    files = {"test/test_a.py": PASSING} | dict.fromkeys(others, "dill")
    project.suite(files, envs=[], extra='[env.one]\ntorch = "2.13.0"', tests=["test"])
    assert needs(plan) == ([("dill", f"src:{chosen}")] if chosen else [])


def test_a_patched_test_gets_the_file_of_whoever_patched_it(project, plan):
    project.write("npu/patches/test_a.py.patch", PATCH)
    project.write("npu/test/requirements.txt", "onnx")
    extra = '[source.npu]\npath = "npu"\n[patches.p]\nfrom = "npu:patches"\nto = "src"'
    files = {"test/test_a.py": "def test_a(): pass\n", "test/requirements.txt": "dill"}
    project.suite(files, extra=extra, tests="patched", patches=["p"])
    assert needs(plan) == [("onnx", "npu:test/requirements.txt")]


@pytest.mark.parametrize(("named", "expected"), [([], []), (["src:{env}.txt"], [("onnx", "src:one.txt")])])
def test_the_suite_can_name_other_files_or_none(project, plan, named, expected):
    project.suite({"test_a.py": PASSING, "requirements.txt": "dill", "one.txt": "onnx"}, requirements=named)
    assert needs(plan) == expected


def test_a_file_is_read_as_pip_reads_it(project, plan):
    project.suite({"test/test_a.py": PASSING, "more.txt": "-r test/requirements.txt\nonnx"})
    wheel(project.root / "src/test/wheels", "local", "1", {})
    lines = [
        "--extra-index-url=http://outside.invalid",
        "# 注释 \\",
        "Pillow == 10.3.0  # pinned",
        "dill==0.4 ; python_version > '3' \\",
        "    --hash=sha256:00",
        "wheels/local-1-py3-none-any.whl",
        "-r ../more.txt",
    ]
    (project.root / "src/test/requirements.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    (job,) = plan().plan.jobs
    pillow, dill, local, onnx = job.setting.recipe.needs
    assert (pillow.requirement, pillow.indexes) == ("Pillow==10.3.0", ("http://outside.invalid",))
    assert dill.requirement == 'dill==0.4; python_version > "3"'
    assert [str(path) for path in job.setting.recipe.local_files] == [local.requirement]
    assert (onnx.requirement, onnx.file) == ("onnx", "src:more.txt")


@pytest.mark.parametrize(
    ("content", "code"), [(b"-r gone.txt", "no-requirements-file"), ("dill".encode("utf-16"), "requirements-not-utf8")]
)
def test_a_file_that_cannot_be_read_is_an_error_of_its_suite(project, plan, content, code):
    project.suite({"test_a.py": PASSING})
    (project.root / "src/requirements.txt").write_bytes(content)
    assert list(plan().blocked.values()) == [code]
