"""`cc.methods`: a paragraph for a paper, which says only what the result itself records."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from crimecheck.core.readable import percentage
from crimecheck.core.result import Result, require_result
from crimecheck.core.signatures import name_of
from crimecheck.reporting.privacy import shareable

# Each completes the sentence "An audit for the inverse crime found ...".
_VERDICTS = {
    "crime": "that the solver's own model made the data (an inverse crime)",
    "equivalent": "that the data, though made by separate code, agree with the solver's model",
    "partial": "that the data differ from the solver's model, though the two share code",
    "independent": "that the data come from separate code and differ from the solver's model",
    "unknown": "no evidence that settles whether the data are independent of the solver's model",
    "no-validation": "that no synthetic truth is recovered",
}
_MOST_LISTED = 8  # names in one sentence; the rest are counted
_LONGEST_NOISE = 120  # characters; a longer description holds arrays


def methods(result: Result) -> str:
    """Say how a result was made, in a short paragraph for a paper's methods.

    Parameters
    ----------
    result : result
        What any of crimecheck's calls returned.

    Returns
    -------
    str
        Plain text, with no absolute path. `cc.report("methods.tex", result)` writes it as LaTeX.

    Examples
    --------
    >>> import crimecheck as cc
    >>> "20 simulated data sets (seed 7)" in cc.methods(cc.run("linear/curvature", 20, seed=7))
    True
    """
    require_result(result)
    tell = _TELLERS.get(type(result).__name__)
    told = tell(result) if tell else result.sentence
    version = sys.modules["crimecheck"].__version__
    return shareable(f"{told} The analysis used crimecheck {version}.")


def _listed(names: Iterable[Any]) -> str:
    """As "a, b and c", with no name twice."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _noise(noise: Any) -> str:
    """The noise as it was written, or only its name if that would not read as prose."""
    if noise is None:
        return "none"
    if isinstance(noise, Mapping):
        return _listed(f"{_noise(part)} on {output}" for output, part in noise.items())
    text = repr(noise)
    return name_of(noise) if len(text) > _LONGEST_NOISE or re.search("[<\n]", text) else text


def _audit(audit: Any) -> str:
    """The verdict, with any leak or waiver: a paper must not leave those out."""
    text = f"An audit for the inverse crime found {_VERDICTS[audit.verdict]}"
    if (mismatch := audit.evidence.mismatch) and audit.verdict in ("partial", "independent"):
        text += f", the difference being {percentage(mismatch.relative)} of the data's variation"
    sentences = [f"{text}."]
    if audit.leaked:
        sentences.append("The solver was given the truth.")
    if audit.waiver:
        sentences.append(f"The audit was waived: {audit.waiver.rstrip('.')}.")
    return " ".join(sentences)


def _truths(scenario: Any) -> str:
    if scenario.members:
        return f"at {scenario.members:,} truths taken in turn"
    return "each at a truth drawn afresh" if scenario.truth_varies else "at one fixed truth"


def _run(run: Any) -> str:
    """What was simulated, how it was scored, and what the audit found."""
    scenario, study, attempted = run.scenario, run.study, run.outcomes.attempted
    knobs = scenario.origin.knobs if scenario.origin else {}
    settings = f" ({', '.join(f'{k} = {value}' for k, value in knobs.items())})" if knobs else ""
    maker = "the solver's own model" if study.twin is not None else name_of(scenario.generator)
    noise = f"the noise {_noise(scenario.noise)}" if scenario.noise else "no added noise"
    scores = ["bias", "spread", "root-mean-square error"]
    if run.summary["coverage"].notna().any():
        scores.append(f"coverage of {100 * study.level:g}% intervals")
    sentences = [
        f"In the scenario {scenario.name}{settings}, the solver {name_of(scenario.solver)} was "
        f"tested on {attempted:,} simulated data sets (seed {study.seed}), made by {maker} "
        f"{_truths(scenario)}" + (f", with {noise}." if study.twin is None else "."),
        f"The estimates of {_listed(run.summary.index)} were scored by "
        f"{_listed([*scores, *run.outcomes.metrics])}, each with its Monte Carlo standard error.",
    ]
    if run.fields:
        sentences.append("A field's errors are relative to the truth's variation about its mean.")
    if study.antithetic:
        sentences.append("The noise was drawn in antithetic pairs.")
    if failed := len(run.outcomes.failures):
        sentences.append(f"The scores leave out {failed:,} replicates that gave no estimate.")
    if run.twin:
        sentences.append(
            "For comparison, the study was repeated with data from the solver's own model, on "
            "the same random numbers."
        )
    return " ".join([*sentences, _audit(run.audit)])


