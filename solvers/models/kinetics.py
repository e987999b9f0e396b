"""A drug in one compartment, cleared in proportion to its level."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from crimecheck.core.types import Array


def one_compartment(x: Mapping[str, Any], clearance: Any, volume: Any) -> Array:
    """The concentration at `x["times"]`, after `x["dose"]` is injected at time 0."""
    return np.asarray(x["dose"] / volume * np.exp(-clearance / volume * x["times"]))
