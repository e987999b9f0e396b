import numpy as np
import pytest
import skfem

import crimecheck as cc
from crimecheck.reporting.fields import field_pictures, worst_member_pictures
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


SQUARE = np.array([[0.0, 0.0], [2.0, 0.0], [2.0, 1.0], [0.0, 1.0], [1.0, 0.5]])
FAN = np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])


def panels_of(truth, geometry):
    return cc.plot(run_of(truth, twin=False, geometry={"u": geometry})).axes


@pytest.mark.parametrize("mesh", [(SQUARE, FAN), (SQUARE.T, FAN + 1.0)])
def test_each_triangle_of_a_mesh_has_its_own_value(mesh):
    painted = panels_of(np.arange(4.0), mesh)[1].collections[0]
    assert np.array_equal([path.vertices[:3] for path in painted.get_paths()], SQUARE[FAN])
    assert list(painted.get_array()) == pytest.approx(1.5 * np.arange(4), abs=1e-4)


def test_a_curve_lies_on_its_own_axis_in_order():
    axes = panels_of(np.array([1.0, 2.0, 3.0]), {"depth (m)": [30, 10, 20]})[0]
    assert axes.lines[0].get_xydata().tolist() == [[10, 2], [20, 3], [30, 1]]
    assert axes.get_xlabel() == "depth (m)"


def test_slices_meet_an_inclusion_that_is_off_the_centre():
    truth = np.zeros((4, 5, 6))
    truth[0, 4, 1] = 1
    axes = panels_of(truth, {"z": 10 * np.arange(4), "y": np.arange(5), "x": np.arange(7)})[:12:4]
    assert [one.get_ylabel().split("\n")[1] for one in axes] == ["z = 0", "y = 4", "x = 1.5"]
    assert [one.collections[0].get_array().max() for one in axes] == [1, 1, 1]
    assert axes[0].get_xlabel() == "x"


def test_a_section_through_tetrahedra_covers_the_box_that_they_fill():
    box = skfem.MeshTet.init_tensor([0, 1, 2], [0, 1, 3], [0, 5])
    for axes, area in zip(panels_of(box.p[0], box)[:12:4], (6, 10, 15), strict=True):
        corners = [path.vertices.T for path in axes.collections[0].get_paths()]
        shoelace = [abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in corners]
        assert sum(shoelace) == pytest.approx(area)


def test_ones_own_drawing_gets_the_shared_scale_and_may_fail():
    truth = np.arange(4.0)
    axes = panels_of(truth, lambda axes, values: axes.imshow(values.reshape(2, 2)))
    assert axes[0].images[0].get_clim() == pytest.approx((0, 4.5), abs=1e-4)
    assert (
        "ZeroDivisionError" in panels_of(truth, lambda axes, values: 1 / 0)[0].texts[0].get_text()
    )


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ({"u": (SQUARE, FAN)}, "5 points and 4 cells"),
        ({"u": (SQUARE, FAN + 2)}, "not among its 5"),
        ({"u": np.arange(3)}, "it has 3 coordinates"),
        ({"v": np.arange(6)}, "no field"),
        ((SQUARE, FAN), "a dict by field name"),
    ],
)
def test_a_geometry_that_does_not_suit_is_refused_by_the_run(geometry, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        run_of(np.arange(6.0), geometry=geometry)


def test_the_worst_field_of_a_family_is_shown():
    # Errors are relative to the variation, so the flattest member is the worst.
    truths = [{"u": 1 + slope * np.arange(20.0)} for slope in (1, 0.01, 2)]
    parts = {"x": None, "noise": cc.noise.Gaussian(1e-3), "solver": lambda x, y: {"u": y}}
    run = cc.run(cc.Scenario(truth=truths, generator=lambda x, u: u + 1, **parts), 6)
    (picture,) = worst_member_pictures(run)
    truth, estimate = (line.get_ydata() for line in picture.figure.axes[0].lines)
    assert "member 1" in picture.caption and np.array_equal(truth, truths[1]["u"])
    assert estimate == pytest.approx(truth + 1, abs=0.01)
