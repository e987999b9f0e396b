"""A signal that is exactly zero over much of its axis, as a blurred object on a dark ground is."""

import numpy as np
import pytest
from scipy.special import erf

import crimecheck as cc

X = (np.arange(64) + 0.5) / 64
BOX = 1.0 * ((X > 0.305) & (X < 0.62))
KERNEL = np.exp(-0.5 * (np.arange(-8, 9) / 64 / 0.03) ** 2)
BLUR = np.array([np.convolve(row, KERNEL / KERNEL.sum(), "same") for row in np.eye(64)])
DRAWS = np.random.default_rng(0).normal(size=(2, 64))


def verdict(generator):
    scenario = cc.Scenario(
        truth={"height": 1.0},
        x=X,
        generator=generator,
        estimand=lambda height: {"u": height * BOX},
        noise=cc.noise.Gaussian(0.005),
        model=lambda x, u: BLUR @ u,
        solver=lambda x, y: {"u": np.linalg.solve(BLUR.T @ BLUR + 0.01 * np.eye(64), BLUR.T @ y)},
    )
    return cc.audit(scenario).verdict


def test_a_wider_blur_in_closed_form_is_physics():
    def wider(x, height):
        width = 0.033 * np.sqrt(2)
        return height * (erf((x - 0.305) / width) - erf((x - 0.62) / width)) / 2

    assert verdict(wider) == "independent"


@pytest.mark.parametrize(("share", "floor"), [(0.05, 0), (0, 0.01), (0.05, 0.01), (0.05, 1e-4)])
def test_a_stored_draw_is_not(share, floor):
    def drawn(x, height):
        return height * (BLUR @ BOX * (1 + share * DRAWS[0]) + floor * DRAWS[1])

    assert verdict(drawn) not in ("independent", "partial")
