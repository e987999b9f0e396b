"""Other regimes and other designs."""

import itertools

import numpy as np
import pytest

import crimecheck as cc


def test_the_modulus_drifts_with_the_load_as_the_closed_form_says():
    x = cc.load("linear/curvature").x
    bias = 0.1 * np.sum(x**3) / np.sum(x**2)
    found = cc.transport("linear/curvature", {"load": 3.0})
    assert found.drift["drift"].iloc[-1] == pytest.approx(2 * bias, rel=1e-8)
    error = bias * 3 * x - 0.1 * (3 * x) ** 2
    assert found.errors.at["load = 3", "rms_error"] == pytest.approx(np.sqrt(np.mean(error**2)))
    assert found.errors.at["load = 3", "band_coverage"] < 0.3


def test_the_right_model_carries_to_another_design():
    found = cc.transport(cc.load("linear/curvature", stiffening=0.0), x=np.linspace(2, 9, 15))
    assert found.drift["drift"].abs().max() < 1e-9
    assert list(found.errors["band_coverage"]) == pytest.approx([0.95, 0.95])


def test_transport_needs_somewhere_to_go():
    with pytest.raises(cc.CrimecheckError, match="Say where"):
        cc.transport("linear/curvature")


def test_both_choices_are_the_best_of_all_subsets():
    x = np.linspace(-1, 1.3, 9)
    shapes = {"cubic": lambda x: 0.4 * x**3, "wave": lambda x: 0.1 * np.cos(3 * x)}
    found = cc.choose_design("linear/projection", 3, x, basis=shapes, parameters=["slope"])

    def scores(points):
        matrix = np.c_[np.ones(3), points]
        gain = np.linalg.pinv(matrix)[1]
        bias = sum((gain @ shape(np.array(points))) ** 2 for shape in shapes.values())
        return bias + 0.01 * gain @ gain, -np.linalg.det(matrix.T @ matrix)

    best = np.min([scores(each) for each in itertools.combinations(x, 3)], axis=0)
    assert scores(found.robust)[0] == pytest.approx(best[0], rel=1e-8)
    assert scores(found.d_optimal)[1] == pytest.approx(best[1], rel=1e-8)
    assert found.table.at[("robust", "slope"), "rmse"] ** 2 == pytest.approx(best[0], rel=1e-8)


def test_the_robust_design_halves_the_error_of_a_discrepancy_that_it_has_not_seen():
    found = cc.choose_design("linear/curvature", 8)
    assert list(found.d_optimal) == list(cc.load("linear/curvature").x[-8:])
    x = found.robust
    cosine = np.sum(x**3) / np.sqrt(np.sum(x**2) * np.sum(x**4))
    assert found.angles["robust"] == pytest.approx([np.degrees(np.arccos(cosine))])

    def ratio(**knobs):
        runs = (cc.load("linear/curvature", **knobs).replace(x=x) for x in (x, found.d_optimal))
        return np.divide(*(cc.run(each, 500).summary.at["modulus", "rmse"] for each in runs))

    assert ratio(stiffening=0.3, power=3.0) < 0.5
    assert ratio(stiffening=0.0) > 1  # the price, where the model is right


def test_whole_experiments_and_entries_of_x_can_be_candidates():
    loads = cc.choose_design("linear/curvature", 1, {"load": [0.01, 0.2, 2.0]})
    assert (loads.robust, loads.d_optimal) == ([0.2], [2.0])
    sensors = np.array([0.125, 0.5, 0.875])
    assert list(cc.choose_design("heat/series", 1, {"sensors": sensors}).d_optimal) == [0.5]


@pytest.mark.parametrize(
    ("scenario", "count", "message"),
    [
        (lambda: cc.load("linear/curvature"), 3, "ranges="),
        ("linear/projection", 1, "Raise count"),
        ("linear/correlated", 3, "no discrepancy"),
    ],
)
def test_what_is_lacking_is_named(scenario, count, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        cc.choose_design(scenario, count)
