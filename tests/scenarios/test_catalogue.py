import functools

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import crimecheck as cc
from crimecheck.core.registry import registered

# Each family, with a scenario that its twin flatters.
FLATTERED = {
    "conductivity": "inclusion",
    "deconvolution": "boxes",
    "emulator": "ignored",
    "heat": "leaky",
    "kinetics": "tissue",
    "scattering": "disc",
    "tomography": "shepp-logan",
}
RECIPES = {name: each for name, each in registered().items() if name.split("/")[0] in FLATTERED}
# For each family, a scenario with all of its knobs, and settings that are quiet and quick.
QUIET = {
    "conductivity/inclusion": {"elements": 20},
    "deconvolution/boxes": {},
    "emulator/ignored": {},
    "heat/rod": {},
    "kinetics/saturable": {"saturable": 0.1},
    "scattering/kite": {},
    "tomography/shepp-logan": {"pixels": 20, "detectors": 31},
}
KNOBS = [(name, knob) for name in QUIET for knob in RECIPES[name].ranges]


@functools.cache
def conductivity_run(case):
    """Nature's mesh takes most of the time. A coarser one is still far finer than the cells."""
    scenario = cc.load(f"conductivity/{case}", **QUIET["conductivity/inclusion"])
    return cc.run(scenario, 10, twin=case == FLATTERED["conductivity"])


@pytest.mark.parametrize("name", RECIPES)
def test_only_the_controls_are_crimes(name):
    audit = cc.audit(cc.load(name))
    honest = ["independent", "partial"] if name.startswith("emulator/") else ["independent"]
    assert audit.verdict in (["crime"] if name.endswith("/crime") else honest)
    assert audit.verdict == RECIPES[name].expect["verdict"]
    assert not audit.leaked


@pytest.mark.parametrize("family", FLATTERED)
def test_the_twin_is_at_least_twice_as_flattering(family):
    if family == "conductivity":
        run = conductivity_run(FLATTERED[family])
    else:
        run = cc.run(f"{family}/{FLATTERED[family]}", 40, twin=True)
    assert (run.summary["rmse"] / run.twin.summary["rmse"]).max() > 2
    assert run.failures.empty


@pytest.mark.parametrize(("name", "knob"), KNOBS)
def test_a_knob_matters_more_at_its_worst_than_when_it_is_off(name, knob):
    def error(value):
        scenario = cc.load(name, **QUIET[name] | {knob: value})
        truth = scenario.draw_truth(np.random.default_rng(0))
        target, clean = scenario.target(truth), scenario.generate(truth)
        if knob in ("angles", "heterogeneity"):  # these cost information more than agreement
            estimate = scenario.solver(scenario.x, clean).value
            return sum(np.std(estimate[each] - value) for each, value in target.items())
        return np.linalg.norm(clean - scenario.predict(target)) / np.linalg.norm(clean)

    off, worst = RECIPES[name].ranges[knob]
    assert error(worst) > 1.05 * error(off)


