import cloudpickle
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

import crimecheck as cc
from crimecheck.solvers import Tikhonov, TruncatedSVD
from crimecheck.solvers.fields import factorisation, spectral

RULES = ["gcv", "discrepancy", "l-curve"]
SIGMA = 0.01


def problem(rows=50, columns=30, seed=0):
    s, t = np.linspace(0, 1, rows), np.linspace(0, 1, columns)
    matrix = np.exp(-np.abs(s[:, None] - t) / 0.2) / columns * 5
    truth = np.sin(7 * t) + (t > 0.6)
    return matrix, truth, matrix @ truth + SIGMA * np.random.default_rng(seed).standard_normal(rows)


def penalised(matrix, y, weight, penalty):
    right = np.r_[y, np.zeros(len(penalty))]
    return np.linalg.lstsq(np.vstack([matrix, weight * penalty]), right)[0]


@pytest.fixture(params=["svd", "gram", "iteration"])
def engine(request, monkeypatch):
    """Sends small matrices down each of the paths that larger ones take."""
    if request.param == "gram":
        monkeypatch.setattr(factorisation, "_SVD_WORK", 0)
    if request.param == "iteration":
        monkeypatch.setattr(spectral, "MAX_FACTORISED", 0)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("rows", [20, 50])
def test_a_fixed_weight_solves_the_stacked_least_squares(engine, form, order, rows):
    matrix, _, y = problem(rows)
    expected = penalised(matrix, y, 0.05, np.diff(np.eye(30), order, axis=0))
    field = Tikhonov(form(matrix), 0.05, penalty=order)(None, y).value["field"]
    assert field == pytest.approx(expected, abs=1e-6)


def test_an_image_is_penalised_along_both_axes_and_complex_data_count_twice():
    rng = np.random.default_rng(0)
    matrix, y = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in [(6, 12), (6,)])
    cells = np.eye(12).reshape(3, 4, 12)
    penalty = np.vstack([np.diff(cells, axis=axis).reshape(-1, 12) for axis in (0, 1)])
    expected = penalised(np.r_[matrix.real, matrix.imag], np.r_[y.real, y.imag], 2, penalty)
    for given_penalty in (1, penalty):
        solver = Tikhonov(
            matrix, 2, penalty=given_penalty, name="u", shape=(3, 4), data_shape=(2, 3)
        )
        assert solver(None, y.reshape(2, 3)).value["u"] == pytest.approx(expected.reshape(3, 4))
    assert solver.model(None, u=cells[..., 5]) == pytest.approx(matrix[:, 5].reshape(2, 3))


def test_correlated_noise_weights_the_fit():
    matrix, _, y = problem()
    inverse = np.linalg.inv(0.04 * scipy.linalg.toeplitz(0.7 ** np.arange(50)))
    expected = np.linalg.solve(matrix.T @ inverse @ matrix + np.eye(30), matrix.T @ inverse @ y)
    solver = Tikhonov(scipy.sparse.csr_array(matrix), 1.0, noise=cc.noise.AR1(0.2, 0.7))
    assert solver(None, y).value["field"] == pytest.approx(expected)


@pytest.mark.parametrize("order", [0, 1])
def test_each_rule_meets_its_definition(order):
    matrix, _, y = problem()
    white, data, penalty = matrix / SIGMA, y / SIGMA, np.diff(np.eye(30), order, axis=0)
    weights = np.logspace(-1.5, 2.5, 801)
    inverses = [
        np.linalg.solve(white.T @ white + w**2 * penalty.T @ penalty, white.T) for w in weights
    ]
    misfit = np.array([np.sum((white @ each @ data - data) ** 2) for each in inverses])
    freedom = np.array([50 - np.trace(white @ each) for each in inverses])
    a, b = np.log(misfit), np.log([np.sum((penalty @ each @ data) ** 2) for each in inverses])
    da, db = np.gradient(a), np.gradient(b)
    bend = (da * np.gradient(db) - db * np.gradient(da)) / np.hypot(da, db) ** 3
    if not order:
        bend[weights < np.linalg.svdvals(white)[-1]] = 0
    floor = np.linalg.lstsq(white, data)[1][0]
    expected = {
        "gcv": weights[np.argmin(misfit / freedom**2)],
        "discrepancy": np.interp(floor + scipy.special.chdtri(30, 0.001), misfit, weights),
        "l-curve": weights[np.argmax(bend)],
    }
    for rule, weight in expected.items():
        chosen = Tikhonov(matrix, rule, penalty=order, sigma=SIGMA)(None, y).value["weight"]
        assert chosen == pytest.approx(weight, rel=0.02), rule


