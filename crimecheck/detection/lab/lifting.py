"""`cc.from_script`: an unmodified script, notebook or test, as a scenario."""

import contextlib
import os
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError, require_between
from crimecheck.core.scenario import Scenario
from crimecheck.detection.judge import Audit
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.lifted import LiftedScript, ScriptGenerator, ScriptModel, ScriptSolver
from crimecheck.detection.lab.lifted_audit import audit_lifted
from crimecheck.detection.lab.likeness import joined, resembles
from crimecheck.detection.lab.loose_truth import loose_truth
from crimecheck.detection.lab.roles import NEEDED, completed, parse_role, written
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.lab.trial_values import is_trial_value, truth_in_data_line
from crimecheck.detection.scripts.audit import PathLike, as_words, audit_scripts
from crimecheck.detection.scripts.launch import DEFAULT_TIMEOUT, ScriptJob
from crimecheck.detection.scripts.targets import kind_of_target
from crimecheck.noise import Gaussian
from crimecheck.tracing.lab.syntax import names_of


def from_script(
    path: PathLike,
    *,
    data: str | None = None,
    truth: str | None = None,
    estimate: str | None = None,
    model: str | None = None,
    cov: str | None = None,
    noise: Any = None,
    python: PathLike | None = None,
    arguments: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Scenario:
    """Lift an unmodified script, notebook or test into a scenario.

    Its generator runs the script with the truth set and the noise off, as far as the data. Its
    solver runs it with the data set, and reads the estimate. The script runs in a child process,
    where it cannot change your files, and its own assertions are recorded and not raised.

    A role is an expression in the script's own names, such as "fit.x" or "(a, k)". "y@25" is `y`
    just after the statement at line 25; a notebook takes "y@cell3:2", and another file
    "y@helper.py:40". With no line, it is taken where it was last changed.

    Parameters
    ----------
    path
        A script, a notebook, or one test, as "test_fit.py::test_decay".
    data, truth, estimate
        What the solver is given, what it should find, and what it finds. Any that are left out
        are taken from an audit of the script, if that finds them.
    model
        The solver's forward model: a function, a matrix, an operator, or an expression such as
        "decay(t, *fit.x)". The twin and the anatomy of δ need it.
    cov
        The covariance matrix of the estimate. Without it no coverage is scored.
    noise
        A standard deviation, or any noise that a `Scenario` takes. By default the script's own,
        which is None if its data are noise-free.
    python
        The Python to run the script with, if not this one. It needs NumPy, and no crimecheck.
    arguments
        The script's command line, or more options for pytest.
    timeout
        Seconds for each run of the script.

    Returns
    -------
    Scenario
        `scenario.solver.script` has the script's `.own` run, and `.replay(y)` for any other data.

    Raises
    ------
    CrimecheckError
        If a role names nothing, the script does not repeat itself, or its estimate does not follow
        its data or cannot be compared with its truth.

    Notes
    -----
    Random draws count as noise if they change the data, leave the truth alone, and reach the
    estimate only through the data. A random matrix, design or truth stays as the script drew it.
    Draws in compiled code are not seen, and a script that does not seed them is refused. Data that
    arrive step by step are stacked into one array, and an ensemble or a chain is read as draws.

    With `scenario.replace(solver=scenario.solver.with_its_checks())`, a fit fails when one of the
    script's assertions does. The audit of the scenario gives the script's verdict, but `unknown`
    once you put in a generator or a solver of your own.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     script = pathlib.Path(folder, "line.py")
    ...     _ = script.write_text(
    ...         "import numpy as np\\n"
    ...         "t, slope = np.arange(20.0), 1.5\\n"
    ...         "y = slope * t + np.random.normal(0, 0.1, 20)\\n"
    ...         "found = t @ y / (t @ t)\\n"
    ...     )
    ...     scenario = cc.from_script(script, data="y", truth="slope", estimate="found")
    >>> scenario.truth, round(scenario.noise.sigma, 6)
    ({'slope': 1.5}, 0.1)
    """
    job = _job(path, python, arguments, timeout)
    given = {"data": data, "truth": truth, "estimate": estimate, "model": model, "cov": cov}
    roles = {role: text for role, text in given.items() if text is not None}
    for role, text in roles.items():
        parse_role(role, text, job)
    if isinstance(noise, Real):
        noise = Gaussian(require_between("noise", noise, 0))

    lab = Laboratory(job)
    try:
        subject = _subject(lab, {role: text for role, text in roles.items() if role != "model"})
        placed = {role: written(place, job) for role, place in subject.places.items()}
        script = LiftedScript(subject, roles | placed, audit_lifted)
        if truth is None or estimate is None:
            _require_likeness(script)
        return Scenario(
            name=os.fspath(path),
            truth=script.truth,
            x=None,
            generator=ScriptGenerator(script),
            noise=script.noise_model() if noise is None else noise,
            solver=ScriptSolver(script),
            model=ScriptModel(script) if script.model else None,
        )
    except BaseException:
        lab.close()
        raise


def _subject(lab: Laboratory, given: dict[str, str]) -> Subject:
    """With the roles that were given, and an audit's for the rest."""
    if given.keys() >= set(NEEDED):
        return Subject(lab, given)
    audits = audit_scripts(lab.job, experiments=False)
    roles = completed({"truth": ""} | given, audits)
    if "truth" not in given:
        roles["truth"] = _truth(lab, given, roles, audits)
    subject = Subject(lab, roles)
    if "truth" not in given and is_trial_value(subject):
        roles["truth"] = truth_in_data_line(subject, roles)
        subject = Subject(lab, roles)
    if "estimate" not in given and subject.own["visits"]["estimate"] > 1 and not subject.stacked:
        # The audit points at the inversion in a loop. The script may go on to choose among them.
        with contextlib.suppress(CrimecheckError):
            return Subject(lab, roles | {"estimate": subject.places["estimate"]["expression"]})
    return subject


def _truth(
    lab: Laboratory, given: dict[str, str], roles: dict[str, str], audits: list[Audit]
) -> str:
    """A variable is better than bare numbers, since it can be set."""
    with contextlib.suppress(CrimecheckError):
        proposed = completed(given, audits)["truth"]
        if names_of(parse_role("truth", proposed, lab.job)["expression"]):
            return proposed
    subject = Subject(lab, {role: roles[role] for role in ("data", "estimate")}, faithful=False)
    return loose_truth(subject) or completed(given, audits)["truth"]


def _require_likeness(script: LiftedScript) -> None:
    """A poor estimate is the user's to vouch for. From the audit, it may be the wrong value."""
    estimate = script.pairing.point(script.subject.read(script.subject.own, "estimate"))
    if not resembles(estimate, joined(script.pairing.truth)):
        raise CrimecheckError(
            f'The audit proposes truth="{script.roles["truth"]}" and '
            f'estimate="{script.roles["estimate"]}", but the two are far apart. Name them both.'
        )


def _job(path: Any, python: Any, arguments: Sequence[str], timeout: float) -> ScriptJob:
    if not isinstance(path, str | os.PathLike):
        raise CrimecheckError(f"from_script takes the path of a script; got {path!r:.80}.")
    require_between("timeout", timeout, 0)
    file, colons, test = os.fspath(path).partition("::")
    kind = kind_of_target(os.fspath(path), our_python=python is None)
    if kind == "scenario" or not Path(file).is_file():
        raise CrimecheckError(f"{os.fspath(path)!r} is no script, notebook or test file.")
    # Whole paths, since the scenario may be used from another folder.
    target = f"{Path(file).resolve()}{colons}{test}"
    program = None if python is None else os.fspath(python)
    return ScriptJob((target,), as_words(arguments), kind == "tests", program, timeout)
