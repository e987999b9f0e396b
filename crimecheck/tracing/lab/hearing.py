"""Listening to Python's audit events at little cost."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def listen(events: set[str], hear: Callable[[str, tuple[Any, ...]], None]) -> None:
    """From now on, call `hear(event, details)` for these events."""

    # Even `id()` is an event, and Python calls a method as a hook far more slowly than a function.
    def hook(event: str, details: tuple[Any, ...]) -> None:
        if event in events:
            hear(event, details)

    sys.addaudithook(hook)
