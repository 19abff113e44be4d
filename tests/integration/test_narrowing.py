"""A script that is to run a few of its tests does not generate the others, and runs the same ones as ever."""

import pytest

SCRIPT = """
    import unittest
    def instantiate_device_type_tests(generic, scope):
        del scope[generic.__name__]
        members = {}
        for name in [name for name in vars(generic) if name.startswith("test")]:
            with open("NOTES/generated", "a") as notes: print(name, file=notes)
            members |= {f"{name}_npu_{dtype}": getattr(generic, name) for dtype in ("int8", "float32")}
        scope["TestOpsNPU"] = type("TestOpsNPU", (unittest.TestCase,), members)
    class TestOps(unittest.TestCase):
        def test_add(self): assert unittest.TestLoader().getTestCaseNames(TestPlain) == ["test_plain"]
        def test_add_dense(self): pass
        def test_mul(self): pass
        test_times = test_mul
    class TestPlain(unittest.TestCase):
        def test_plain(self): pass
    instantiate_device_type_tests(TestOps, globals())
    AFTERWARDS
    if __name__ == "__main__":
        unittest.main()
"""
EVERY_FUNCTION = {"test_add", "test_add_dense", "test_mul", "test_times"}


@pytest.mark.parametrize(
    ("target", "afterwards", "ran", "generated"),
    [
        ("::TestOpsNPU::test_add_npu_int8", "", {"test_add_npu_int8"}, {"test_add"}),
        ("::TestOps::test_add", "", {"test_add_npu_int8", "test_add_npu_float32"}, {"test_add", "test_add_dense"}),
        ("::TestPlain", "", {"test_plain"}, EVERY_FUNCTION),
        ("::TestPlain::test_plain", "del TestOpsNPU.test_mul_npu_int8", {"test_plain"}, EVERY_FUNCTION),
    ],
)
def test_only_what_may_be_chosen_is_generated(project, target, afterwards, ran, generated):
    project.suite({"test_ops.py": SCRIPT.replace("AFTERWARDS", afterwards)})
    assert project.run(f"src/test_ops.py{target}").outcomes == dict.fromkeys(ran, "passed")
    assert set((project.notes / "generated").read_text().split()) == generated
