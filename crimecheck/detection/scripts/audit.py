"""Auditing scripts, notebooks and tests as they are."""

import os
from collections.abc import Mapping, Sequence

from crimecheck.core.errors import CrimecheckError, require_between, require_count
from crimecheck.detection.judge import Audit, require_reason
from crimecheck.detection.lab.roles import parse_role
from crimecheck.detection.scripts.launch import DEFAULT_MEMORY, DEFAULT_TIMEOUT, ScriptJob
from crimecheck.detection.scripts.reports import audits_of
from crimecheck.detection.scripts.result import ScriptAudit
from crimecheck.detection.scripts.targets import expanded, kind_of_target
from crimecheck.detection.scripts.traced_run import traced_reports
from crimecheck.detection.scripts.typo_test import TypoTest

LEAST_MEMORY = 200  # megabytes: with less, NumPy cannot be imported

PathLike = str | os.PathLike[str]


def audit_script(
    path: PathLike | Sequence[PathLike],
    *more: PathLike,
    data: str | None = None,
    truth: str | None = None,
    estimate: str | None = None,
    model: str | None = None,
    experiments: bool = True,
    arguments: Sequence[str] = (),
    python: PathLike | None = None,
    prove: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    memory: int = DEFAULT_MEMORY,
    allow_crime: str | None = None,
) -> ScriptAudit:
    """Judge whether the validations in unmodified code are rigged, as `crimecheck audit` does.

    This runs the code, in a child process, on a copy of your files that is thrown away.

    Parameters
    ----------
    path, *more
        Scripts or notebooks, which run in order as one study; or test files, folders of tests and
        single tests (`"test_fit.py::test_decay"`). `path` may be a list of them.
    data, truth, estimate, model
        The roles, where the audit cannot find them: expressions in the code's own names, such as
        "fit.x" or "y@25" (`y` after the statement at line 25). The model is a function, a matrix,
        an operator, a residual, or an expression such as "decay(t, *fit.x)"; for a filter, that of
        one step, such as "(F, H)". δ is then measured on it. With no truth, or one in other terms
        than the estimate, δ is what the best fit leaves.
    experiments
        Whether code that the tracer did not convict is run again, a few times, to look further.
    arguments
        The command line of the scripts, or more options for pytest.
    python
        The Python to run the code with, if not this one. It needs NumPy, and no crimecheck.
    prove
        Run the code again with the shared model wrong by 10%, and note whether its checks notice.
    timeout
        Seconds for the code. When they are up, what it has done so far is judged.
    memory
        Megabytes for the code. Only Linux enforces it.
    allow_crime
        The reason why the crime is meant, such as "a unit test of the optimiser".

    Returns
    -------
    ScriptAudit
        With the worst `.verdict`, all `.findings`, `.ok`, and the single `.validations`.

    Notes
    -----
    Where a project's folder must be copied, it is the widest folder around the code that has
    `.git`, `.hg`, `pyproject.toml` or `setup.py`, without environments. A narrower one is taken if
    that has over 1,000 MB or 20,000 files. Other files can be read by their absolute paths.

    In a notebook, `%time`, `%timeit`, `%prun`, `%%capture`, `%run`, `%cd`, `%env`, `%pylab`,
    `%%writefile`, `!mkdir` and nbconvert's tags work as usual. Other magics and shell lines are
    skipped. Tests run with the suite's own settings, except workers, stopping early, `--pdb`,
    `--timeout` and `--cov`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import crimecheck as cc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     script = pathlib.Path(folder, "invert.py")
    ...     _ = script.write_text(
    ...         "import numpy as np\\n"
    ...         "A, truth = np.tri(9), np.sin(np.arange(9.0))\\n"
    ...         "assert np.allclose(np.linalg.solve(A, A @ truth), truth)\\n"
    ...     )
    ...     cc.audit_script(script).verdict
    'crime'
    """
    given = [*path, *more] if isinstance(path, list | tuple) else [path, *more]
    if not given or not all(isinstance(target, str | os.PathLike) for target in given):
        raise CrimecheckError(
            "audit_script takes the paths of scripts, notebooks or tests; "
            f"got {path!r}. For a scenario, use cc.audit."
        )

    files: dict[str, list[str]] = {"script": [], "tests": []}
    for target in given:
        for file in expanded(str(target)):
            kind = kind_of_target(file, our_python=python is None)
            if kind == "scenario":
                raise CrimecheckError(
                    f"{file!r} is no script, notebook or test. For a scenario, use cc.audit."
                )
            files[kind].append(file)

    named = {"data": data, "truth": truth, "estimate": estimate, "model": model}
    roles = {role: text for role, text in named.items() if text is not None}
    if roles and all(files.values()):
        raise CrimecheckError("The roles belong to one study or one test. Audit it alone.")

    audits = []
    words, program = as_words(arguments), None if python is None else str(python)
    for kind_name, group in files.items():
        if group:
            job = ScriptJob(tuple(group), words, kind_name == "tests", program, timeout, memory)
            audits += audit_scripts(
                job, roles=roles, experiments=experiments, allow_crime=allow_crime, prove=prove
            )
    return ScriptAudit(audits)


def as_words(arguments: Sequence[str]) -> tuple[str, ...]:
    if isinstance(arguments, str):
        raise CrimecheckError(f"arguments takes a list of words, such as {arguments.split()!r}.")
    return tuple(map(str, arguments))


def audit_scripts(
    job: ScriptJob,
    *,
    roles: Mapping[str, str] | None = None,
    experiments: bool = True,
    allow_crime: str | None = None,
    prove: bool = False,
) -> list[Audit]:
    """The audits of one job: of its scripts as one study, or of each of its tests."""
    require_reason(allow_crime)
    require_between("timeout", job.timeout, 0)
    require_count("memory", job.memory, LEAST_MEMORY)
    for role, text in (roles or {}).items():
        parse_role(role, text, job)
    reports, typo_test = traced_reports(job), TypoTest(job)
    if roles and len(reports) > 1:
        raise CrimecheckError(
            f"The roles belong to one test, but {len(reports)} ran. Name one, as "
            f"{next(iter(reports))}."
        )
    found: dict[str, list[Audit]] = {}
    for name, report in reports.items():
        marked = report.get("waiver")
        waiver = allow_crime or (marked if isinstance(marked, str) and marked.strip() else None)
        found[name] = audits_of(report, name or " + ".join(job.files), waiver, job)
        if prove:
            typo_test.add_notes(name, report, found[name])
    if roles or (experiments and not all(map(_is_settled, found.values()))):
        # Imported late: it needs NumPy, which the command can otherwise do without.
        from crimecheck.detection.lab.stage import second_stage

        found = second_stage(job, reports, found, roles or {}, experiments)
    return [audit for audits in found.values() for audit in audits]


def _is_settled(audits: list[Audit]) -> bool:
    verdicts = {audit.verdict for audit in audits}
    return verdicts == {"no-validation"} or not verdicts.isdisjoint(("crime", "equivalent"))
