"""The audit's second stage: what experiments add to the verdicts of the tracer's rules.

Unaided, experiments run where the rules did not convict. They may convict, and never clear. With
the roles named, δ is measured, and that may do either. Two methods that disagree give `unknown`.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.evidence import Evidence
from crimecheck.detection.judge import Audit, judge, worst
from crimecheck.detection.lab.experiments import convict
from crimecheck.detection.lab.laboratory import Laboratory
from crimecheck.detection.lab.later_lines import step_of
from crimecheck.detection.lab.named import NAMED_ROLES, NamedValidation
from crimecheck.detection.lab.roles import NEEDED, RolesDoNotHold, completed, parse_role
from crimecheck.detection.lab.subject import Subject
from crimecheck.detection.lab.workbench import LEAST_BUDGET, BudgetGone, ProcessorBudget, Workbench
from crimecheck.detection.scripts.launch import ScriptJob
from crimecheck.detection.scripts.targets import target_of_test

# The most processor time for the experiments, as a multiple of the traced run's.
_BUDGET = 4.0

CONVICTIONS = ("crime", "equivalent")
PASSES = ("independent", "partial")


def second_stage(
    job: ScriptJob,
    reports: Mapping[str, Mapping[str, Any]],
    found: dict[str, list[Audit]],
    roles: Mapping[str, str],
    experiments: bool,
) -> dict[str, list[Audit]]:
    """`found` has the rules' audits of each test by its name, or under "" of the scripts."""
    traced = max(report.get("seconds", 0.0) for report in reports.values())
    spent = max(traced, *(report.get("spent", 0.0) for report in reports.values()))
    seconds = min(max(_BUDGET * traced, LEAST_BUDGET), job.timeout - traced)
    budget = ProcessorBudget(seconds, spent)
    libraries = [report["libraries"] for report in reports.values() if "libraries" in report]
    # Of a suite, the tests that are still open come first, while there is time.
    for name in sorted(found, key=lambda name: worst(a.verdict for a in found[name]) != "unknown"):
        audits, title = found[name], name or " + ".join(job.files)
        alone = replace(job, files=(target_of_test(name, job.files),)) if name else job
        with Laboratory(alone, libraries=libraries) as lab:
            if roles:
                audits = _with_roles(audits, lab, title, roles)
            if experiments and _is_worth_trying(audits, reports[name]):
                audits = _with_experiments(audits, lab, title, budget, reports[name])
        found[name] = audits
    return found


def _is_worth_trying(audits: list[Audit], report: Mapping[str, Any]) -> bool:
    """Whether experiments could change the verdict."""
    # A report with no time is of code that hung, died or never ran.
    if "seconds" not in report or report.get("delegated") or report.get("out_of_time"):
        return False
    if report.get("ambiguous"):  # they would find the match that the rules had reason to doubt
        return False
    is_measured = any(audit.ok and audit.evidence.rule == NAMED_ROLES for audit in audits)
    if is_measured or any(audit.verdict in CONVICTIONS for audit in audits):
        return False
    return any(audit.verdict != "no-validation" for audit in audits)


def _with_experiments(
    audits: list[Audit],
    lab: Laboratory,
    name: str,
    budget: ProcessorBudget,
    report: Mapping[str, Any],
) -> list[Audit]:
    """The audits of one study or one test, after the experiments."""
    note = ""
    try:
        with np.errstate(all="ignore"):  # a solver may overflow once its noise is off
            bench = Workbench(lab, budget, report.get("draws", True))
            evidence = convict(bench, name)
        if evidence is not None:
            return _joined(audits, judge(evidence, audits[0].waiver))
        if not bench.is_cut_short:
            return audits
    except BudgetGone:
        pass
    except (CrimecheckError, ValueError) as error:  # the rules' verdict must not be lost with it
        note = f"The experiments could not be made. {error}"
    note = note or (
        f"The experiments ran out of their {budget.seconds:.2g} s of processor time, so they "
        "looked at only part of the run."
    )
    return [_noted(audit, note) if audit.verdict != "no-validation" else audit for audit in audits]


