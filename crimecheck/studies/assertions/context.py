"""What a test runner tells the assertions, and hears from them. It imports no NumPy."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from crimecheck.core.errors import CrimecheckError


class CallBudget(NamedTuple):
    """most: solver calls for one assertion. least: fits before it may pass."""

    most: int
    least: int = 0


# 300 fits meet a fault that strikes one fit in a hundred, 19 times in 20.
BUDGETS = {"quick": CallBudget(1_000), "nightly": CallBudget(20_000, 300)}


def read_budget(text: str) -> CallBudget:
    """From a budget's name, or a number of solver calls."""
    if text in BUDGETS:
        return BUDGETS[text]
    if not text.isdecimal() or not int(text):
        raise CrimecheckError(
            f"The budget must be {', '.join(BUDGETS)} or a number of solver calls; got {text!r}."
        )
    return CallBudget(int(text))


class Context(NamedTuple):
    """Defaults for the assertions' arguments, and the runner's ears.

    listen: `listen(audit, recovery)` hears every verdict.
    announce: shows a text at once, where the runner would hold a warning back until its end.
    """

    seed: int = 0
    budget: CallBudget = BUDGETS["quick"]
    waiver: str | None = None
    listen: Callable[[Any, Any], None] = lambda audit, recovery: None
    announce: Callable[[str], None] = lambda text: None


# Not a ContextVar: a test's own threads must see it.
_contexts = [Context()]


def current() -> Context:
    """That of the test now running, or the defaults."""
    return _contexts[-1]


@contextlib.contextmanager
def using(context: Context) -> Iterator[None]:
    """Make this the current context for a while."""
    _contexts.append(context)
    try:
        yield
    finally:
        _contexts.pop()
