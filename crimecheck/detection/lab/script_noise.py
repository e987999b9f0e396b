"""Which of a script's random draws are noise, and what its data are without them.

A group of draws is noise if it changes the data, leaves the truth alone, and reaches the estimate
only through the data. A random matrix or random sample points fail the last test: the solver is
given them too. They stay as the script drew them, and so does a random truth.
"""

from functools import cached_property

import numpy as np

from crimecheck.core.types import Array
from crimecheck.detection.lab.likeness import correlation, identical, joined
from crimecheck.detection.lab.subject import Subject
from crimecheck.tracing.lab.messages import Log, Parts
from crimecheck.tracing.lab.randomness import SIGN_SIZE

# With the noise off, data still correlate this well with what they were. A signal that is itself
# random collapses instead.
STILL_ALIKE = 0.35
_MOST_GROUPS = 12  # the last to be drawn are tried; each costs a run
# A solver may take its weights from the noisy data. That moves it this little, beside the noise.
_SIDE_EFFECT = 0.3
_SYMMETRIC = ("normal", "randn", "gauss", "uniform", "laplace", "logistic", "random", "rand")
_SAME_WIDTH = 1e-3  # relative; loose enough for noise on single-precision data
_DRAWS_FOR_WIDTH = 16
_MOST_INPUTS = 50  # measured for each datum