def _with_roles(
    audits: list[Audit], lab: Laboratory, name: str, roles: Mapping[str, str]
) -> list[Audit]:
    """The audits of one study or one test, after δ was measured on the model that `roles` names.

    A role that cannot be read is bad input, and raises. Roles that can be read, and do not behave
    as a truth, its data and its estimate do, only leave the verdict as it was.
    """
    waiver, given = audits[0].waiver, roles
    # A wrong guess at the truth would do more harm than none: δ is then what the best fit leaves.
    roles = completed(given, audits, needed=("data", "estimate"))
    named = audit_with_roles(lab, name, roles, waiver)
    if named.verdict == "unknown" and "truth" not in roles:
        with contextlib.suppress(CrimecheckError):
            guessed = completed(roles, audits)
            if (again := audit_with_roles(lab, name, guessed, waiver)).verdict != "unknown":
                named, roles = again, guessed
    named.evidence.roles = dict(roles)
    if found := [f"the {role} `{text}`" for role, text in roles.items() if role not in given]:
        named.evidence.notes.append(f"The audit itself proposed {' and '.join(found)}.")
    if named.verdict != "unknown":
        return _in_place_of_doubts(audits, named)
    reason = "With the roles that you named: " + " ".join(named.evidence.doubts)
    if named.leaked or all(audit.verdict == "unknown" for audit in audits):
        return _joined(audits, named)
    return [_noted(audit, reason) for audit in audits]


def _in_place_of_doubts(audits: list[Audit], named: Audit) -> list[Audit]:
    """The reviewer has said what is done with these data. Only doubts about others remain."""
    undecided = [audit for audit in audits if audit.verdict == "unknown" and not audit.leaked]
    names = [audit.evidence.roles.get("data", "").partition("@")[0] for audit in undecided]
    # Where tracing saw only one data set, it is this one, perhaps at another stage.
    is_alone = len(set(names) - {""}) <= 1
    same = ("", named.evidence.roles["data"].partition("@")[0])
    settled = [a for a, name in zip(undecided, names, strict=True) if is_alone or name in same]
    if len(settled) > 1 and named.ok:
        named.evidence.notes.append("Only the inversion that you named was measured.")
    rest = [audit for audit in audits if audit not in settled]
    # What is left is about other data, unless tracing reached a verdict of its own.
    is_rival = not settled or any(audit.verdict in CONVICTIONS + PASSES for audit in rest)
    return _joined(rest, named) if is_rival else [named, *rest]


def audit_with_roles(
    lab: Laboratory, name: str, roles: Mapping[str, str], waiver: str | None = None
) -> Audit:
    """What the named roles show by themselves."""
    if roles.get("truth") == roles.get("data"):  # a noise-free curve is its own truth
        roles = {role: text for role, text in roles.items() if role != "truth"}
    try:
        subject = _subject(lab, {role: roles[role] for role in NEEDED if role in roles})
        if "model" not in roles:
            raise RolesDoNotHold("To measure δ, name the solver's forward model too: --model.")
        validation = NamedValidation(subject, roles["model"])
        audit = judge(validation.evidence(name), waiver)
    except RolesDoNotHold as problem:
        return judge(Evidence(name, doubts=[str(problem)]), waiver)
    if audit.verdict == "unknown" and not audit.leaked:
        with contextlib.suppress(CrimecheckError):
            if (other := validation.with_its_own_unknowns()) is not None:
                evidence = other.evidence(name)
                evidence.notes.append("The audit itself took what the model reads as the estimate.")
                return judge(evidence, waiver)
    return audit