def stepped_rod(diffusivity, cells):
    """Backward Euler step by step, from sin πs + ½ sin 3πs to t = 0.1, read at 1/8 to 7/8."""
    s = np.arange(1, cells) / cells
    bend = cells**2 * (np.eye(s.size, k=1) + np.eye(s.size, k=-1) - 2 * np.eye(s.size))
    step = np.linalg.inv(np.eye(s.size) - 0.1 / cells * diffusivity * bend)
    u = np.linalg.matrix_power(step, cells) @ (np.sin(np.pi * s) + np.sin(3 * np.pi * s) / 2)
    return u[cells // 8 - 1 :: cells // 8]


def stepped_bias(data, cells):
    def cost(diffusivity):
        return np.sum((stepped_rod(diffusivity, cells) - data) ** 2)

    return minimize_scalar(cost, (0.49, 0.53)).x - 0.5


# These biases were worked out apart from this project's code, and `stepped_bias` repeats that.
@pytest.mark.parametrize(
    ("cells", "bias"), {8: 0.02587, 16: 0.01031, 32: 0.00460, 64: 0.00217, 128: 0.00105}.items()
)
def test_the_heat_grid_has_its_known_bias(cells, bias):
    waves = np.pi * np.array([1, 3])
    exact = np.sin(np.outer(np.arange(1, 8) / 8, waves)) @ ([1, 0.5] * np.exp(-0.05 * waves**2))
    assert stepped_bias(exact, cells) == pytest.approx(bias, abs=6e-6)
    scenario = cc.load("heat/series", cells=cells)
    estimate = scenario.solver(scenario.x, scenario.generate(scenario.truth))
    assert estimate.value["diffusivity"] - 0.5 == pytest.approx(bias, abs=6e-6)


def test_data_from_a_doubled_grid_show_only_half_of_that_bias():
    assert stepped_bias(stepped_rod(0.5, 32), 16) == pytest.approx(0.00560, abs=6e-6)
    scenario, doubled = (cc.load("heat/series", cells=cells) for cells in (16, 32))
    estimate = scenario.solver(scenario.x, doubled.predict(doubled.truth))
    assert estimate.value["diffusivity"] - 0.5 == pytest.approx(0.00560, abs=6e-6)


# From a separate calculation of Kaipio and Somersalo's method for this problem: a Gaussian blur of
# sd 0.05, 40 data, 16 cells and a prior of exp(−|Δt|/0.2), with 512 cells for nature. The columns
# are the crime, the grid's error ignored, and its enhanced and full corrections. The tolerances
# allow for 1,000 replicates, and for other fine grids.
@pytest.mark.parametrize(
    ("sigma", "errors", "coverages"),
    [
        (0.1, [0.159, 0.159, 0.159, 0.158], [0.95, 0.95, 0.96, 0.95]),
        (0.01, [0.035, 0.086, 0.074, 0.070], [0.95, 0.57, 0.95, 0.95]),
        (0.001, [0.0036, 0.082, 0.051, 0.038], [0.95, 0.07, 0.94, 0.95]),
    ],
)
def test_the_approximation_error_table_is_reproduced(sigma, errors, coverages):
    ignored = cc.run(cc.load("deconvolution/rough", sigma=sigma), 1000, twin=True)
    runs = [ignored.twin, ignored] + [
        cc.run(cc.load("deconvolution/corrected", sigma=sigma, form=form), 1000)
        for form in ("enhanced", "full")
    ]
    measured = [np.sqrt(np.mean(run.fields["signal"].rmse ** 2)) for run in runs]
    assert measured == pytest.approx(errors, rel=0.04)
    assert [run.summary["coverage"].item() for run in runs] == pytest.approx(coverages, abs=0.015)


def test_carrying_the_surrogates_error_restores_coverage():
    ignored, carried = (cc.run(f"emulator/{case}", 200).summary for case in ("ignored", "carried"))
    assert ignored["coverage"].max() < 0.5
    assert carried["coverage"].min() > 0.92


def test_the_correction_brings_a_conductivity_map_closer():
    plain, corrected = (
        conductivity_run(case).summary["rmse"].item() for case in ("inclusion", "corrected")
    )
    assert corrected < 0.8 * plain


def filtered_back_projection(x, y):
    """Written from the documented design alone."""
    offsets, count = x["offsets"], 4 * len(x["offsets"])
    ramp = np.abs(np.fft.fftfreq(count, offsets[1] - offsets[0]))
    filtered = np.fft.ifft(np.fft.fft(y, count) * ramp).real[:, : len(offsets)]
    centres = (2 * np.arange(x["pixels"]) + 1) / x["pixels"] - 1
    across, up = np.meshgrid(centres, -centres)
    smeared = [
        np.interp(across * np.cos(angle) + up * np.sin(angle), offsets, row, 0, 0)
        for angle, row in zip(x["angles"], filtered, strict=True)
    ]
    return {"image": np.pi * np.mean(smeared, axis=0)}


def test_a_users_solver_learns_all_that_it_needs_from_the_design():
    scenario = cc.load("tomography/shepp-logan")

    def error(solver):
        return cc.run(scenario.replace(solver=solver), 3).summary["rmse"].item()

    def upside_down(x, y):
        return {"image": filtered_back_projection(x, y)["image"][::-1]}

    assert error(filtered_back_projection) < 0.4 < 0.5 < error(upside_down)


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("heat/rod", {"cells": 0}),
        ("heat/rod", {"nonlinearity": -1.0}),
        ("kinetics/tissue", {"saturable": 1.5}),
        ("emulator/ignored", {"runs": 2}),
        ("scattering/kite", {"modes": 500}),
        ("conductivity/inclusion", {"cells": 10_000}),
        ("deconvolution/boxes", {"cells": 2.5}),
        ("tomography/shepp-logan", {"pixels": 10_000}),
    ],
)
def test_a_knob_out_of_bounds_is_named(name, knobs):
    with pytest.raises(cc.CrimecheckError, match=next(iter(knobs))):
        cc.load(name, **knobs)
