"""Every type of result, for annotations and `isinstance`: `cc.results.Run`.

Each is a `Result`, with `.sentence`, `.to_frame()` and `.to_dict()`, and those that judge have
`.ok`. This module imports every study, so it is loaded only when it is first used.
"""

from crimecheck.core.estimate import Estimate
from crimecheck.core.result import Judgement, Result
from crimecheck.detection.judge import Audit
from crimecheck.detection.scripts.result import ScriptAudit
from crimecheck.discrepancy.anatomy import Anatomy
from crimecheck.runner.expectations import Check
from crimecheck.runner.result import Run
from crimecheck.solvers.bayes.checks import Checks
from crimecheck.solvers.bayes.functional_posterior import FunctionalPosterior
from crimecheck.solvers.bayes.posterior import Band, Posterior, Prediction
from crimecheck.solvers.calibration.calibrate import Calibration
from crimecheck.solvers.calibration.coverage import Coverage
from crimecheck.solvers.calibration.lookup import LookupTable
from crimecheck.solvers.calibration.monte_carlo import Simulation
from crimecheck.solvers.calibration.predictions import Predictions
from crimecheck.storage.reading import StoredRuns
from crimecheck.studies.anchor.result import Anchor
from crimecheck.studies.assertions.result import Recovery
from crimecheck.studies.causes.detectability import Detectability
from crimecheck.studies.causes.error_budget import ErrorBudget
from crimecheck.studies.causes.refine import Refinement
from crimecheck.studies.design.choose import Design
from crimecheck.studies.design.transport import Transport
from crimecheck.studies.doses.breakdown import Breakdown
from crimecheck.studies.doses.falsify import Falsification
from crimecheck.studies.doses.sweep_result import Sweep
from crimecheck.studies.external.exchange import Scored
from crimecheck.studies.external.score import TableScores
from crimecheck.studies.ranking.result import Benchmark
from crimecheck.studies.sbc.api import SBCResult
from crimecheck.studies.stored.compare_result import Comparison
from crimecheck.studies.stored.verify_result import Verification
from crimecheck.studies.stress.result import Stress
from crimecheck.studies.stress.script import ScriptStress

__all__ = [
    "Anatomy",
    "Anchor",
    "Audit",
    "Band",
    "Benchmark",
    "Breakdown",
    "Calibration",
    "Check",
    "Checks",
    "Comparison",
    "Coverage",
    "Design",
    "Detectability",
    "ErrorBudget",
    "Estimate",
    "Falsification",
    "FunctionalPosterior",
    "Judgement",
    "LookupTable",
    "Posterior",
    "Prediction",
    "Predictions",
    "Recovery",
    "Refinement",
    "Result",
    "Run",
    "SBCResult",
    "Scored",
    "ScriptAudit",
    "ScriptStress",
    "Simulation",
    "StoredRuns",
    "Stress",
    "Sweep",
    "TableScores",
    "Transport",
    "Verification",
]
