import pytest

import crimecheck as cc

UNIT = (0.0, 1.0)
BREAKS = 0.905  # the absorbed part at which coverage is 85%


def test_it_shrinks_to_the_knob_that_matters_and_its_test_fails():
    found = cc.falsify("linear/projection", max_examples=10)
    assert found.knobs["visible"] == 0
    assert BREAKS < found.knobs["absorbed"] < 1.4 * BREAKS
    namespace = {}
    exec(found.test, namespace)
    with pytest.raises(AssertionError):
        namespace["test_linear_projection_survives"]()
    exec(found.test.replace(f"absorbed={found.knobs['absorbed']}", "absorbed=0.0"), namespace)
    namespace["test_linear_projection_survives"]()


def test_it_finds_a_mix_of_which_no_part_breaks_the_solver():
    def together(a=0.0, idle=0.0, b=0.0):
        return cc.load("linear/projection", absorbed=10 * a * b, n=6)

    found = cc.falsify(together, ranges={"a": UNIT, "idle": UNIT, "b": UNIT}, max_examples=5)
    assert found.knobs["idle"] == 0
    assert 10 * found.knobs["a"] * found.knobs["b"] > BREAKS
    assert sum(found.doses.values()) < 1.3 * 2 * (BREAKS / 10) ** 0.5


def test_a_robust_solver_survives():
    found = cc.falsify("linear/projection", ranges={"absorbed": (0.0, 0.3)}, max_examples=5)
    assert (found.status, found.knobs, found.test) == ("survives", None, "")


def test_too_few_calls_leave_it_undecided():
    found = cc.falsify("linear/projection", max_calls=80)
    assert found.status == "undecided"
    assert found.calls <= 80


def test_a_function_with_no_ranges_is_told_what_to_add():
    with pytest.raises(cc.CrimecheckError, match="Add ranges="):
        cc.falsify(lambda dose=0.0: cc.load("linear/projection"))
