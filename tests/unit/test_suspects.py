from npumatrix.store.events import Comparison
from npumatrix.verdict.causes.suspects import suspects
from support.tables import result


def failure(api, operators, aspect="forward", dtype="float32", **facts):
    comparison = Comparison(aspect, "wrong", tuple(operators.split()))
    return result(f"test[{api}]", "failed", marks=(api,), dtype=dtype, comparison=comparison, **facts)


def test_the_operator_that_explains_the_most_apis_comes_first():
    found = suspects([failure("tan", "aten::tan"), failure("mul", "aten::mul"), failure("square", "aten::mul")])
    assert [(suspect.operator, suspect.forward) for suspect in found] == [
        ("aten::mul", ("mul", "square")),
        ("aten::tan", ("tan",)),
    ]


def test_a_failure_with_several_candidates_joins_the_one_that_others_point_at():
    (suspect,) = suspects([failure("lerp", "aten::sub aten::mul aten::add"), failure("mul", "aten::mul")])
    assert (suspect.operator, len(suspect.tests)) == ("aten::mul", 2)


def test_apis_that_are_wrong_only_in_the_gradient_are_kept_apart():
    tests = [failure("mul", "aten::mul"), failure("mul", "aten::mul", "gradient", "float16")]
    (suspect,) = suspects([*tests, failure("sin", "aten::mul", "gradient")])
    assert (suspect.forward, suspect.gradient, suspect.dtypes) == (("mul",), ("sin",), ("float16", "float32"))


def test_each_environment_has_its_own_suspects():
    found = suspects([failure("mul", "aten::mul"), failure("mul", "aten::mul", env="two")])
    assert [suspect.env for suspect in found] == ["one", "two"]


def test_ordinary_failures_have_no_suspect():
    assert suspects([result("test_a", "failed")]) == []
