"""A look inside library calls: which functions ran, and a few of their calls."""

from __future__ import annotations

import sys
import types
from collections.abc import Collection
from typing import Any

from crimecheck.tracing.record.library_calls import DRAWING_NAMES, SampledCall, can_sample, standing
from crimecheck.tracing.routines import SOLVING
from crimecheck.tracing.values import as_array, kind_of

# A watch ends after this many calls and returns, which take about a tenth of a second.
_EVENTS = 150_000
# It then goes on for so many more, looking only for functions that gave arrays in earlier calls:
# one of those may have made the data, and a solver's set-up may be long.
_FURTHER_EVENTS = 1_200_000
_ENOUGH_TRIALS = 12
_SAMPLED_BYTES = 16 * 2**20
_THINNING = 8  # the gap between the sampled calls of a function grows by one in this many
_ARRAYS = ("array", "foreign")


class Watch:
    """A profile function that switches itself off once it has seen enough."""

    def __init__(self, span: Any, settings: dict[str, Any], known: Collection[Any] = ()) -> None:
        self.span, self._known = span, known
        self.settings = settings  # the attributes of the object that is called, beforehand
        self.events = self.bytes = 0
        self._last_event = _EVENTS + (_FURTHER_EVENTS if known else 0)
        self.counts: dict[types.CodeType, int] = {}  # the calls of each function
        self.samples: dict[types.CodeType, list[SampledCall]] = {}
        self.outputs: dict[types.CodeType, list[Any]] = {}  # the first two arrays that each gave
        self.callers: dict[types.CodeType, types.CodeType | None] = {}  # of each sampled function
        self.solves = False  # it reached a solving routine of NumPy or SciPy
        self.reads = False  # it may have opened a file
        self.plots = False  # it ran a plotting library
        self.random = self.finished = False
        self._next: dict[types.CodeType, int] = {}  # the count at which each is next sampled
        self._importing: types.FrameType | None = None  # what an import runs is of no interest

    def start(self) -> None:
        sys.setprofile(None if self.finished else self)

    def __call__(self, frame: Any, event: str, result: Any) -> None:
        self.events += 1
        if self.events > _EVENTS:
            if self.events == _EVENTS + 1:
                self._wait_for_more_trials()
            if event == "call" and (frame.f_code in self._known or self.events > self._last_event):
                self._called_late(frame)
        elif self._importing is not None:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "call":
            self._called(frame)
        elif event == "return" and frame.f_code in self._next and kind_of(result) in _ARRAYS:
            self._returned(frame.f_code, as_array(result))

    def _wait_for_more_trials(self) -> None:
        """A solver with much work to each trial has called the user's function only a few times."""
        trials = min(self.span.callbacks.values(), default=_ENOUGH_TRIALS)
        if trials < _ENOUGH_TRIALS:
            outer = {code for code in self._next if self.counts[code] <= trials + 1}
            self._known, self._last_event = outer | set(self._known), _EVENTS + _FURTHER_EVENTS

    def _called_late(self, frame: Any) -> None:
        if self.events > self._last_event:
            self.finished = True
            sys.setprofile(None)
        else:
            self._called(frame)

    def _called(self, frame: Any) -> None:
        """Count the call, and keep its arguments if it is the turn for a sample."""
        code = frame.f_code
        count = self.counts[code] = self.counts.get(code, 0) + 1
        if code.co_name == "_find_and_load":
            self._importing = frame
        elif count == 1:
            self._first(frame, code)
        if count == self._next.get(code) and self.bytes < _SAMPLED_BYTES:
            self._next[code] = count + 1 + count // _THINNING
            sample = SampledCall(frame, self.span)
            self.samples.setdefault(code, []).append(sample)
            self.bytes += min(sample.size, 2**20)

    def _first(self, frame: Any, code: types.CodeType) -> None:
        """A function is seen for the first time: what does it tell, and is it to be sampled?"""
        kind = standing(code.co_filename)
        self.plots |= "matplotlib" in code.co_filename
        self.reads |= "open" in code.co_names
        if kind != "model" and code.co_name in SOLVING:
            self.solves = True
        if kind == "model" and "_cc_" not in frame.f_globals:
            self.random |= not DRAWING_NAMES.isdisjoint(code.co_names)
            is_special = code.co_name.startswith("__") and not code.co_name.endswith("call__")
            is_private = code.co_name.startswith("__") and not code.co_name.endswith("__")
            if can_sample(code) and (is_private or not is_special):
                self._next[code], self.callers[code] = 1, self._sampled_caller(frame)
        elif kind == "scipy" and can_sample(code) and _models_in_scipy(code, frame.f_back):
            self._next[code] = 1
        elif _is_a_frameworks_draw(code):
            self.random = True

    def _sampled_caller(self, frame: Any) -> types.CodeType | None:
        while frame := frame.f_back:
            if frame.f_code in self.callers:
                return frame.f_code  # type: ignore[no-any-return]
        return None

    def _returned(self, code: types.CodeType, array: Any) -> None:
        kept = self.outputs.setdefault(code, [])
        is_real = array is not None and array.dtype.kind in "fc"
        if len(kept) < 2 and is_real and self.bytes + array.nbytes < _SAMPLED_BYTES:
            self.bytes += array.nbytes
            kept.append(array.copy())

    @property
    def saw_it_all(self) -> bool:
        return self.events <= _EVENTS and not self.finished

    @property
    def model_code(self) -> set[types.CodeType]:
        """The functions that ran and could be someone's model."""
        return {code for code in self.counts if standing(code.co_filename) == "model"}


def _is_a_frameworks_draw(code: types.CodeType) -> bool:
    """JAX and the distributions of PyTorch draw in functions of their own, which are seen."""
    if code.co_name in ("sample", "rsample"):
        return "distributions" in code.co_filename
    return code.co_name in DRAWING_NAMES and "random" in code.co_filename


def _models_in_scipy(code: types.CodeType, caller: Any) -> bool:
    """SciPy's ready-made fit functions, and whatever a library applies through SciPy."""
    if "odr" in code.co_filename:
        return True
    return caller is not None and standing(caller.f_code.co_filename) == "model"