def _script_audit(result: Any) -> str:
    return " ".join(f"{one.evidence.name}: {_audit(one)}" for one in result.validations)


def _sweep(sweep: Any) -> str:
    grid = _listed(f"{knob} ({len(values):,} values)" for knob, values in sweep.grid.items())
    return (
        f"The scenario {sweep.name} was run over {grid or 'its solvers'}, with "
        f"{sweep.replicates:,} simulated data sets at each point (seed {sweep.seed}), on common "
        f"random numbers. {_audit(sweep.audit)} That audit was made at the last point."
    )


def _anchor(anchor: Any) -> str:
    return (
        f"The solver was fitted to {anchor.residuals.size:,} measured values, and a noise model to "
        f"its residuals. The data were then tested for {len(anchor.effects):,} kinds of extra "
        f"physics, and the fit's spread was found from {anchor.run.outcomes.attempted:,} simulated "
        "data sets."
    )


def _stress(stress: Any) -> str:
    return (
        f"The data of {stress.name} were distorted by {_listed(stress.findings)}, one at a time, "
        "to find the least dose of each at which the solver fails its limits "
        f"({stress.calls:,} solver calls)."
    )


def _script_stress(result: Any) -> str:
    return (
        f"The script was run with its data replaced. {_stress(result.main)} {_audit(result.audit)}"
    )


# By the name of the class, so that no study is imported. Any other result is told by its sentence.
_TELLERS: dict[str, Callable[[Any], str]] = {
    "Run": _run,
    "Audit": lambda audit: f"{audit.evidence.name}: {_audit(audit)}",
    "ScriptAudit": _script_audit,
    "Sweep": _sweep,
    "Anchor": _anchor,
    "Stress": _stress,
    "ScriptStress": _script_stress,
    "Benchmark": lambda ranked: ranked.methods,
    "Breakdown": lambda found: (
        f"In {found.name}, {found.knob} was searched from {found.range.off:g} to "
        f"{found.range.worst:g} for the dose at which the solver fails its limits "
        f"({found.calls:,} solver calls)."
    ),
    "Falsification": lambda found: (
        f"In {found.name}, {len(found.table):,} mixes of model errors were tried, in search of "
        f"the smallest at which the solver fails its limits ({found.calls:,} solver calls)."
    ),
    "Recovery": lambda test: (
        f"In {test.name}, the solver's scores were held to their limits by a sequential test, "
        f"which stopped after {test.calls:,} solver calls (seed {test.seed})."
    ),
    "SBCResult": lambda sbc: (
        f"Simulation-based calibration of {sbc.name} ranked the truth among the solver's draws in "
        f"{sbc.band.count:,} fits. The ranks were tested for uniformity with simultaneous "
        f"{100 * sbc.level:g}% bands on their empirical distribution."
    ),
    "Anatomy": lambda anatomy: (
        f"In {anatomy.name}, the solver was applied to noise-free data, and the difference "
        "between the generator and the solver's model was measured against the noise."
    ),
    "Detectability": lambda found: (
        f"In {found.name}, the residuals of {found.fits:,} fits were put to the usual checks, to "
        "find how often the error of the model would be noticed."
    ),
    "Refinement": lambda study: (
        f"In {study.name}, noise-free data were fitted at {study.knob} = "
        f"{_listed(study.ladder.values)}, and the estimates were extrapolated to their limit."
    ),
    "ErrorBudget": lambda budget: (
        f"In {budget.name}, the error of {_listed(budget.table.index)} was split by its causes."
    ),
    "Transport": lambda found: (
        f"The model of {found.name} was calibrated in one regime, and its predictions were "
        f"compared with the generator's in {len(found.errors):,} regimes, that one included."
    ),
    "Design": lambda design: (
        f"For {design.name}, {len(design.robust):,} measurements were chosen from "
        f"{len(design.exposure):,} candidates for robustness to the error of the model, and "
        "compared with the D-optimal choice."
    ),
    "Calibration": lambda fit: f"A curve was fitted to {len(fit.x):,} standards. {fit.sentence}",
    "Scored": lambda scored: (
        f"The estimates that an outside solver made from {scored.outcomes.attempted:,} simulated "
        f"data sets of {scored.name} were scored against the truth, each score with its Monte "
        "Carlo standard error. The solver was not audited."
    ),
}
