"""A solver as it was before its first fit, to show what it has kept since.

One that keeps a start or a noise level from its first data set answers the same way twice, so
repeating a fit does not expose it. Every later fit of a run shares that data set's truth, and is
helped by it. Only a copy that sees other data first answers otherwise.
"""

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.types import Function
from crimecheck.execution.fitting import Fitter
from crimecheck.execution.parcel import pickled, unpickled

_MOST_BYTES = 100_000_000  # of a solver that is copied unasked


class SolverMemory:
    """Make it before the fitter's first call."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter = fitter
        # The built-in solvers keep only what follows from the design.
        is_built_in = type(fitter.solver).__module__.startswith("crimecheck.")
        self._before = None if is_built_in or fitter.fresh_solver else self._snapshot()

    def _snapshot(self) -> bytes | None:
        try:
            return pickled(self._fitter.solver, _MOST_BYTES)
        except CrimecheckError:
            return None

    def earlier_self(self) -> Function | None:
        """A copy of the solver as it was; None if it holds nothing new, or cannot be copied.

        A counter or a harmless cache is something new too, so only fits can tell if it matters.
        """
        if self._before is None or self._snapshot() == self._before:
            return None
        try:
            solver: Function = unpickled(self._before)
        except Exception:  # loading runs the user's own code
            return None
        return solver
