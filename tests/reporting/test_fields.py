import numpy as np
import pytest

import crimecheck as cc
from crimecheck.reporting.fields import field_pictures
from crimecheck.reporting.html_page import render_page
from crimecheck.reporting.page import Section


def run_of(truth, twin=True, name="u", **more):
    scenario = cc.Scenario(
        truth={name: truth},
        x=None,
        generator=lambda x, **named: 1.5 * named[name],
        noise=cc.noise.Gaussian(1e-6),
        solver=lambda x, y: {name: y},
        model=lambda x, **named: named[name],
        **more,
    )
    return cc.run(scenario, 3, twin=twin)


def test_curves_show_the_truth_the_reconstruction_and_both_errors():
    truth = np.arange(5.0)
    (picture,) = field_pictures(run_of(truth))
    drawn = [line.get_ydata() for axes in picture.figure.axes for line in axes.lines]
    assert np.array(drawn) == pytest.approx(np.outer([1, 1.5, 1, 1, 0.5, 0], truth), abs=1e-4)


def test_images_stand_above_the_twins_on_the_same_scales():
    truth = np.arange(12.0).reshape(3, 4)
    (picture,) = field_pictures(run_of(truth))
    images = [image for axes in picture.figure.axes for image in axes.images]
    expected = np.multiply.outer([1, 1.5, 0.5, 0.5, 1, 1, 0, 0], truth)
    assert np.array([image.get_array() for image in images]) == pytest.approx(expected, abs=1e-4)
    assert [each.get_clim() for each in images[:4]] == [each.get_clim() for each in images[4:]]


def test_a_volume_is_sliced_and_cells_that_are_not_scored_are_left_out():
    truth = np.arange(60.0).reshape(3, 4, 5)
    (picture,) = field_pictures(run_of(truth, twin=False, weights={"u": truth != 27}))
    shown = picture.figure.axes[0].images[0].get_array()
    assert np.array_equal(shown.filled(27), truth[1])
    assert shown.mask.sum() == 1
    labels = [axes.get_ylabel().split("\n")[1] for axes in picture.figure.axes[:12:4]]
    assert labels == ["axis 0 = 1", "axis 1 = 2", "axis 2 = 2"]
    assert "twin" not in picture.caption


def test_a_name_stays_text_and_numbers_get_no_picture():
    pictures = field_pictures(run_of(np.zeros((1, 4)), name=r"<b>$\oops$"))
    assert "&lt;b&gt;" in render_page("title", [Section("fields", blocks=pictures)])
    assert field_pictures(run_of(2.0)) == []
