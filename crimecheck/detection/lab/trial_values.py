"""A truth that the audit placed inside the model, where the solver's trials pass through too."""

import ast
import contextlib
from collections.abc import Mapping

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.lab.likeness import identical, joined, resembles
from crimecheck.detection.lab.pairing import pair
from crimecheck.detection.lab.roles import source_up_to, spelled
from crimecheck.detection.lab.subject import Subject
from crimecheck.tracing.lab.syntax import names_in


def is_trial_value(subject: Subject) -> bool:
    """Whether the truth's line runs again and again, and its last value follows the data."""
    if subject.stacked or subject.own["visits"]["truth"] == 1:
        return False
    own, changed = (subject.last(log, "truth") for log in (subject.own, subject.response))
    return bool(changed) and not identical(own, changed)


def truth_in_data_line(subject: Subject, roles: Mapping[str, str]) -> str:
    """The one variable in the line that makes the data which behaves as their truth."""
    place, names = subject.places["data"], set[str]()
    with contextlib.suppress(SyntaxError, IndexError):  # a statement of several lines
        line = source_up_to(f"{place['file']}:{place['line']}")[-1]
        names = names_in(ast.parse(line.strip()), ast.Load)
    found = [name for name in sorted(names) if _holds(subject, {**roles, "truth": name})]
    if len(found) != 1:
        raise CrimecheckError(
            f"The audit proposes the truth {spelled(subject.places['truth'])}, but that is the "
            "solver's last trial. Name the true parameters, with truth= or --truth."
        )
    return found[0]


def _holds(proposed: Subject, roles: Mapping[str, str]) -> bool:
    """Whether this truth makes the data, does not follow them, and is like the estimate."""
    try:
        subject = Subject(proposed.lab, roles, faithful=False)
        pairing = pair(subject)
    except CrimecheckError:
        return False
    estimate = pairing.point(subject.read(subject.own, "estimate"))
    return (
        # A signal or its noise is also like a part of many results: the fitted curve or residual.
        joined(pairing.truth).size < joined(subject.read(subject.own, "data")).size
        and resembles(estimate, joined(pairing.truth))
        and not is_trial_value(subject)
        and subject.truth_reaches_data
    )
