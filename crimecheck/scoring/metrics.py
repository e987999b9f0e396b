"""The scenario's own metrics, computed for each fit."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.metrics import Metric, as_metrics
from crimecheck.core.outcomes import COLUMNS
from crimecheck.core.types import Array, Parameters
from crimecheck.scoring.scores import MORE_SCORES, SCORES

# A metric becomes a column of the summary and of the table of replicates, beside these.
_TAKEN = {*SCORES, *MORE_SCORES, *COLUMNS, "n", "replicate", "parameter", "seconds"}
# How far from the truth a metric is first tried. At the truth itself, many divide by zero.
_TRIAL_ERROR = 0.01
# Errors, as shares of the truth's size, that any metric should call good, and bad.
_NEAR, _FAR = 1e-6, 0.5


def checked_metrics(metrics: Mapping[str, Any], truth: Parameters) -> dict[str, Metric]:
    """The metrics, each tried once, so that a mistake in one shows before any fit.

    One that does not say which way is better has that measured.
    """
    checked = as_metrics(metrics)
    near = {name: value * (1 + _TRIAL_ERROR) for name, value in truth.items()}
    for name, metric in checked.items():
        if not isinstance(name, str) or name in _TAKEN or name.endswith("_mcse"):
            raise CrimecheckError(f"A metric cannot be called {name!r}. Give it another name.")
        try:
            with warnings.catch_warnings(action="ignore"):
                metric(_copied(near), _copied(truth))
        except KeyError:
            continue  # it may want a nuisance parameter, which only a fit supplies
        except Exception as error:
            raise _broken(name, error) from error
        if metric.higher_is_better is None:
            checked[name] = replace(metric, higher_is_better=_rewards_accuracy(metric, truth))
    return checked


def _rewards_accuracy(metric: Metric, truth: Parameters) -> bool:
    """Whether it is higher near the truth than far from it, on either side, as a PSNR is."""
    rng, steps = np.random.default_rng(0), {}
    for name, value in truth.items():
        step = rng.standard_normal(np.shape(value))  # rough, so that a correlation moves too
        steps[name] = step / np.abs(step).max() * (np.abs(value).max() or 1.0)

    def at(error: float) -> float:
        wrong = {name: value + error * steps[name] for name, value in truth.items()}
        return metric(_copied(wrong), _copied(truth))

    try:
        with warnings.catch_warnings(action="ignore"):
            return all(at(side * _NEAR) > at(side * _FAR) for side in (1, -1))
    except Exception:  # such errors lie outside its domain
        return False


def measure(
    metrics: dict[str, Metric], estimates: Parameters, truths: Parameters, rows: Array
) -> dict[str, Array]:
    """Each metric for these `rows` of `estimates` and `truths`, which have a leading axis."""
    values = {name: np.full(rows.size, np.nan) for name in metrics}
    for name, metric in metrics.items():
        for place, row in enumerate(rows):
            try:
                values[name][place] = metric(_copied(estimates, row), _copied(truths, row))
            except (KeyError, CrimecheckError) as error:
                raise _broken(name, error) from error
            except Exception:
                continue  # a wild estimate may leave the metric's domain: the value is missing
    return values


def _copied(parameters: Parameters, row: Any = ()) -> Parameters:
    """Private copies, since a metric may clip or normalise its arguments in place."""
    return {name: np.array(np.asarray(value)[row])[()] for name, value in parameters.items()}


def _broken(name: str, error: Exception) -> CrimecheckError:
    if isinstance(error, CrimecheckError):
        return CrimecheckError(f"metrics[{name!r}]: {error}")
    return CrimecheckError(
        f"metrics[{name!r}] raised {describe_exception(error)}. It is called as "
        "f(estimate, truth), with two dicts by parameter name."
    )
