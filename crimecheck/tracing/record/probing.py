"""Calling a solver's function again, to see the values that it computes on the way."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.spy import Spy
from crimecheck.tracing.record.tape import Site


@contextlib.contextmanager
def spying(size: int = 0, only: Any = None, quiet: bool = False) -> Iterator[Spy]:
    """Put a spy in the place of the tape."""
    spy, before = Spy(size, only, quiet), HOOKS.spy
    HOOKS.spy = spy
    if size and type(only) is not Site:
        sys.setprofile(spy.profile)
    try:
        yield spy
    finally:
        sys.setprofile(None)
        HOOKS.spy = before
