import numpy as np
import pytest
from scipy import stats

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


def shrinking(pull=0.0):
    """The mean of four points, pulled to 0. Over its truths, the bias has mean size 0.8 · pull."""
    return cc.Scenario(
        truth={"mean": stats.norm()},
        x=np.zeros(4),
        generator=lambda x, mean: x + mean,
        model=lambda x, mean: x + mean,
        noise=cc.noise.Gaussian(0.1),
        solver=lambda x, y: {"mean": (1 - pull) * y.mean()},
    )


def test_a_bias_that_cancels_over_drawn_truths_breaks_the_solver():
    options = {"ranges": {"pull": (0.0, 0.4)}, "max_bias": 0.08}
    assert cc.breakdown(shrinking, "pull", rtol=0.2, **options).dose == pytest.approx(0.1, rel=0.2)
    found = cc.falsify(shrinking, max_examples=2, **options)
    assert 0.1 < found.knobs["pull"] < 0.2
    namespace = {"shrinking": shrinking}
    exec(found.test, namespace)
    with pytest.raises(AssertionError, match="low and high truths"):
        namespace["test_shrinking_survives"]()
    assert cc.breakdown(shrinking, "pull", ranges={"pull": (0.0, 0.04)}, max_bias=0.08).survives


def test_a_parameter_without_intervals_has_not_survived_a_limit_on_coverage():
    def half_judged(error=0.0):
        def solver(x, y):
            return cc.Estimate(value={"a": y[0], "b": y[1] + error}, se={"a": 0.1})

        return cc.Scenario(
            truth={"a": 1.0, "b": 2.0},
            x=None,
            generator=lambda x, a, b: np.array([a, b]),
            noise=cc.noise.Gaussian(0.1),
            solver=solver,
        )

    ranges = {"error": UNIT}
    for found in (
        cc.breakdown(half_judged, "error", ranges=ranges),
        cc.falsify(half_judged, ranges=ranges, max_examples=1),
    ):
        assert found.status == "undecided"
        assert "no uncertainty for b" in found.sentence
    assert cc.breakdown(half_judged, "error", ranges=ranges, min_coverage={"a": 0.85}).survives
