"""Calling a solver's function again, to see the values that it computes on the way."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from crimecheck.tracing.record.draws import draw_centre, is_draw
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.library_calls import standing
from crimecheck.tracing.record.tape import Region, Site
from crimecheck.tracing.values import as_array, kind_of

_MOST_SIGHTINGS = 300_000


class Spy:
    """Collects the values at sites and the results of functions: all, or those of one source."""

    def __init__(self, size: int = 0, only: Any = None, quiet: bool = False) -> None:
        self.size, self.only, self.quiet = size, only, quiet
        self.seen: dict[Site | CodeType, list[Any]] = {}
        self.sightings = 0

    def wants(self, region: Region) -> bool:
        if self.only is None:
            return self.quiet or self.sightings < _MOST_SIGHTINGS or region.name != "loop"
        return type(self.only) is Site and region in self.only.regions

    def replacing(self, function: Any) -> Any:
        return (
            functools.partial(draw_centre, function)
            if self.quiet and is_draw(function)
            else function
        )

    def saw(self, source: Any, value: Any) -> None:
        self.sightings += 1
        if not self.size or (self.only is not None and source is not self.only):
            return
        if kind_of(value) in ("inert", "object") or (array := as_array(value)) is None:
            return
        kept = self.seen.setdefault(source, [])
        if array.size <= self.size:
            if len(kept) >= max(self.size // max(array.size, 1) + 1, 6):
                kept.pop()
            kept.append(array.copy())

    def profile(self, frame: Any, event: str, result: Any) -> None:
        if event == "return":
            code = frame.f_code
            kind = standing(code.co_filename)
            if kind == "model" or (kind == "scipy" and "odr" in code.co_filename):
                self.saw(code, result)


@contextlib.contextmanager
def spying(size: int = 0, only: Any = None, quiet: bool = False) -> Iterator[Spy]:
    spy, before = Spy(size, only, quiet), HOOKS.spy
    HOOKS.spy = spy
    if size and type(only) is not Site:
        sys.setprofile(spy.profile)
    try:
        yield spy
    finally:
        sys.setprofile(None)
        HOOKS.spy = before
