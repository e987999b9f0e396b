"""The ring scenarios, against values that were worked out apart from this project's code.

Throughout, ω0 = 0.1, κi = 0.05 and κe = 0.02, on 1,000 points from −0.5 to 0.5, with noise of sd
0.005.
"""

import numpy as np
import pytest
from scipy.optimize import curve_fit

import crimecheck as cc
from crimecheck.solvers.models.ring import slipped_round_trips


def noise_free_fit(**knobs):
    scenario = cc.load("ring/exact", **knobs)
    clean = scenario.generate(scenario.truth)
    value = scenario.solver(scenario.x, clean).value
    return value, clean - scenario.predict(value), clean - scenario.predict(scenario.truth)


@pytest.mark.parametrize(
    ("name", "knobs", "verdict"),
    [
        ("trivial", {}, "crime"),
        ("rlc", {}, "equivalent"),
        ("exact", {}, "independent"),
        ("typo", {}, "independent"),
        ("typo", {"own_data": True}, "crime"),
    ],
)
def test_each_pairing_gets_its_verdict(name, knobs, verdict):
    audit = cc.audit(cc.load(f"ring/{name}", **knobs))
    assert (audit.verdict, audit.leaked) == (verdict, False)


def textbook_fit(finesse):
    """κi and κe of the Lorentzian nearest to the textbook transmission, by SciPy alone."""
    omega, trip = np.linspace(-0.5, 0.5, 1000), 2 * np.pi / (0.07 * finesse)
    a, r = np.exp(-0.05 * trip / 2), np.exp(-0.02 * trip / 2)
    cross = 2 * r * a * np.cos((omega - 0.1) * trip)

    def dip(omega, centre, inner, outer):
        return 1 - inner * outer / ((omega - centre) ** 2 + (inner + outer) ** 2 / 4)

    power = (r**2 + a**2 - cross) / (1 + (r * a) ** 2 - cross)
    return curve_fit(dip, omega, power, [0.1, 0.05, 0.02], xtol=1e-13, ftol=1e-13)[0][1:]


# The rates are those of `textbook_fit`. The distance is the norm of the textbook transmission less
# the true Lorentzian, over the noise. The coverage is that of linear theory, Φ(1.96 − b) −
# Φ(−1.96 − b) for a bias of b standard errors.
@pytest.mark.parametrize(
    ("finesse", "kappa_i", "kappa_e", "distance", "coverage"),
    [
        (15, 0.05077156, 0.02018455, 22.69, 0.0),
        (30, 0.05018052, 0.02004430, 4.615, 0.65),
        (100, 0.05001597, 0.02000395, 0.397, 0.95),
    ],
)
def test_the_check_values_hold(finesse, kappa_i, kappa_e, distance, coverage):
    assert textbook_fit(finesse) == pytest.approx((kappa_i, kappa_e), abs=1e-8)
    value, _, delta = noise_free_fit(finesse=finesse)
    assert (value["kappa_i"], value["kappa_e"]) == pytest.approx((kappa_i, kappa_e), abs=1e-8)
    assert np.linalg.norm(delta) / 0.005 == pytest.approx(distance, rel=2e-3)
    summary = cc.run(cc.load("ring/exact", finesse=finesse), 1000).summary
    assert summary.at["kappa_i", "coverage"] == pytest.approx(coverage, abs=0.045)


# Separate fits of a Lorentzian to each effect's standard formula for a lone mode, to two digits.
# The last three leave the line Lorentzian, so they can be checked by hand. A laser line adds its
# width to κi + κe, and dark counts divide κi·κe by 1.05. A coupler's loss adds κe/9 to κi.
@pytest.mark.parametrize(
    ("dose", "of_kappa_i", "of_kappa_e", "rms"),
    [
        ({"backscatter": 0.3}, 9.3, 1.8, 0.004),
        ({"backscatter": 1.0}, 95, 11, 0.034),
        ({"ripple": 0.03}, -11, -7, 0.035),
        ({"ripple": 0.03, "ripple_phase": np.pi}, 12, 8, 0.035),
        ({"fano": 0.3}, 0.8, -3.3, 0.051),
        ({"thermal": 1.0}, 19, -0.6, 0.055),
        ({"laser_linewidth": 0.1}, 16, -5.3, 0),
        ({"dark_counts": 0.05}, 3.0, -7.6, 0),
        ({"coupler_loss": 0.1}, 4.4, 0, 0),
    ],
)
def test_each_effect_moves_the_fit_by_its_known_percentage(dose, of_kappa_i, of_kappa_e, rms):
    value, residuals, _ = noise_free_fit(finesse=np.inf, **dose)
    moved = (100 * (value["kappa_i"] / 0.05 - 1), 100 * (value["kappa_e"] / 0.02 - 1))
    assert moved == pytest.approx((of_kappa_i, of_kappa_e), rel=0.06, abs=0.05)
    assert np.sqrt(np.mean(residuals**2)) == pytest.approx(rms, rel=0.1, abs=1e-5)


def test_the_slip_gives_the_wrong_dip():
    # On resonance, with a = 0.9 and r = 0.95: (r − (1 − r²) / (1 − r a))² = 0.0771. The true dip is
    # ((r − a) / (1 − r a))² = 0.1189.
    kappas = -2 * np.log([0.9, 0.95])
    assert slipped_round_trips(0.0, 0.0, *kappas, fsr=2 * np.pi) == pytest.approx(0.0771, abs=5e-5)


def test_the_slip_passes_its_own_test_and_fails_an_independent_one():
    run = cc.run(cc.load("ring/typo", n=200), 200, twin=True)
    assert run.twin.summary["coverage"].min() > 0.88
    assert run.summary.loc[["kappa_i", "kappa_e"], "coverage"].max() < 0.02


@pytest.mark.parametrize("knob", [{"finesse": 0}, {"coupler_loss": 1}, {"n": 2}, {"fano": "a"}])
def test_an_impossible_knob_is_refused(knob):
    with pytest.raises(cc.CrimecheckError, match=next(iter(knob))):
        cc.load("ring/exact", **knob)
