import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import pytest

from support.ascend import TORCH_VERSION
from support.project import PASSING, diff, wheel


@pytest.fixture
def index(tmp_path):
    """A package index on loopback, and the paths that were asked of it."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            asked.append(self.path)

    folder = tmp_path / "index"
    folder.mkdir()
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield folder, f"http://127.0.0.1:{server.server_port}", asked
    server.shutdown()


def test_an_environment_is_reused_until_its_fingerprint_changes(project, own_cache):
    def prepare(value, *more):
        package = wheel(project.root / "dist", "extra", "1", {"extra.py": f"value = {value}"})
        source = f"import extra\ndef test_a(): assert extra.value == {value}\n"
        project.suite({"test_a.py": source}, defaults={"packages": [f"dist/{package.name}", *more]})

    prepare(1)
    first = project.run()
    assert "building, because it is not in the cache" in first.stderr
    assert "extra==1" in first.report["envs"]["one"]["packages"]
    assert "building" not in project.run().stderr
    prepare(22)
    assert "requirements changed (-extra-1" in project.run().stderr
    prepare(22, "six")
    assert "requirements changed (+six)" in project.run().stderr


def test_a_wheel_that_is_named_by_path_is_not_kept_in_uvs_cache(project, own_cache, tmp_path):
    package = wheel(project.root, "nightly", "1", {"nightly.py": ""})
    project.suite({"test_a.py": PASSING}, defaults={"packages": ["pytest==8.3.2", package.name]})
    project.run(UV_CACHE_DIR=str(tmp_path / "uv"))
    assert list(own_cache.rglob("nightly.py"))
    assert not list((tmp_path / "uv").rglob("nightly.py"))


def test_a_half_built_or_altered_environment_is_rebuilt(project, own_cache):
    project.suite({"test_a.py": PASSING})
    project.run()
    next(own_cache.glob("envs/*/stamp.json")).unlink()
    assert "did not finish" in project.run().stderr
    shutil.rmtree(next(own_cache.glob("envs/*/venv/lib/*/site-packages/pluggy-*")))
    assert "changed after it was built" in project.run().stderr


def test_what_a_test_writes_into_a_package_reaches_no_other_column_or_run(project, own_cache, tmp_path):
    package = wheel(project.root, "lib", "1", {"lib.py": "value = 1\n"})
    source = """
        import lib
        def test_writes():
            assert lib.value == 1
            with open(lib.__file__, "a") as module: module.write("value = 2\\n")
    """
    project.suite({"test_a.py": source}, envs=["one", "two"], defaults={"packages": ["pytest==8.3.2", package.name]})
    assert [line["outcome"] for line in project.run("-j1").lines] == ["passed", "passed"]
    assert "changed after it was built" in project.run("--env", "one").stderr


def test_bytecode_that_a_full_disk_cut_short_is_written_again(project, own_cache):
    project.suite({"test_a.py": PASSING})
    project.run()
    bytecode = next(own_cache.glob("envs/*/venv/lib/*/site-packages/_pytest/__pycache__/main.*.pyc"))
    bytecode.write_bytes(bytecode.read_bytes()[:4096])
    assert "building" not in project.run().stderr


@pytest.mark.parametrize("scheme", ["file", "http"])
def test_a_wheel_that_is_replaced_behind_its_url_is_installed_again(project, own_cache, index, scheme):
    folder, url, _ = index
    package = wheel(folder, "lib", "1", {"lib.py": "value = 1\n"})
    os.utime(package, (0, 0))
    location = package.as_uri() if scheme == "file" else f"{url}/{package.name}"
    source = "import lib\ndef test_a(): assert lib.value == 1\n"
    project.suite({"test_a.py": source}, defaults={"packages": ["pytest==8.3.2", f"lib @ {location}"]})
    project.run()
    wheel(folder, "lib", "1", {"lib.py": "value = 2\n"})
    assert project.run(expect=1).outcomes == {"test_a": "failed"}


def test_a_passed_variable_that_changes_tests_applies_with_a_warning(project):
    project.defaults["pass_env"] = ["EXPECTTEST_ACCEPT"]
    project.suite({"test_a.py": "import os\ndef test_a(): assert os.environ['EXPECTTEST_ACCEPT'] == '1'\n"})
    assert "change what tests do: EXPECTTEST_ACCEPT=1" in project.run(EXPECTTEST_ACCEPT="1").stdout


def test_a_broken_environment_does_not_stop_the_others(project):
    broken = '[env.python]\npython = "3.99"\n[env.package]\npackages = ["pytest==8.3.2", "pytest==8.1.1"]\n'
    project.suite(
        {"test_a.py": "import math\ndef test_sqrt(): assert math.sqrt(4) == 2\n"}, extra=broken, apis=["math.sqrt"]
    )
    run = project.run(expect=3)
    assert {env: status for (_, env), status in run.statuses.items()} == {
        "one": "pass",
        "python": "error",
        "package": "error",
    }
    assert "uv python install 3.99" in run.stdout


def test_only_torch_comes_from_the_cpu_index(project, toy_pair, index, own_cache):
    folder, url, asked = index
    wheel(folder / "torch", "torch", f"{TORCH_VERSION}+cpu", {"torch/__init__.py": ""}, ["six"])
    wheel(folder / "six", "six", "99", {"six.py": ""})
    project.suite({"test_a.py": PASSING}, envs=[], extra=f"[env.one]\n{toy_pair}")
    env = project.run(NPUMATRIX_TORCH_INDEX=url).report["envs"]["one"]
    assert env["torch_build"] == "CPU build"
    assert f"torch=={TORCH_VERSION}+cpu" in env["packages"]
    assert "six==99" not in env["packages"]
    assert not any(path.startswith("/six") for path in asked)


@pytest.mark.parametrize("variable", ["NPUMATRIX_TORCH_INDEX", "PIP_FIND_LINKS"])
def test_torchs_cpu_build_can_come_from_a_flat_folder(project, index, own_cache, variable):
    folder, url, _ = index
    wheel(folder, "torch", f"{TORCH_VERSION}+cpu", {"torch/__init__.py": ""})
    project.suite({"test_a.py": PASSING}, envs=[], extra=f'[env.one]\ntorch = "{TORCH_VERSION}"\n')
    assert project.run(**{variable: url}).report["envs"]["one"]["torch_build"] == "CPU build"


def test_a_wheel_that_is_rebuilt_in_a_find_links_folder_is_the_one_tested(project, toy_pair, own_cache):
    test = "import marker\ndef test_rebuilt(): assert marker.rebuilt"
    project.suite({"test_a.py": test}, envs=[], extra=f"[env.one]\n{toy_pair}")
    for rebuilt, status in ((False, 1), (True, 0)):
        files = {"marker.py": f"{rebuilt = }"}
        wheel(Path(project.variables["UV_FIND_LINKS"]), "torch_npu", TORCH_VERSION, files)
        assert project.run(expect=status).lines[0]["outcome"] == ("passed" if rebuilt else "failed")


def test_the_ordinary_build_stands_in_when_the_cpu_index_fails(project, toy_pair, index, own_cache):
    project.suite({"test_a.py": PASSING}, envs=[], extra=f"[env.one]\n{toy_pair}")
    run = project.run(NPUMATRIX_TORCH_INDEX=index[1])
    assert "ordinary build, with an override" in run.stderr
    assert "the CPU index failed" in run.report["envs"]["one"]["torch_build"]


def test_pips_mirror_is_respected_and_its_password_is_kept_out(project, index, isolation, own_cache):
    folder, url, _ = index
    version = url.rpartition(":")[2]
    wheel(folder / "npumatrix-test-only", "npumatrix_test_only", version, {"only.py": ""})
    project.suite({"test_a.py": "import only\n" + PASSING}, defaults={"packages": [f"npumatrix-test-only=={version}"]})
    run = project.run(PIP_EXTRA_INDEX_URL=url.replace("//", "//me:mirror-password@"))
    stored = run.output + run.stored_text
    if image := run.report["envs"]["one"]["image"]:
        stored += project.sh(f"docker inspect {image}; docker history --no-trunc {image}").stdout
        assert (
            project.sh(f"docker save {image} | grep -ac mirror-password || true; docker rmi {image}").stdout[0] == "0"
        )
    assert "mirror-password" not in stored


def test_a_suite_sees_only_the_site_patches_it_names(project, isolation):
    wheel(project.root, "lib", "1", {"lib/__init__.py": "value = 1\n"})
    project.write("src/good/lib.patch", diff("lib/__init__.py", "value = 1\n", "value = 2\n"))
    project.write("src/bad/lib.patch", diff("lib/__init__.py", "other = 1\n", "value = 3\n"))
    files = {f"test_{n}.py": f"import lib\ndef test_{n}(): assert lib.value == {n}\n" for n in (1, 2, 3)}
    extra = "".join(
        f'[patches.{name}]\nfrom = "src:{name}"\nto = "site-packages"\n'
        f'[suite.{name}]\nsource = "src"\npatches = ["{name}"]\ntests = ["test_{n}.py"]\n'
        for name, n in (("good", 2), ("bad", 3))
    )
    project.suite(files, tests=["test_1.py"], extra=extra, defaults={"packages": ["lib-1-py3-none-any.whl"]})
    for _ in range(2):
        run = project.run(expect=3)
        assert run.outcomes == {"test_1": "passed", "test_2": "passed", "test_3.py": "error"}
    assert "hunk 1 does not apply" in run.tests["test_3.py"]["message"]


def test_clean_lists_then_frees(project, own_cache):
    project.suite({"test_a.py": PASSING})
    project.run()
    no_docker = {"DOCKER_HOST": f"unix://{project.root}/no.sock"}
    assert "envs" in project.call("clean", **no_docker).stdout
    assert list(own_cache.glob("envs/*"))
    assert "freed" in project.call("clean", "--yes", **no_docker).stdout
    assert not [*own_cache.glob("envs/*"), *own_cache.glob("trees/*")]
