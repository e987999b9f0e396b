"""What stands in for the tape while a function is called again, and keeps what it computes."""

from __future__ import annotations

import functools
from types import CodeType, FrameType
from typing import Any

from crimecheck.tracing.record.draws import draw_centre, is_draw
from crimecheck.tracing.record.library_calls import standing
from crimecheck.tracing.record.tape import Region, Site
from crimecheck.tracing.values import as_array, kind_of

# Past this many values a probed function's loops run untraced.
_MOST_SIGHTINGS = 300_000
_LEAST_KEPT = 6  # values of one site, which may give one for each of several channels


class Spy:
    """Collects the values at sites and the results of functions: all, or those of one source.

    size: of the data; larger values are not kept, and with 0 none is.
    quiet: each random draw gives the middle of its distribution.
    """

    def __init__(self, size: int = 0, only: Any = None, quiet: bool = False) -> None:
        self.size, self.only, self.quiet = size, only, quiet
        self.seen: dict[Site | CodeType, list[Any]] = {}
        # For each function, a few of its calls: the arrays given by name, and the result.
        self.calls: dict[CodeType, list[tuple[dict[str, Any], Any]]] = {}
        self.sightings = 0
        self._given: dict[FrameType, dict[str, Any]] = {}  # of the calls that are under way

    def wants(self, region: Region) -> bool:
        if self.only is None:
            return self.quiet or self.sightings < _MOST_SIGHTINGS or region.name != "loop"
        return type(self.only) is Site and region in self.only.regions

    def replacing(self, function: Any) -> Any:
        if self.quiet and is_draw(function):
            return functools.partial(draw_centre, function)
        return function

    def saw(self, source: Any, value: Any) -> None:
        """Keep a value. Once a source has given enough, its last one is replaced."""
        self.sightings += 1
        if not self.size or (self.only is not None and source is not self.only):
            return
        if kind_of(value) in ("inert", "object") or (array := as_array(value)) is None:
            return
        kept = self.seen.setdefault(source, [])
        if array.size <= self.size:
            if len(kept) >= max(self.size // max(array.size, 1) + 1, _LEAST_KEPT):
                kept.pop()
            kept.append(array.copy())

    def profile(self, frame: FrameType, event: str, result: Any) -> None:
        """Sees the results of functions that have no hooks, and the arguments of all."""
        if event not in ("call", "return"):
            return
        code = frame.f_code
        kind = standing(code.co_filename)
        if kind != "model" and not (kind == "scipy" and "odr" in code.co_filename):
            return
        if event == "return":
            self.saw(code, result)
            given = self._given.pop(frame, None)
            if given is not None and (array := _copied(result)) is not None:
                self.calls.setdefault(code, []).append((given, array))
        elif self.only is None and len(self.calls.get(code, ())) < _LEAST_KEPT:
            arrays = {name: _copied(value) for name, value in frame.f_locals.items()}
            self._given[frame] = {name: v for name, v in arrays.items() if v is not None}


def _copied(value: Any) -> Any:
    array = as_array(value) if kind_of(value) in ("scalar", "array", "foreign") else None
    return None if array is None else array.copy()
