import numpy as np
import pytest
import scipy

import crimecheck as cc


def test_an_absorbed_discrepancy_fits_well_and_is_wrong():
    found = cc.detectability(cc.load("linear/projection", absorbed=3.0, visible=0.0))
    assert found.fits_well_and_is_wrong
    assert found.checks["detected"].max() < 0.075
    row = found.parameters.loc["slope"]
    assert row["coverage"] == pytest.approx(scipy.stats.norm.cdf(1.96 - 3), abs=0.04)
    assert row["factor_needed"] == pytest.approx((3 + 1.645) / 1.96, rel=0.06)
    assert row["coverage_inflated"] < 0.25


def test_chi_square_has_the_power_of_the_noncentral_distribution():
    scenario = cc.load("linear/projection", absorbed=3.0, visible=5.0)
    found = cc.detectability(scenario, replicates=2000)
    power = scipy.stats.ncx2.sf(scipy.stats.chi2.isf(0.05, 38), 38, 25)
    assert found.detected["chi-square"] == pytest.approx(power, abs=0.035)
    assert found.checks["false_alarms"].between(0.015, 0.07).all()
    assert not found.fits_well_and_is_wrong
    doubled = found.inflation.set_index(["parameter", "factor"]).loc[("slope", 2.0)]
    assert doubled["coverage"] == pytest.approx(scipy.stats.norm.cdf(3.92 - 3), abs=0.03)


def test_correlated_noise_shows_to_the_checks_of_order_however_x_is_listed():
    correlated = cc.detectability("linear/correlated", replicates=200).detected
    assert min(correlated["autocorrelation"], correlated["runs"]) > 0.9
    bent = cc.load("linear/projection", visible=10.0)
    shuffled = bent.replace(x=np.random.default_rng(0).permutation(bent.x))
    assert cc.detectability(shuffled, replicates=200).detected["autocorrelation"] > 0.9


def test_a_feature_sees_what_the_parameters_cannot_reproduce():
    features = {"bend": lambda x, y: np.polyfit(x, y, 2)[0], "mean": np.mean}
    scenario = cc.load("linear/projection", visible=5.0, n=10)
    detected = cc.detectability(scenario, features, replicates=30, alpha=0.2).detected
    assert detected["bend"] > 0.9
    assert detected["mean"] < 0.1


def test_a_feature_that_gives_no_number_is_refused():
    with pytest.raises(cc.CrimecheckError, match="gives one number"):
        cc.detectability("linear/projection", {"all": np.abs})