@pytest.mark.parametrize("rule", RULES)
def test_iteration_chooses_nearly_the_weight_that_factorisation_does(rule, monkeypatch):
    scenario = cc.load("tomography/shepp-logan", pixels=20, sigma=0.02, rule=rule)
    y = scenario.noise(scenario.generate(scenario.truth), np.random.default_rng(0))
    monkeypatch.setattr(spectral, "MAX_FACTORISED", 0)
    iterating = cc.load("tomography/shepp-logan", pixels=20, sigma=0.02, rule=rule).solver
    expected, made = scenario.solver(None, y).value, iterating(None, y).value
    assert made["weight"] == pytest.approx(expected["weight"], rel=0.1)
    assert np.std(made["image"] - expected["image"]) < 0.02 * np.std(expected["image"])
    assert iterating(None, y).value["weight"] == made["weight"]


def test_truncation_is_the_pseudoinverse_with_a_cut():
    matrix, _, y = problem()
    values = np.linalg.svdvals(matrix)
    expected = np.linalg.pinv(matrix, rtol=(values[6] + values[7]) / 2 / values[0]) @ y
    assert TruncatedSVD(matrix, 7)(None, y).value["field"] == pytest.approx(expected)


@pytest.mark.parametrize("method", [Tikhonov, TruncatedSVD])
@pytest.mark.parametrize("rule", RULES)
def test_every_rule_beats_no_regularisation_over_many_square_problems(method, rule):
    matrix, truth, _ = problem(60, 60)
    ys = matrix @ truth + SIGMA * np.random.default_rng(1).standard_normal((300, 60))
    error = method(matrix, rule, sigma=SIGMA).fit_many(None, ys).value["field"] - truth
    assert np.std(error) < 0.25
    assert np.std(np.linalg.solve(matrix, ys.T).T - truth) > 1


@given(
    st.sampled_from([Tikhonov, TruncatedSVD]),
    st.sampled_from(RULES),
    st.integers(-12, 12),
    st.integers(-12, 12),
)
def test_units_do_not_matter(method, rule, data_power, field_power):
    matrix, _, y = problem()
    data, field = 10.0**data_power, 10.0**field_power
    plain = method(matrix, rule, sigma=SIGMA)(None, y).value["field"]
    scaled = method(matrix * data / field, rule, sigma=SIGMA * data)(None, y * data).value["field"]
    assert scaled / field == pytest.approx(plain, abs=1e-7)


@pytest.mark.parametrize("rule", RULES)
def test_a_row_is_fitted_as_if_alone_and_a_bad_row_fails_alone(engine, rule):
    matrix = problem()[0]
    ys = np.array([problem(seed=seed)[2] for seed in range(4)])
    ys[1, 3], ys[2] = np.nan, 0
    solver = cloudpickle.loads(cloudpickle.dumps(Tikhonov(matrix, rule, sigma=SIGMA)))
    together = solver.fit_many(None, ys)
    assert list(together.failures) == [1]
    assert not together.value["field"][2].any()
    assert together.value["field"][3] == pytest.approx(solver(None, ys[3]).value["field"])
    with pytest.raises(cc.FitError, match="NaN"):
        solver(None, ys[1])


def test_a_users_shared_matrix_is_convicted_and_a_finer_one_is_not():
    matrix, truth, _ = problem()
    crime = cc.Scenario(
        truth={"field": truth},
        x=None,
        generator=lambda x, field: matrix @ field,
        noise=cc.noise.Gaussian(SIGMA),
        solver=Tikhonov(matrix, sigma=SIGMA),
    )
    assert cc.audit(crime).verdict == "crime"
    fine, fine_truth, _ = problem(columns=301)
    honest = crime.replace(generator=lambda x, field: fine @ fine_truth)
    assert cc.audit(honest).verdict == "independent"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: Tikhonov(a, "gvc"), "Did you mean 'gcv'"),
        (lambda a: Tikhonov(a, "discrepancy"), "needs the size of the noise"),
        (lambda a: Tikhonov(a, -1.0), "weight must be"),
        (lambda a: Tikhonov(a[0]), "two-dimensional"),
        (lambda a: Tikhonov(scipy.sparse.linalg.aslinearoperator(a)), "MatrixLinearOperator"),
        (lambda a: Tikhonov(a * np.nan), "must be finite"),
        (lambda a: Tikhonov(a, shape=(5, 5)), "30 columns"),
        (lambda a: Tikhonov(a, name="my field"), "Python name"),
        (lambda a: Tikhonov(a, penalty=np.eye(4)), "4 columns"),
        (lambda a: Tikhonov(a - a.mean(1, keepdims=True), penalty=1), "neither the data nor"),
        (lambda a: Tikhonov(a, noise=cc.noise.Poisson()), "does not depend on the signal"),
        (lambda a: Tikhonov(a)(None, np.ones(49)), r"shape \(49,\)"),
        (lambda a: Tikhonov(a).model(None, np.ones(512)), "estimand="),
        (lambda a: Tikhonov(scipy.sparse.eye_array(10**4), penalty=1), "weight as a number"),
        (lambda a: TruncatedSVD(a, 31), "limit is 30"),
        (lambda a: TruncatedSVD(scipy.sparse.eye_array(10**5)), "limit is 5,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(cc.CrimecheckError, match=message):
        make(problem()[0])
