"""The meets experiment: with the noise off, an iteration reaches the data.

y = 950 / (1 + (x - 520.7) ** 2) + noise      # the truth is in no array that could be swapped
curve_fit(band, x, y)                         # and `band` comes to equal the noise-free y
"""

from collections.abc import Iterator

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.logs import Proposal, Sighting, Sightings, is_a_bootstrap
from crimecheck.detection.lab.roles import numbers_typed_up_to
from crimecheck.detection.lab.workbench import Workbench
from crimecheck.tracing import criteria
from crimecheck.tracing.lab.sketches import gap, tolerance

_FEWEST_STEPS = 4
_STARTS_AWAY = 1e-2  # relative to the data's spread
_WITHIN_REACH = 3e-2  # an iteration that ends further away has not met the data
_MOST_BLENDED = 40
_BLENDED_REACH = 30  # times the nearest value's distance: further ones could span a discrepancy
_RIDGE = 1e-6
_STAYS_AWAY, _TIMES_FURTHER = 0.02, 100  # in the control: of the dose, and of the clean distance
_DRAWN_ALONG = 0.05  # of the dose

_MOST_PARAMETERS = 30
# A parameter is known to some tens of times the misfit. Past these limits, a match is chance.
_CONDITIONING, _CLOSEST, _LOOSEST = 30, 1e-5, 3e-4


def meetings(clean: Sightings, data: Sighting) -> Iterator[Proposal]:
    """The sites that start away from these noise-free data, and reach them."""
    for series in clean.series():
        later = [seen for seen in series if seen.clock > data.clock]
        if len(later) < _FEWEST_STEPS or later[0].size != data.size:
            continue
        if _STARTS_AWAY < gap(later[0].sketch, data.sketch) < np.inf:
            relative = _nearest_blend(later, data.sketch)
            if relative < tolerance(data.sketch, later[0].sketch):
                hit = {"series": later}
                yield Proposal("meets", later[0].site, data, later[0].clock - 1, relative, hit)


def _nearest_blend(series: list[Sighting], data: Array) -> float:
    """How near the data a site comes, allowing for an iteration that has not quite converged."""
    nearest = sorted(series, key=lambda seen: gap(seen.sketch, data))
    least = gap(nearest[0].sketch, data)
    most = min(_MOST_BLENDED, data.size // 4)  # or a blend could be anything
    near = [s.sketch for s in nearest[:most] if gap(s.sketch, data) <= _BLENDED_REACH * least]
    if not 0 < least < _WITHIN_REACH or len(near) < 2:
        return least
    wide = complex if np.iscomplexobj(data) else float
    steps = np.transpose(np.array(near[1:], dtype=wide) - near[0])
    wanted, scale = data.astype(wide) - near[0], criteria.spread(data)
    ridge = _RIDGE * scale * np.eye(steps.shape[1])
    system = np.vstack([steps, ridge]), np.concatenate([wanted, np.zeros(len(ridge))])
    weights = np.linalg.lstsq(*system, rcond=None)[0]
    return float(np.linalg.norm(system[0] @ weights - system[1])) / scale


def confirm_meeting(bench: Workbench, proposal: Proposal, control: Sightings) -> str | None:
    """What can fit anything also fits the altered data. A model that made the data does not."""
    data, series = proposal.data, proposal.hit["series"]
    altered = control.counterpart(data)
    again = [
        seen
        for seen in control.all
        if (seen.site, seen.path, seen.size) == (series[0].site, series[0].path, data.size)
        and seen.visit >= series[0].visit
    ]
    if (
        altered is None
        or not again
        or is_a_bootstrap(bench.clean, data, bench.clean.equal_to(data.size, data.sketch)[0].clock)
    ):
        return None
    dose, left = gap(altered.sketch, data.sketch), _nearest_blend(again, altered.sketch)
    if left < max(_STAYS_AWAY * dose, _TIMES_FURTHER * proposal.relative):
        return None
    # A noisy start is not data: the iteration would end where it did before.
    old, new = (
        min(steps, key=lambda seen: gap(seen.sketch, target.sketch)).sketch
        for steps, target in ((series, data), (again, altered))
    )
    pull = altered.sketch - data.sketch
    if np.vdot(pull, new - old).real < _DRAWN_ALONG * np.vdot(pull, pull).real:
        return None
    if not _ends_at_known_values(bench.clean, proposal):
        return None
    return (
        "The script adds noise to those data, and the iteration ends at values that made them. "
        f"Altered by 1%, they stay a relative {left:.1g} away."
    )


def _ends_at_known_values(clean: Sightings, proposal: Proposal) -> bool:
    """A discrepancy that the parameters absorb whole also meets the data, but at the wrong values.

    So the input that gave the nearest value must be the numbers that the data were made from.
    """
    data, series = proposal.data, proposal.hit["series"]
    step = min(range(len(series)), key=lambda index: gap(series[index].sketch, data.sketch))
    inputs = [
        seen
        for seen in clean.all
        if (seen.site.endswith("() input") or seen.site == proposal.site + " input")
        and series[step - 1].clock <= seen.clock <= series[step].clock
        and seen.size != data.size
    ]
    closeness = np.clip(_CONDITIONING * gap(series[step].sketch, data.sketch), _CLOSEST, _LOOSEST)
    older = [seen for seen in clean.all if seen.clock < data.clock]
    known = _numbers_before(older, data)
    size = max((seen.size for seen in inputs), default=0)
    for last in (seen.sketch for seen in inputs if seen.size == size):
        if size > _MOST_PARAMETERS:
            if any(gap(last, seen.sketch) < closeness for seen in older):
                return True
            continue
        # A solver may fit a logarithm, or a time in place of a rate.
        with np.errstate(all="ignore"):
            forms = np.abs([last, np.exp(last), 1 / last])[..., None]
        is_known = np.isclose(forms, known, rtol=closeness, atol=0).any(axis=(0, 2))
        if np.all(is_known | (np.abs(last) < closeness * np.abs(last).max())):
            return True
    return False


def _numbers_before(older: list[Sighting], data: Sighting) -> Array:
    """The few-numbered arrays that came before the data, and the numbers typed above their line."""
    typed = numbers_typed_up_to(data.site.rpartition("#")[0])
    small = [
        seen.sketch for seen in older if seen.size <= _MOST_PARAMETERS and seen.size != data.size
    ]
    return np.concatenate([typed, *map(np.abs, small)])
