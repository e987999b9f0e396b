"""Telling the truth from a step on the way to the data.

    y = instrument(nature(p)) + noise
    curve_fit(lambda t, *q: instrument(simple(q)), t, y)

Put nature's curve into the solver's `instrument`, and out come the data. But the solver cannot
choose that input: it has only the curves that `simple` gives. Sharing a last step is no crime.
"""

from collections import defaultdict

from crimecheck.detection.lab.likeness import RESEMBLANCE, relative_error
from crimecheck.detection.lab.logs import Sighting, Sightings
from crimecheck.tracing.criteria import is_affine, is_change_of_units
from crimecheck.tracing.lab.sketches import gap, tolerance, varies

_MOST_PARAMETERS = 12  # so few numbers are the unknowns themselves
_REACHED = 10  # times the tolerance for equality, since an iteration stops a little short
_CLOSER = 0.9
_MOST_COMPARED = 60  # of the older arrays, and of the solver's values: the latest of each


def is_only_a_last_step(
    run: Sightings, steered: list[Sighting], truth: Sighting, data: Sighting, estimate: Sighting
) -> bool:
    """Whether `truth` may be a model's output, which the solver gets from a model of its own."""
    if truth.size == data.size and is_change_of_units(truth.sketch, data.sketch):
        return True
    is_predicted = _is_made_from_fewer(steered, truth.size) or _is_mapped(steered, estimate)
    # The unknowns may lie on a coarser grid, and be spread over the truth's on the way in.
    inputs = {seen.size for seen in steered if seen.site.endswith(" input") and seen.visit > 1}
    is_coarser = any(_MOST_PARAMETERS < size < truth.size for size in inputs - {data.size})
    if truth.size > _MOST_PARAMETERS and (is_predicted or is_coarser):
        reach = _REACHED * tolerance(truth.sketch, estimate.sketch)
        return gap(estimate.sketch, truth.sketch) > reach
    return _estimates_something_older(run, steered, truth, estimate)


def _is_made_from_fewer(steered: list[Sighting], size: int) -> bool:
    """Whether the solver makes an array this large at a site where only smaller inputs vary."""
    inputs: dict[str, int] = defaultdict(int)
    for seen in steered:
        if seen.site.endswith(" input") and seen.visit > 1:
            site = seen.site.removesuffix(" input")
            inputs[site] = max(inputs[site], seen.size)
    return any(0 < inputs.get(seen.site, 0) < size <= seen.size for seen in steered)


def _is_mapped(steered: list[Sighting], estimate: Sighting) -> bool:
    """An unknown is updated from its last value. A prediction is made anew from another array."""
    results: dict[str, set[bytes]] = defaultdict(set)  # by site
    for seen in steered:
        if seen.size == estimate.size:
            results[seen.site].add(seen.sketch.tobytes())
    for site in [site for site in results if estimate.sketch.tobytes() in results[site]]:
        inputs = [seen for seen in steered if seen.site == site + " input" and seen.visit > 1]
        if inputs and not any(seen.sketch.tobytes() in results[site] for seen in inputs):
            return True
    return False


def _estimates_something_older(
    run: Sightings, steered: list[Sighting], truth: Sighting, estimate: Sighting
) -> bool:
    """Whether the solver comes nearer to an older field than this truth and its estimate do."""
    older = [seen for seen in run.all if seen.clock < truth.clock and seen.size > _MOST_PARAMETERS]
    # A copy of the truth is no rival to it.
    older = [seen for seen in older if not is_affine(seen.sketch, truth.sketch)]
    for field in [seen for seen in older if varies(seen.sketch)][-_MOST_COMPARED:]:
        values = [seen for seen in steered if seen.size == field.size][-_MOST_COMPARED:]
        error = min((relative_error(seen.sketch, field.sketch) for seen in values), default=1.0)
        apart = 1.0
        if field.size == truth.size:
            apart = max(relative_error(seen.sketch, field.sketch) for seen in (truth, estimate))
        if error < min(_CLOSER * apart, RESEMBLANCE):
            return True
    return False
