"""Other parameter values that fit as well."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from crimecheck.core.linear import ColumnSpace
from crimecheck.core.signatures import location_of
from crimecheck.discrepancy.geometry import symmetries
from crimecheck.discrepancy.local import Linearisation


@dataclass(frozen=True)
class Unidentifiable:
    """A finding. `direction`, by parameter, is given for a near-null direction."""

    parameters: tuple[str, ...]
    message: str
    location: str
    direction: dict[str, Any] | None = None
    rule: str = "unidentifiable"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def unidentifiable(local: Linearisation, span: ColumnSpace) -> list[Unidentifiable]:
    scenario = local.study.scenario
    assert scenario.model is not None
    place, found = location_of(scenario.model), {}
    for direction, involved in zip(span.null_directions, span.involved(), strict=True):
        names = tuple(name for name, at in local.layout.slices.items() if involved[at].any())
        alone = involved.sum() == 1
        message = (
            f"{names[0]} has no effect on the data. Fix it, or measure something that it changes."
            if alone
            else f"Changes in {', '.join(names)} can cancel and leave the data almost as they "
            "were. Fix one, or fit only their combination."
        )
        found[names] = Unidentifiable(names, message, place, local.layout.unflatten(direction))
    declared = [set(np.ravel(group)) for group in local.fit.tabulator.groups]
    for pair in symmetries(scenario, local.arguments):
        remedy = (
            "They are scored up to their order."
            if any(set(pair) <= group for group in declared)
            else f"Add interchangeable=[{pair!r}] to score them up to their order."
        )
        message = f"Exchanging {pair[0]} and {pair[1]} leaves the data unchanged. {remedy}"
        found.setdefault(pair, Unidentifiable(pair, message, place))
    return list(found.values())
