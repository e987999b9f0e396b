"""The audit of a lifted scenario. Its code runs in another process, so the script is audited."""

from dataclasses import replace

import numpy as np

from crimecheck.core.layout import DataLayout
from crimecheck.core.scenario import Scenario
from crimecheck.detection.evidence import Evidence, Finding, Mismatch
from crimecheck.detection.judge import MEANINGS, Audit, judge
from crimecheck.detection.lab.lifted import LiftedScript, ScriptGenerator, ScriptSolver
from crimecheck.detection.lab.likeness import RESEMBLANCE
from crimecheck.detection.lab.named_doubts import doubts_about_pattern
from crimecheck.detection.lab.roles import ROLES
from crimecheck.detection.scripts.audit import audit_scripts
from crimecheck.execution.replicates import first_case
from crimecheck.noise.combined import covariance_of
from crimecheck.tracing.criteria import rounding_of, spread

_OWN_GENERATOR = "The data come from the script's own generator, so a mistake in it would cancel."


def audit_lifted(
    script: LiftedScript, scenario: Scenario, twin: bool, allow_crime: str | None
) -> Audit:
    """The script's verdict, as long as the scenario is still the script."""
    if twin:
        evidence = Evidence(
            f"{scenario.name} (twin)",
            [Finding("shared-code", "The twin's data are made by the solver's own model.")],
            inferred="that is what a twin is",
        )
    elif not (isinstance(scenario.solver, ScriptSolver) and scenario.solver.script is script):
        doubt = (
            "This solver is not the script's, and the script runs in another process, so code that "
            "the two share would not be seen. Write the generator as a function of your own."
        )
        evidence = Evidence(scenario.name, doubts=[doubt])
    else:
        evidence = _of_generator(script, scenario)
    return judge(replace(evidence, name=scenario.name) if not twin else evidence, allow_crime)


def scripts_audit(script: LiftedScript) -> Audit:
    """Of the script's validations, the worst."""
    if script.audit is None:
        roles = {role: text for role, text in script.roles.items() if role in ROLES}
        audits = audit_scripts(script.subject.lab.job, roles=roles if "model" in roles else None)
        script.audit = min(audits, key=lambda a: (list(MEANINGS).index(a.verdict), not a.leaked))
    return script.audit


def _of_generator(script: LiftedScript, scenario: Scenario) -> Evidence:
    """The solver is the script's. The evidence depends on what has become of its generator."""
    own, calls = scripts_audit(script), ScriptGenerator.calls
    case = first_case(scenario)
    builds_on_script = ScriptGenerator.calls > calls
    if case.target.keys() != script.truth.keys():
        return Evidence("", doubts=["This scenario's truth is not the script's."])
    clean = script.generate(case.target)
    flatten = DataLayout.of(clean).flatten
    data, delta = flatten(case.clean), flatten(case.clean) - flatten(clean)
    widths = np.sqrt(covariance_of(scenario.noise, case.clean).variance)
    distance = float(np.linalg.norm(delta / widths)) if widths.all() else None
    relative = float(np.linalg.norm(delta)) / (spread(data) or 1.0)
    change = Mismatch(relative, distance, rounding=rounding_of(data, flatten(clean)))
    if change.same_numbers:
        return own.evidence
    if own.verdict not in ("crime", "equivalent") or not builds_on_script:
        doubt = (
            f"The script as it stands is `{own.verdict}`, but this scenario makes other data. What "
            "they share with the script's solver, in another process, cannot be seen from here."
        )
        return Evidence("", doubts=[doubt])
    again = first_case(scenario, seed=1)
    other = flatten(again.clean) - flatten(script.generate(again.target))
    if np.linalg.norm(other - delta) > RESEMBLANCE * np.linalg.norm(delta):
        doubt = (
            "What is added to the script's data is new in each replicate: noise, and no physics."
        )
        return Evidence("", doubts=[doubt])
    # The script's generator is its solver's model, so what was added to it is δ.
    leaks = [finding for finding in own.findings if finding.rule == "truth-leak"]
    sharing = Finding("shared-code", _OWN_GENERATOR, own.evidence.sites.get("made", ""))
    return Evidence("", [sharing, *leaks], change, doubts=doubts_about_pattern(delta))
