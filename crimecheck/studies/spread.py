"""How far noise scatters a solver's estimates: the yardstick for a bias."""

import numpy as np

from crimecheck.discrepancy.anatomy import anatomy_of
from crimecheck.discrepancy.noise_free import NoiseFree
from crimecheck.execution.study import Study
from crimecheck.execution.workers import Workers
from crimecheck.runner.run import collect
from crimecheck.scoring.summary import summarise
from crimecheck.studies.allowance import Allowance

# A yardstick need only be right to a tenth, which 50 fits give; ten give it to a quarter.
FITS, _FEWEST_FITS = 50, 10


def spreads(
    study: Study, fit: NoiseFree, workers: Workers, allowance: Allowance | None = None
) -> dict[str, float]:
    """From the linear theory where it holds, and otherwise from a short run."""
    if study.scenario.model is not None:
        parts = anatomy_of(study, fit=fit)
        if np.isfinite(parts.table["spread"]).all() and not parts.unexplained:
            return dict(parts.table["spread"])
    if study.scenario.noise is None:
        return dict.fromkeys(fit.truth, 0.0)
    count = allowance.take(FITS, _FEWEST_FITS) if allowance else FITS
    return dict(summarise(collect(study, count, workers))["emp_se"])
