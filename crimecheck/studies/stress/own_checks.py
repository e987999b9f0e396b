"""The dose of each effect at which a script's own assertions fail, on the script's own noise.

That noise is one draw, so the answer is a plain function of the dose, and bisection finds it.
"""

import math

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.layout import DataLayout, row_of
from crimecheck.core.limits import Limit
from crimecheck.core.seeds import Stream, stream
from crimecheck.core.types import Data
from crimecheck.detection.lab.lifted import LiftedScript, Replay
from crimecheck.effects.noise import DistortedNoise
from crimecheck.effects.signal import Signal
from crimecheck.studies.allowance import Allowance, BudgetSpent
from crimecheck.studies.stress.directions import Direction
from crimecheck.studies.stress.finding import ASSERTION, EffectFinding

# Doses fall by this factor until the script passes, and are then bisected to this ratio.
_DESCENT, _PRECISION = 16.0, 1.15
# Of the largest dose. An assertion that fails even here holds only on the script's exact data.
_LEAST = 1e-9


class OwnChecks:
    """Replays a script on its own data, with a dose added."""

    def __init__(
        self, script: LiftedScript, signal: Signal, seed: int, allowance: Allowance
    ) -> None:
        self.script, self.signal, self.seed, self.allowance = script, signal, seed, allowance
        self.layout = DataLayout.of(script.clean)
        self.errors = self.layout.flatten(script.data) - self.layout.flatten(script.clean)

    def find(self, directions: list[Direction]) -> EffectFinding:
        """The direction in which the least dose fails. Each is tried only up to the best so far."""
        best, survived = EffectFinding(), True
        try:
            for direction in directions:
                ceiling = best.interval[0] if best.limit else direction.worst
                try:
                    if ceiling and (found := self._bisected(direction, ceiling)):
                        best = found
                except CrimecheckError:  # the script makes no data at that dose
                    survived = False
        except BudgetSpent:
            return EffectFinding()
        if best.limit is None and survived:
            return EffectFinding("survives", directions[0], directions[0].worst, precise=True)
        return best

    def _bisected(self, direction: Direction, high: float) -> EffectFinding | None:
        failing, low = self._replay(direction, high), 0.0
        if failing.passed:
            return None
        while high > _PRECISION * low and high > _LEAST * direction.worst:
            size = math.sqrt(low * high) if low else high / _DESCENT
            if (replay := self._replay(direction, size)).passed:
                low = size
            else:
                high, failing = size, replay
        return EffectFinding("breaks", direction, high, (low, high), _broken(failing), precise=True)

    def _replay(self, direction: Direction, size: float) -> Replay:
        data = self._data(direction, size)
        self.allowance.take(1)
        return self.script.replay(data)

    def _data(self, direction: Direction, size: float) -> Data:
        layout, rng = self.layout, stream(self.seed, Stream.ANALYSIS)
        if doses := direction.on_noise(size):
            own_noise = DistortedNoise(lambda clean, rng: self.script.data, doses)
            return own_noise(self.script.clean, rng)
        data = layout.flatten(self.signal.distorted(direction.on_signal(size))) + self.errors
        if "smooth" in direction.unit:
            data = data + size * layout.flatten(row_of(self.signal.smooth_errors(1, rng), 0))
        return layout.unflatten(data)


def _broken(replay: Replay) -> Limit:
    """The first assertion that failed, by its place; with none, the script crashed."""
    place = replay.failed_checks[0].location if replay.failed_checks else ""
    return Limit(ASSERTION, ASSERTION, place, 0.0)
