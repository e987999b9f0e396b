"""The control of a family of scenarios: the inverse crime, committed on purpose."""

from crimecheck.core.scenario import Scenario


def committed(scenario: Scenario) -> Scenario:
    """The same study, with its data made by the solver's own model."""
    truth = scenario.target(dict(scenario.truth)) if scenario.estimand else scenario.truth
    return scenario.replace(truth=truth, generator=scenario.model, estimand=None)