def _subject(lab: Laboratory, roles: dict[str, str]) -> Subject:
    """A filter's roles are often named by the lists that record them, which steer nothing."""
    try:
        return Subject(lab, roles, faithful=False)
    except RolesDoNotHold as problem:
        script = str(Path(lab.job.files[-1].partition("::")[0]).resolve())
        places = {role: parse_role(role, text, lab.job) for role, text in roles.items()}
        steps = {r: step_of(p["expression"], p["file"] or script) for r, p in places.items()}
        if steps["data"]:
            with contextlib.suppress(CrimecheckError):
                return Subject(lab, {r: steps[r] or roles[r] for r in roles}, faithful=False)
        raise problem


def _noted(audit: Audit, note: str) -> Audit:
    return replace(audit, evidence=replace(audit.evidence, notes=[*audit.evidence.notes, note]))


def _joined(audits: list[Audit], new: Audit) -> list[Audit]:
    """The rules' audits and an experiment's, as one list."""
    validations = [audit for audit in audits if audit.verdict != "no-validation"] or audits
    made = new.evidence.sites.get("made")
    same = [audit for audit in validations if audit.evidence.sites.get("made") == made]
    # Where the lines do not say which validation this is, it may be any of them.
    rivals = same or validations
    if opposed := [audit for audit in rivals if _disagree(audit, new)]:
        return [_unsettled(audit, new) if audit in opposed else audit for audit in audits]
    replaced = rivals if len(rivals) == 1 else []
    if replaced and replaced[0].verdict in CONVICTIONS + PASSES:
        # Both agree. The rules see more of how the code is shared, and the other adds its figure.
        return [_confirmed(audit, new) if audit in replaced else audit for audit in audits]
    leaks = [f for audit in replaced for f in audit.findings if f.rule == "truth-leak"]
    if leaks and not new.leaked:
        new = judge(replace(new.evidence, findings=new.evidence.findings + leaks), new.waiver)
    return [new, *(audit for audit in audits if audit not in replaced)]


def _disagree(rules: Audit, new: Audit) -> bool:
    """Whether one convicts and the other does not find fault."""
    if rules.verdict == "no-validation":  # a reviewer's roles that pass the gate outrank that
        # But with neither a truth nor noise, any computed curve would pass: a rate of convergence.
        size = new.evidence.mismatch
        is_bare = "truth" not in new.evidence.roles and bool(size and size.distance is None)
        return (new.verdict in CONVICTIONS and not new.evidence.roles) or (new.ok and is_bare)
    verdicts = {rules.verdict, new.verdict}
    return bool(verdicts & set(CONVICTIONS) and verdicts & set(PASSES))


def _unsettled(rules: Audit, new: Audit) -> Audit:
    """Both pieces of evidence, and no verdict."""
    doubts = [
        f"Two methods disagree. Tracing the code says `{rules.verdict}`: "
        + (rules.evidence.no_validation or _figure(rules)),
        f"Running it again says `{new.verdict}`: {_figure(new)}",
        *new.evidence.notes,
    ]
    leaks = [f for audit in (rules, new) for f in audit.findings if f.rule == "truth-leak"]
    evidence = replace(rules.evidence, findings=leaks, doubts=doubts, mismatch=None, inferred=None)
    return judge(evidence, rules.waiver)


def _figure(audit: Audit) -> str:
    if (mismatch := audit.evidence.mismatch) is None:
        return f"{audit.evidence.inferred}."
    return f"the data and the solver's model differ by a relative {mismatch.relative:.2g}."


def _confirmed(rules: Audit, new: Audit) -> Audit:
    """The rules' audit, with what a second method that agrees has added."""
    known = {finding.rule for finding in rules.evidence.findings}
    more = [finding for finding in new.evidence.findings if finding.rule not in known]
    evidence = replace(
        rules.evidence,
        findings=rules.evidence.findings + more,
        mismatch=rules.evidence.mismatch or new.evidence.mismatch,
        doubts=new.evidence.doubts,
        notes=rules.evidence.notes + new.evidence.notes,
        roles=new.evidence.roles,
    )
    return judge(evidence, rules.waiver)
