"""What the pages and the terminal say. The solver takes the mean of four readings of a level."""

import re

import numpy as np
import pytest
from typer.testing import CliRunner

import crimecheck as cc
from crimecheck.cli.app import app
from crimecheck.reporting.data_pictures import data_pictures
from crimecheck.reporting.html_page import render_page
from crimecheck.reporting.markup import as_latex, as_markdown
from crimecheck.reporting.results import sections_of
from crimecheck.reporting.run import run_sections


def mean(x, y):
    return cc.Estimate(value={"level": y.mean()}, se={"level": 0.1 / np.sqrt(y.size)})


def flat(x, level):
    return x + level


def study(offset=1.0, **more):
    parts = {"truth": {"level": 10.0}, "noise": cc.noise.Gaussian(0.1), "solver": mean}
    generator = (lambda x, level: x + level + offset) if offset else flat
    return cc.Scenario(**parts | {"generator": generator} | more, x=np.zeros(4), model=flat)


def marks(page):
    return re.findall(r'<span class="mark (\w*)">([^<]*)', page)


@pytest.fixture(scope="module")
def biased():
    error = {"miss": lambda estimate, truth: abs(estimate["level"] - truth["level"])}
    return cc.run(study(name="biased", metrics=error), 400, seed=3, twin=True)


def test_an_honest_test_that_the_solver_fails_is_green_and_red(biased):
    page = render_page("", sections_of(biased))
    assert marks(page) == [("passed", "Yes: independent"), ("failed", "BADLY")]
    assert page.index("BADLY") < page.index("<img") < page.index("<table") < page.index("<details")
    assert "<details open" not in page
    # An offset of 1 on a level of 10, known to 0.05 / √400.
    assert re.search(r"<td>\+(9\.9|10\.0)\d% ± 0\.0[23]</td>", page)
    assert re.search(r"<td>miss</td><td>(0\.99|1\.00)\d ± ", page) and "s a fit" in page


def test_a_crime_is_red_and_green_and_a_waiver_does_not_make_it_honest():
    (crime,), (waived,) = (
        sections_of(cc.run(study(0), 400, allow_crime=reason)) for reason in (None, "a unit test")
    )
    assert [mark.tone for mark in crime.marks] == ["failed", "passed"]
    assert waived.marks[0].tone == "undecided" and "a unit test" in waived.marks[0].reason


def test_an_audit_alone_says_that_it_has_not_scored_the_solver(biased):
    page = render_page("", sections_of(biased.audit))
    assert marks(page) == [("passed", "Yes: independent"), ("", "Not asked here")]


def test_of_many_runs_each_has_a_row_and_a_picture_and_the_worst_a_figure(biased):
    sound = [cc.run(study(0, name=f"sound {seed}"), 20, seed=seed) for seed in range(7)]
    sections = run_sections([*sound, biased])
    page = render_page("", sections)
    assert page.partition("</nav>")[0].count("<a href") == 8
    assert page.count("<figure>") == 1 + 8 and page.count("<img") < 8
    assert list(sections[-1].pictures())


def test_several_scenarios_fit_on_a_screen():
    lines = CliRunner().invoke(app, ["run", "ring/*", "-n", "60"]).stdout.strip().splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 100
    assert re.match(r"ring/exact +Yes: independent +BADLY .* 0%", lines[-4])


def test_the_worst_member_of_a_family_is_ringed_and_named():
    truths = [{"level": level} for level in (1.0, 3.0, 2.0)]
    run = cc.run(study(truth=truths, generator=lambda x, level: x + 2 * level), 30)
    (ring,) = [line for line in cc.plot(run).axes[0].lines if line.get_label() == "worst member"]
    assert ring.get_xydata()[0] == pytest.approx([3, 6], abs=0.1)
    assert "The worst for level is member 1" in render_page("", sections_of(run))


def test_ragged_data_are_drawn_as_distributions():
    def events(x, rng, level):
        return np.full(rng.integers(5, 7), level + 0.5)

    (picture,) = data_pictures(cc.run(study(generator=events, noise=None), 20))
    values, lengths = (axes.patches for axes in picture.figure.axes)

    def filled(stairs):
        shares, edges, _ = stairs.get_data()
        return list((edges[1:] + edges[:-1])[shares > 0] / 2)

    assert [filled(side)[0] for side in values] == pytest.approx([10.5, 10], abs=0.02)
    assert [filled(side) for side in lengths] == [[5, 6], [4]]


def test_the_methods_say_what_was_run_and_no_more(biased):
    text = cc.methods(biased)
    for words in ("400 simulated data sets (seed 3)", "solver mean", "95% intervals", "miss"):
        assert words in text
    assert "repeated with data from the solver's own model" in text
    bare = cc.methods(cc.run(study(0, solver=lambda x, y: {"level": y.mean()}), 5))
    assert "inverse crime)" in bare and "intervals" not in bare and "repeated" not in bare


def test_one_command_writes_every_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    starts = {"pdf": b"%PDF", "svg": b"<?xml", "png": b"\x89PNG", "tex": b"%", "md": b"<!--"}
    words = ["anatomy", "linear/curvature", *(f"--report=a.{ending}" for ending in starts)]
    for _ in range(2):  # its own files may be replaced
        assert CliRunner().invoke(app, words).stdout.count("Wrote") == len(starts)
    for ending, start in starts.items():
        assert (tmp_path / f"a.{ending}").read_bytes().startswith(start)
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    assert r"\toprule" in (tmp_path / "a.tex").read_text(encoding="utf-8")


def test_a_manuscript_is_never_replaced(tmp_path, biased):
    paper = tmp_path / "paper.tex"
    paper.write_text(r"\documentclass{article}")
    with pytest.raises(cc.CrimecheckError, match="not written by crimecheck"):
        cc.report([tmp_path / "a.md", paper], biased)
    assert CliRunner().invoke(app, ["run", "ring/exact", "--report", str(paper)]).exit_code == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == [r"\documentclass{article}"]


def test_users_text_stays_text_in_latex_and_markdown():
    assert as_latex(r"[\input{a} 5% & $b_1$ δ") == (
        r"{[}\textbackslash{}input\{a\} 5\% \& \$b\_1\$ $\delta$"
    )
    assert as_markdown("+1.54% ± 0.01 for k_1,\n# <b> @ada *a* www.a.org") == (
        "+1.54% ± 0.01 for `k_1`, `#` `<b>` `@ada` `*a*` `www.a.org`"
    )
