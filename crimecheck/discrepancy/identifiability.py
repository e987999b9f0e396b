"""Other parameter values that fit as well."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from crimecheck.core.layout import Layout
from crimecheck.core.linear import ColumnSpace
from crimecheck.core.scenario import Scenario
from crimecheck.core.signatures import location_of
from crimecheck.core.types import Parameters
from crimecheck.discrepancy.geometry import symmetries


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


def unidentifiable(
    scenario: Scenario, arguments: Parameters, span: ColumnSpace
) -> list[Unidentifiable]:
    """Near-null directions and symmetries of the model at `arguments`.

    `span` is that of its whitened Jacobian, with the columns in the order of `arguments`.
    """
    assert scenario.model is not None
    place, layout, found = location_of(scenario.model), Layout.of(arguments), {}
    for direction, involved in zip(span.null_directions, span.involved(), strict=True):
        names = tuple(name for name, where in layout.slices.items() if involved[where].any())
        if involved.sum() == 1:
            message = (
                f"{names[0]} has no effect on the data. Fix it, or measure something that it "
                "changes."
            )
        else:
            message = (
                f"Changes in {', '.join(names)} can cancel and leave the data almost as they were. "
                "Fix one, or fit only their combination."
            )
        found[names] = Unidentifiable(names, message, place, layout.unflatten(direction))
    declared = [set(np.ravel(group)) for group in scenario.interchangeable]
    for pair in symmetries(scenario, arguments):
        if any(set(pair) <= group for group in declared):
            remedy = "They are scored up to their order."
        else:
            remedy = f"Add interchangeable=[{pair!r}] to score them up to their order."
        message = f"Exchanging {pair[0]} and {pair[1]} leaves the data unchanged. {remedy}"
        found.setdefault(pair, Unidentifiable(pair, message, place))
    return list(found.values())
