import numpy as np
import pytest

import crimecheck as cc
from crimecheck.scenarios.ring_measured import anchor_ring, names_decibels, ring_notes, unit_named

GHZ = 193_000 + np.linspace(-40, 40, 120)


def spectrum(split=0.0):
    """A dip 8.5 GHz wide, from coupled-mode theory, on a sloping baseline."""
    d = 1j * (GHZ - 193_003) + 8.5 / 2
    clean = np.abs(1 - 2.5 * d / (d**2 + split**2 / 4)) ** 2 * np.linspace(0.9, 1.1, GHZ.size)
    return 1e-6 * (clean + 0.005 * np.random.default_rng(0).standard_normal(GHZ.size))


def test_a_clean_dip_passes_and_gives_one_q_on_any_axis_and_scale():
    linear = anchor_ring(GHZ * 1e9, spectrum(), "Hz", replicates=20)
    decibels = anchor_ring(
        299_792.458 / GHZ, 10 * np.log10(spectrum()), "µm", db=True, replicates=20
    )
    assert (linear.status, decibels.status) == ("passed", "passed")
    assert linear.summary.at["Q", "value"] == pytest.approx(193_003 / 8.5, rel=0.01)
    assert decibels.truth == pytest.approx(linear.truth, rel=1e-5)
    assert linear.shifts.at["laser linewidth", "Q"] == pytest.approx(1 / 1.1 - 1, rel=0.01)


@pytest.mark.parametrize("split", [5.0, 30.0])
def test_a_doublet_is_named_whether_it_is_resolved_or_not(split):
    result = anchor_ring(GHZ, spectrum(split), "GHz", replicates=20)
    assert result.status == "failed"
    assert "doublet" in result.sentence
    values = result.quantities(result.closest[1].values)
    assert values["Q"] == pytest.approx(193_003 / 8.5, rel=0.03)


def test_a_clean_lopsided_dip_passes_and_its_noise_is_the_white_part():
    field = 1 - 0.6 * np.exp(-0.3j) / (1 + 2j * (GHZ - 193_003) / 8.5)
    power = np.abs(field) ** 2 + 0.002 * np.random.default_rng(2).standard_normal(GHZ.size)
    result = anchor_ring(GHZ, power, "GHz", replicates=20)
    assert result.ok
    assert result.summary.at["Q", "value"] == pytest.approx(193_003 / 8.5, rel=0.02)
    assert result.closest.effect.name == "Fano asymmetry"
    assert result.noise.sigma == pytest.approx(0.002, rel=0.2)


def test_an_axis_of_detuning_has_no_q():
    assert anchor_ring(GHZ - 193_000, spectrum(), "GHz", replicates=20).judged == ["kappa"]


def measured(shared, name, window):
    table = np.loadtxt(shared / "data/resonators/ubc_rings" / name, delimiter=",", skiprows=1)
    return anchor_ring(table[:, 0], table[:, 1], "nm", db=True, window=window, replicates=50)


def test_the_measured_doublets_q_cannot_be_trusted(shared):
    result = measured(shared, "TER3g150.csv", (1553.0, 1554.1))
    assert result.sentence.startswith("Q cannot be trusted")
    assert "doublet" in result.sentence
    assert not result.residuals_alike
    assert result.summary.at["Q", "value"] == pytest.approx(5384, rel=0.03)
    assert result.quantities(result.closest[1].values)["Q"] == pytest.approx(15_251, rel=0.03)
    assert "0.158 nm apart" in ring_notes(result, "nm")[1]


def test_a_ripple_does_not_acquit_a_dip_that_a_doublet_fits_better(shared):
    # A plain least-squares doublet halves the residuals here, and moves Q by a fifth or more.
    result = measured(shared, "TER10g200.csv", (1529.49, 1530.29))
    assert result.status == "undecided"
    assert "mode splitting" in result.sentence


def test_a_measured_single_dip_raises_no_alarm(shared):
    result = measured(shared, "TER10g200.csv", (1547.5, 1548.4))
    assert result.status == "passed"
    assert 18_800 < result.summary.at["Q", "value"] < 23_300


@pytest.mark.parametrize(
    ("y", "unit", "message"),
    [
        (10 * np.log10(spectrum()), "GHz", "decibels"),
        (spectrum(), "furlong", "no unit"),
        (2e-6 - spectrum(), "GHz", "a peak"),
    ],
)
def test_what_is_no_dip_in_power_is_refused(y, unit, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        anchor_ring(GHZ, y, unit, replicates=20)


def test_units_are_read_from_names():
    names = ["Wavelength (NM)", "f_GHz", "λ/µm", "time", "nm or GHz"]
    assert [unit_named(name) for name in names] == ["nm", "GHz", "um", None, None]
    assert [names_decibels(name) for name in ["T_DB", "S21(dBm)", "feedback"]] == [
        True,
        True,
        False,
    ]