class ScriptNoise:
    """`groups` are the noise, and `others` the remaining draws that bear on the data."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.own = subject, subject.read(subject.own, "data")
        self.groups: list[str] = []
        self.others: list[str] = []
        self.passed_on: list[str] = []  # those of the others that look like noise in the data
        # Noise that is divided by its own norm cannot be set to zero. Its sign can be turned.
        self._mirrored: list[str] = []
        self.clean: Parts = self.own
        draws, visits = subject.own["draws"], subject.own["visits"]["data"]
        early = [name for name in reversed(draws) if draws[name]["first"] < visits]
        self.others += early[_MOST_GROUPS:]
        for name in early[:_MOST_GROUPS]:
            self._try(name)
        if self.groups and not self._reaches_only_data(self.groups):
            kept = [g for g in self.groups if len(self.groups) > 1 and self._reaches_only_data([g])]
            self.passed_on = [name for name in self.groups if name not in kept]
            self.others += self.passed_on
            self.groups = kept
            self.clean = self.without_noise() if kept else self.own

    @property
    def beside_the_data(self) -> list[str]:
        """Draws with a number for each datum that leave the data alone, as errors in x do."""
        draws, count = self.subject.own["draws"], joined(self.own).size
        rest = (name for name in draws if name not in self.groups + self.others)
        sizes = {name: draws[name]["size"] * draws[name]["calls"] for name in rest}
        return [name for name, size in sizes.items() if count <= size <= _MOST_INPUTS * count]

    @property
    def off(self) -> dict[str, str]:
        """The draws of a plan that takes off all the noise which can be centred."""
        return {name: "centre" for name in self.groups if name not in self._mirrored}

    def adopt(self, groups: list[str]) -> None:
        """Take these for noise after all, before anything else is asked of it."""
        self.groups, self.others = self.groups + groups, [g for g in self.others if g not in groups]
        self.clean = self.without_noise()

    def _try(self, name: str) -> None:
        """Centre one more group of draws, and keep it as noise if the data survive that."""
        subject = self.subject
        self.groups.append(name)
        log = self._run("centre")
        data = subject.read(log, "data")
        if data and not np.isfinite(joined(data)).all():
            self._mirrored.append(name)
            data = self.without_noise()
        is_truth = not identical(subject.read(log, "truth"), subject.read(subject.own, "truth"))
        if is_truth or identical(data, self.clean) or not self._is_signal(data, name):
            self.groups.pop()
            # A correlation is the same for draws of the other sign, and yet is made of them.
            is_idle = identical(data, self.clean) and name not in self._mirrored
            self.others += [] if is_idle else [name]
        else:
            self.clean = data

    def _is_signal(self, data: Parts, name: str) -> bool:
        """Whether these data are the same signal as before, with less noise."""
        if [array.shape for array in data.values()] != [array.shape for array in self.own.values()]:
            return False
        moved = [path for path in data if not np.array_equal(data[path], self.own[path])]
        if not moved:
            return False
        left, own = (joined({path: parts[path] for path in moved}) for parts in (data, self.own))
        likeness = correlation(left, own)
        # Where noise swamps the signal, it is still the last thing drawn, a number for each point.
        group = self.subject.own["draws"][name]
        is_added_last = len(self.groups) == 1 and group["size"] * group["calls"] == own.size
        return likeness > STILL_ALIKE or (
            is_added_last and bool(np.isfinite(left).all() and left.any())
        )

    def _run(self, mode: str, truth: Parts | None = None, turned: bool = False) -> Log:
        """A run up to the data with the noise in this mode. Normalised noise is left, or
        `turned`."""
        modes = dict.fromkeys(self.off, mode)
        modes |= {name: "mirror" for name in self._mirrored if turned and name in self.groups}
        return self.subject.run(truth=truth, whole=False, draws=modes)

    def without_noise(self, truth: Parts | None = None) -> Parts:
        """The data, from this truth or the script's own. Empty if the run did not reach them."""
        self.last_log = self._run("centre", truth)
        data = self.subject.read(self.last_log, "data")
        if not set(self._mirrored) & set(self.groups):
            return data
        other = self.subject.read(self._run("centre", truth, turned=True), "data")
        return {path: (data[path] + other[path]) / 2 for path in data if path in other}

    @cached_property
    def mean(self) -> Array | None:
        """What the noise adds on average, as `0.1 * random(n)` does. None if that is not known."""
        bare = self.subject.read(self._run("zero"), "data") if self.groups else {}
        if not bare or any(
            np.shape(bare.get(path, ())) != self.clean[path].shape for path in self.paths
        ):
            return None
        clean, left = (joined(self.data_in(parts)) for parts in (self.clean, bare))
        return clean - left if correlation(left, clean) > STILL_ALIKE else None

    def _reaches_only_data(self, groups: list[str]) -> bool:
        """Change the draws and hold the data: the estimate must stay, or nearly."""
        subject, laws = self.subject, self.subject.own["draws"]
        # Mirrored noise has the same norm, which a solver may rightly be told.
        modes = {g: "mirror" if laws[g]["law"].endswith(_SYMMETRIC) else "fresh" for g in groups}
        own = subject.read(subject.own, "estimate")
        pinned = subject.read(subject.run(data=self.own, draws=modes), "estimate")
        if identical(pinned, own):
            return True
        changed = subject.read(subject.run(whole=False, draws=modes), "data")
        through_data = subject.read(subject.run(data=changed), "estimate")
        return _distance(pinned, own) < _SIDE_EFFECT * _distance(through_data, own) < np.inf

    def fresh(self, seed: int) -> Parts:
        """The script's data with new noise. Empty if the run did not reach them."""
        draws = dict.fromkeys(self.groups, "fresh")
        return self.subject.read(self.subject.run(whole=False, draws=draws, seed=seed), "data")

    @cached_property
    def paths(self) -> list[str]:
        """The parts that are data. An object that holds them holds its axes and settings too."""
        if len(self.own) == 1:
            return list(self.own)
        others = [self.clean]
        if "truth" in self.subject.places and not self.groups:
            others.append(self.subject.read(self.subject.nudged_truth, "data"))
        moved = [
            path
            for path, array in self.own.items()
            if any(not np.array_equal(other[path], array) for other in others if path in other)
        ]
        return moved or list(self.own)

    def data_in(self, parts: Parts) -> Parts:
        """Only those of the parts."""
        return {path: parts[path] for path in self.paths}

    def is_poisson(self) -> bool:
        """Whether the data are themselves the Poisson counts."""
        laws = [self.subject.own["draws"][name]["law"] for name in self.groups]
        counts, clean = (joined(self.data_in(parts)) for parts in (self.own, self.clean))
        if laws != ["poisson"] or np.iscomplexobj(counts) or np.any(counts % 1) or clean.min() < 0:
            return False
        # Counts that were scaled, summed or shifted would scatter otherwise.
        scatter = np.sum((counts - clean) ** 2) / np.sum(clean)
        return bool(
            abs(scatter - 1) < 4 * np.sqrt(2 * np.sum(clean**2) + clean.sum()) / clean.sum()
        )

    @cached_property
    def gaussian_widths(self) -> Parts | None:
        """Each point's standard deviation, if the noise is exactly white, normal and added.

        Every draw is set to two standard deviations, up or down at random. Such noise then moves
        each point by the same amount whatever the signs, and no other noise does.
        """
        sizes = [self.subject.own["draws"][name] for name in self.groups]
        drawn = sum(group["size"] * group["calls"] for group in sizes)
        if set(self._mirrored) & set(self.groups) or drawn < sum(
            self.own[p].size for p in self.paths
        ):
            return None
        draws = dict.fromkeys(self.groups, "signs")
        logs = [self.subject.run(whole=False, draws=draws, seed=seed) for seed in (1, 2)]
        first, second = (self.subject.read(log, "data") for log in logs)
        widths = {}
        for path in self.paths if first and second else ():
            clean = self.clean[path]
            moves = np.abs(
                [side for data in (first, second) for side in _sides(data[path] - clean)]
            )
            if (
                not np.isfinite(moves).all()
                or np.ptp(moves, axis=0).max() > _SAME_WIDTH * moves.max()
            ):
                return None
            widths[path] = moves.mean(axis=0) / SIGN_SIZE
        return widths or None

    @cached_property
    def widths(self) -> Parts:
        """Each point's standard deviation, exact or else from a few draws."""
        if self.gaussian_widths:
            return self.gaussian_widths
        if self.is_poisson():
            return {path: np.sqrt(np.maximum(self.clean[path], 1.0)) for path in self.paths}
        draws = [self.own, *filter(None, map(self.fresh, range(1, _DRAWS_FOR_WIDTH)))]
        widths = {}
        for path in self.paths:
            sides = [side for data in draws for side in _sides(data[path] - self.clean[path])]
            widths[path] = _pooled_by_level(np.mean(np.square(sides), axis=0), self.clean[path])
        return widths


def _sides(error: Array) -> list[Array]:
    return [error.real, error.imag] if np.iscomplexobj(error) else [error]


def _pooled_by_level(variance: Array, clean: Array, neighbours: int = 15) -> Array:
    """A few draws give a rough variance, so points with a similar signal share theirs."""
    order = np.argsort(np.abs(clean).ravel(), kind="stable")
    window = np.ones(min(neighbours, order.size))
    pooled = np.empty(order.size)
    pooled[order] = np.convolve(variance.ravel()[order], window, "same")
    pooled[order] /= np.convolve(np.ones(order.size), window, "same")
    return np.sqrt(pooled).reshape(clean.shape)


def _distance(first: Parts, second: Parts) -> float:
    if {p: a.shape for p, a in first.items()} != {p: a.shape for p, a in second.items()}:
        return np.inf
    return float(np.linalg.norm(np.nan_to_num(joined(first) - joined(second))))
