"""The results of optimisers and regressions: SciPy, lmfit, iminuit, ODR and statsmodels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.answers.forms import Unnamed, Unsettled
from crimecheck.core.answers.labelled import with_covariance
from crimecheck.core.answers.numbers import own
from crimecheck.core.answers.robust import LeastSquaresCovariance
from crimecheck.core.errors import CrimecheckError, FitError
from crimecheck.core.estimate import Estimate

# How BFGS, CG and L-BFGS-B say that their line search could not lower the function any further.
_STALLED = ("precision loss", "ABNORMAL")
# A stalled search is at the minimum if a Newton step would gain less than this share of the
# function's value. For a chi-square of 100, that is a step of 0.003 standard errors.
_NEGLIGIBLE_GAIN = 1e-7
# Or if that step is this small beside the point itself, as it is where the minimum is zero.
_NEGLIGIBLE_STEP = 1e-6
# With no Hessian: if, by the gradient, doubling a parameter would change the function this little.
_NEGLIGIBLE_SLOPE = 1e-3
# A covariance this near (JᵀJ)⁻¹ has not been scaled by a residual variance.
_UNSCALED_WITHIN = 1e-4

LEASTSQ_REFUSAL = (
    "The solver returned the full output of leastsq, which is not (popt, pcov): its cov_x is no "
    "covariance until it is scaled. Return (x, cov_x * variance), or the result of least_squares."
)


def from_full_output(
    value: Any, cov: Any, info: Mapping[str, Any], message: Any, status: Any
) -> Unsettled:
    """What `curve_fit(full_output=True)` returns."""
    if status not in (1, 2, 3, 4):
        raise FitError(f"The optimiser did not succeed: {message}")
    if cov is None or "fvec" not in info:
        raise CrimecheckError(LEASTSQ_REFUSAL)
    answer, unscaled = Unnamed(own(value), own(cov)), False
    if "ipvt" in info:  # MINPACK's factor R of the Jacobian, whose columns it has permuted
        root, order = np.triu(info["fjac"].T[: len(value)]), info["ipvt"] - info["ipvt"].min()
        with np.errstate(invalid="ignore"):
            trace = np.sum((root.T @ root) * cov[np.ix_(order, order)])
        unscaled = bool(abs(trace / len(value) - 1) < _UNSCALED_WITHIN)
    return Unsettled(answer, len(value), len(info["fvec"]), unscaled)


def from_scipy(result: Mapping[str, Any], covariance: LeastSquaresCovariance) -> Unnamed:
    """An `OptimizeResult`. Only `least_squares` has an uncertainty: `hess_inv` is no covariance."""
    last = result.get("lowest_optimization_result", result)  # basinhopping's own minimiser
    if not result.get("success", True) and not stalled_at_minimum(last):
        raise FitError(f"The optimiser did not succeed: {result.get('message', '')}")
    value = own(result["x"])
    jac = result.get("jac") if "cost" in result else None  # `minimize` has a gradient there
    jac = jac.toarray() if jac is not None and hasattr(jac, "toarray") else jac
    if not isinstance(jac, np.ndarray) or (df := jac.shape[0] - jac.shape[1]) < 1:
        return Unnamed(value)
    cov = covariance(jac, result["fun"], result["cost"], result["grad"])
    return Unnamed(value) if cov is None else Unnamed(value, cov, df)


def stalled_at_minimum(result: Mapping[str, Any]) -> bool:
    """Whether `minimize` gave up only because rounding hides any further gain.

    Its tolerance on the gradient is absolute, and finite differences of a chi-square cannot meet
    it. A search that stalls far from the minimum, on a wrong gradient say, has still failed.
    """
    if not any(words in str(result.get("message")) for words in _STALLED):
        return False
    if any(result.get(part) is None for part in ("x", "fun", "jac")):
        return False
    point, gradient, size = np.ravel(result["x"]), np.ravel(result["jac"]), abs(result["fun"])
    if not (np.isfinite(size) and np.isfinite(gradient).all()):
        return False
    # Until a step has been taken, the inverse Hessian is the identity, and means nothing.
    if result.get("hess_inv") is None or not result.get("nit"):
        slopes = np.abs(gradient) * np.maximum(np.abs(point), 1)
        return bool(np.all(slopes <= _NEGLIGIBLE_SLOPE * size))
    step = result["hess_inv"] @ gradient
    small_gain = abs(gradient @ step) / 2 <= _NEGLIGIBLE_GAIN * size
    return bool(small_gain or np.linalg.norm(step) <= _NEGLIGIBLE_STEP * np.linalg.norm(point))


def from_fit_object(result: Any) -> Unnamed | Estimate | Unsettled | None:
    """None if it is no result that is known here."""
    kind = type(result)
    if hasattr(kind, "valuesdict"):  # lmfit's Parameters
        return Estimate(value=result.valuesdict())
    if hasattr(type(getattr(result, "params", None)), "valuesdict"):
        return _from_lmfit(result)
    if hasattr(kind, "migrad"):
        return _from_minuit(result)
    if kind.__module__.startswith("statsmodels.") and hasattr(result, "cov_params"):
        return _from_statsmodels(result)
    if kind.__name__ == "LinregressResult":
        value = {"slope": result.slope, "intercept": result.intercept}
        se = {"slope": result.stderr, "intercept": result.intercept_stderr}
        return Unsettled(Estimate(value=value, se=se), len(value))
    if kind.__module__.startswith("scipy.") and kind.__name__ in ("FitResult", "RootResults"):
        is_root = hasattr(result, "root")
        if not (result.converged if is_root else result.success):
            raise FitError(f"SciPy did not succeed: {result.flag if is_root else result.message}")
        return Unnamed(own(result.root)) if is_root else Estimate(value=result.params._asdict())
    if "odr" in kind.__module__ and hasattr(result, "cov_beta"):
        return _from_odr(result)
    return None


def _from_lmfit(result: Any) -> Estimate | Unsettled:
    if not result.success and not stalled_at_minimum(vars(result)):
        raise FitError(f"lmfit did not succeed: {getattr(result, 'message', '')}")
    params = result.params
    names = list(params)
    value = {name: params[name].value for name in names}
    if getattr(result, "flatchain", None) is not None:  # method="emcee"
        return Estimate(value=value, draws=dict(result.flatchain.items()))
    cov = None
    if getattr(result, "covar", None) is not None:
        cov = np.zeros((len(names), len(names)))
        varied = [names.index(name) for name in result.var_names]
        cov[np.ix_(varied, varied)] = result.covar
        # lmfit gives a constrained parameter's standard error, but not its covariances.
        constrained = [index for index, name in enumerate(names) if params[name].expr]
        cov[constrained, :] = cov[:, constrained] = np.nan
    se = {name: params[name].stderr or np.nan for name in names}
    if hasattr(result, "scale_covar") or cov is None:  # a Model's result says; minimize's does not
        df = result.nfree if getattr(result, "scale_covar", False) else None
        return Estimate(value=value, se=se, cov=cov, df=df)
    return Unsettled(Estimate(value=value, se=se, cov=cov), result.nvarys, result.ndata)


def _from_minuit(result: Any) -> Estimate:
    if not result.valid:
        raise FitError("Minuit found no valid minimum.")
    return Estimate(
        value=result.values.to_dict(),
        se={name: np.nan for name in result.parameters if result.fixed[name]},
        cov=None if result.covariance is None else np.array(result.covariance),
    )


def _from_statsmodels(result: Any) -> Unnamed | Estimate:
    """With the interval that its `conf_int` gives. A fit to bare arrays has no names."""
    report = getattr(result, "mle_retvals", None) or {}
    if not report.get("converged", getattr(result, "converged", True)):
        raise FitError("statsmodels did not converge.")
    df = getattr(result, "df_resid_inference", None) or getattr(result, "df_resid", None)
    df = df if getattr(result, "use_t", False) else None
    try:
        cov = result.cov_params()
    except ValueError:  # it could not invert the Hessian
        cov = np.full((len(result.params),) * 2, np.inf)
    answer = with_covariance(result.params, cov, df)
    labels = tuple(getattr(result.model.data, "param_names", None) or ())
    return answer._replace(labels=labels) if isinstance(answer, Unnamed) else answer


def _from_odr(result: Any) -> Unnamed:
    """`scipy.odr` or odrpack, whose `sd_beta` is scaled by the residual variance."""
    # ODRPACK's last digit says why it stopped, and a fifth digit that it could not start.
    if result.info % 10 not in (1, 2, 3) or result.info >= 10_000:
        raise FitError(f"The orthogonal regression did not succeed: {result.stopreason}")
    df = round(result.sum_square / result.res_var) if result.res_var else None
    return Unnamed(own(result.beta), own(result.cov_beta) * result.res_var, df)
