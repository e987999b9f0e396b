"""The three answers that any check can give."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, get_args

# From the worst to the best. "undecided" is never a pass.
Status: TypeAlias = Literal["failed", "undecided", "passed"]


def worst_status(statuses: Iterable[Status]) -> Status:
    """The status of a whole, from those of its parts. With no parts it is undecided."""
    return min(statuses, key=get_args(Status).index, default="undecided")
