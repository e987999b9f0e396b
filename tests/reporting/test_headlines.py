"""What a reader sees first: the solver's mark, and the axis of a built-in field."""

import numpy as np
import pytest

import crimecheck as cc


def mean_with_huge_bars(share):
    """An exact interval for a mean, made 10,000 times wider in this share of the fits."""

    def solver(x, y, rng):
        factor = 1e4 if rng.random() < share else 1
        return cc.Estimate(value={"a": y.mean()}, se={"a": factor / np.sqrt(y.size)})

    return cc.Scenario(
        truth={"a": 1.0},
        x=np.linspace(-1, 1, 9),
        generator=lambda x, a: a + 0.1 * x,
        model=lambda x, a: np.full(x.size, a),
        noise=cc.noise.Gaussian(1.0),
        solver=solver,
    )


@pytest.mark.parametrize(("share", "accused"), [(0, False), (0.005, False), (0.3, True)])
def test_a_large_share_of_huge_error_bars_is_in_the_headline(share, accused):
    run = cc.run(mean_with_huge_bars(share), 400)
    assert ("far too wide" in run.sentence) is accused


@pytest.mark.parametrize("name", ["boxes", "crime", "phillips", "rough"])
def test_a_deconvolved_signal_is_drawn_against_position(name):
    labels = {axes.get_xlabel() for axes in cc.plot(cc.run(f"deconvolution/{name}", 4)).axes}
    assert "position" in labels and "index" not in labels


def test_a_page_names_no_lambda_in_its_title_and_shows_a_short_table(tmp_path):
    check = cc.run(mean_with_huge_bars(0), 20).check({"max_rmse": 1.0})
    cc.report(tmp_path / "check.html", check)
    page = (tmp_path / "check.html").read_text(encoding="utf-8")
    assert "<h2>Unnamed scenario" in page and "<details open><summary>The table" in page


def test_a_decorated_function_is_quoted_by_its_name(tmp_path):
    cc.report(tmp_path / "audit.html", cc.audit("ring/trivial"))
    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert "<pre>def trivial(" in page and "<pre>@register" not in page
