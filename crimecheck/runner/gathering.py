"""Joining a run's chunks as they finish."""

from collections.abc import Iterable

from crimecheck.core.outcomes import Outcomes, join
from crimecheck.execution.progress import progress
from crimecheck.execution.study import Study

_MOST_PARTS_WITH_FIELDS = 16  # each holds several arrays of a field's size, until they are joined


def gathered(study: Study, count: int, chunks: Iterable[Outcomes], had: Outcomes) -> Outcomes:
    """What was `had` already and the chunks, which make `count` in all."""
    parts = [had]
    label = study.scenario.name if study.twin is None else f"{study.scenario.name} (twin)"
    with progress(label, count) as advance:
        advance(had.attempted)
        for part in chunks:
            parts.append(part)
            advance(part.attempted)
            if part.fields and len(parts) > _MOST_PARTS_WITH_FIELDS:
                parts = [join(parts)]
    return join(parts)
