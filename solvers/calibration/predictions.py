"""The inputs behind a set of readings, with all that is doubtful about them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from crimecheck.core.result import Result
from crimecheck.core.types import Array
from crimecheck.solvers.calibration.inverse import Inverse, lies_within
from crimecheck.solvers.calibration.monte_carlo import simulate

if TYPE_CHECKING:
    import pandas as pd

_CHUNK = 32_768  # readings at a time, which bounds the memory
_SHOWN = 40  # rows that are printed
_UNEVEN = "The scatter of the standards looks uneven, so the intervals may not hold."
MEANINGS = {
    "outside": "beyond the calibrated range; an estimate there is an extrapolation",
    "no-root": "the curve turns, ends or meets your limits before it gives this reading",
    "ambiguous": "several inputs give this reading; say within which limits the input lies",
    "unbounded": "the calibration cannot limit the input on one side, or on either",
    "split": "the interval is in pieces; lower and upper span them all",
}


@dataclass(frozen=True, repr=False, eq=False)
class Predictions(Result):
    """Arrays with an entry for each reading. `estimate` is NaN unless there is exactly one root.

    flags: each name in `MEANINGS` -> the readings to which it applies.
    caution: why the intervals may not hold, as far as the standards' scatter shows; or empty.
    """

    reading: Array
    estimate: Array
    se: Array
    lower: Array
    upper: Array
    flags: dict[str, Array]
    level: float
    interval: str
    # A reading may have any number of each, so the first array says whose each entry is.
    _roots: tuple[Array, ...]
    _pieces: tuple[Array, ...]
    caution: str = ""

    def __len__(self) -> int:
        return len(self.reading)

    @property
    def counts(self) -> dict[str, int]:
        """How many readings have each flag."""
        return {name: int(flag.sum()) for name, flag in self.flags.items()}

    @property
    def sentence(self) -> str:
        if len(self) > 1 or np.isnan(self.estimate[0]):
            found = int(np.isfinite(self.estimate).sum())
            text = f"Readings that give one input: {found:,} of {len(self):,}."
        else:
            estimate, lower, upper = (
                resolved(values[0], self.se[0])
                for values in (self.estimate, self.lower, self.upper)
            )
            text = (
                f"The reading {self.reading[0]:.12g} gives the input {estimate}, between {lower} "
                f"and {upper}."
            )
        return f"{text} {_UNEVEN}" if self.caution else text

    def roots(self, index: int = 0) -> list[float]:
        """Every input at which the curve gives this reading."""
        return [root for (root,) in self._entries(self._roots, index)]

    def pieces(self, index: int = 0) -> list[tuple[float, ...]]:
        """The (lower, upper) of each piece of this reading's interval."""
        return self._entries(self._pieces, index)

    def _entries(self, ragged: tuple[Array, ...], index: int) -> list[tuple[float, ...]]:
        """Those of one reading. Its owners are in order, so they lie together."""
        index = range(len(self))[index]
        where = slice(*ragged[0].searchsorted([index, index + 1]))
        return sorted(zip(*(column[where].tolist() for column in ragged[1:]), strict=True))

    def _columns(self) -> dict[str, Array]:
        return {
            name: getattr(self, name) for name in ("reading", "estimate", "se", "lower", "upper")
        }

    def _flag_names(self) -> Array:
        """For each reading, its flags in one string."""
        # There may be millions of readings, and only 32 combinations: a bit for each flag.
        codes = sum(flag << bit for bit, flag in enumerate(self.flags.values()))
        names = [
            " ".join(name for bit, name in enumerate(self.flags) if code >> bit & 1)
            for code in range(2 ** len(self.flags))
        ]
        return np.asarray(np.array(names, dtype=object)[codes])

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._columns() | {"flags": self._flag_names()})

    def to_dict(self) -> dict[str, Any]:
        columns = {name: values.tolist() for name, values in self._columns().items()}
        records = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        for record, flags in zip(records, self._flag_names(), strict=True):
            record |= {"flags": flags.split(), "roots": [], "pieces": []}
        for index, root in sorted(zip(*(column.tolist() for column in self._roots), strict=True)):
            records[index]["roots"].append(root)
        for index, *ends in zip(*(column.tolist() for column in self._pieces), strict=True):
            records[index]["pieces"].append(ends)
        head = {"level": self.level, "interval": self.interval, "counts": self.counts}
        return head | {"caution": self.caution, "predictions": records}

    def describe(self) -> list[Any]:
        table = self.to_frame().head(_SHOWN)
        for name in ("estimate", "lower", "upper"):
            table[name] = list(map(resolved, table[name], table["se"]))
        table["reading"] = [f"{value:.12g}" for value in table["reading"]]
        more = f" (the first {_SHOWN} of {len(self):,})" if len(self) > _SHOWN else ""
        notes = [
            f"{name}, {count:,} of {len(self):,}: {MEANINGS[name]}."
            for name, count in self.counts.items()
            if count
        ]
        for index, reading in enumerate(table["reading"]):
            if self.flags["ambiguous"][index]:
                roots = ", ".join(f"{root:.7g}" for root in self.roots(index))
                notes.append(f"  Reading {reading}: roots at {roots}")
            if self.flags["split"][index]:
                pieces = " and ".join(
                    f"[{low:.7g}, {high:.7g}]" for low, high in self.pieces(index)
                )
                notes.append(f"  Reading {reading}: the interval is {pieces}")
        head = f"Inputs, with {100 * self.level:g}% {self.interval} intervals{more}:"
        blocks = [head, table, "\n".join(notes)] if notes else [head, table.drop(columns="flags")]
        return [*blocks, _UNEVEN] if self.caution else blocks


def resolved(value: float, error: float) -> str:
    """`value` to seven digits, or to as many more as its standard error resolves."""
    if np.isnan(value):
        return "–"
    needed = np.log10(abs(value) / error) + 3 if 0 < error < abs(value) < np.inf else 0
    return f"{value:.{int(np.clip(needed, 7, 15))}g}"


def predict(inverse: Inverse, readings: Array) -> Predictions:
    """Invert the readings: all on one curve, or one on each curve."""
    count, step = len(readings), _CHUNK if len(inverse.curves) == 1 else len(readings)
    with np.errstate(all="ignore"):
        chunks = [_chunk(inverse, readings[at : at + step], at) for at in range(0, count, step)]
    estimate, se, *ragged = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    roots, pieces = tuple(ragged[:2]), tuple(ragged[2:])
    root_count, piece_count = (
        np.bincount(owners, minlength=count) for owners in (roots[0], pieces[0])
    )
    lower, upper = np.full(count, np.nan), np.full(count, np.nan)
    np.fmin.at(lower, pieces[0], pieces[1])
    np.fmax.at(upper, pieces[0], pieces[2])
    in_range = roots[0][lies_within(roots[1], inverse.curves.range)]
    flags = {
        "outside": np.bincount(in_range, minlength=count) == 0,
        "no-root": root_count == 0,
        "ambiguous": root_count > 1,
        "unbounded": np.isinf(lower) | np.isinf(upper),
        "split": piece_count > 1,
    }
    level, interval = inverse.question.level, inverse.question.interval
    return Predictions(readings, estimate, se, lower, upper, flags, level, interval, roots, pieces)


def _chunk(inverse: Inverse, y: Array, offset: int) -> tuple[Array, ...]:
    """Estimates and their errors; each root with its reading; each piece with its reading."""
    which, root = inverse.roots(y)
    order = np.argsort(which, kind="stable")
    which, root = which[order], root[order]
    single = (np.bincount(which, minlength=len(y)) == 1)[which]
    rows, found = which[single], root[single]
    estimate, se = np.full(len(y), np.nan), np.full(len(y), np.nan)
    estimate[rows], se[rows] = found, inverse.standard_error(found, rows)
    if inverse.question.interval == "inversion":
        rows, lower, upper = inverse.pieces(y, (which, root))
    elif inverse.question.interval == "wald":
        lower, upper = (found + side * inverse.critical * se[rows] for side in (-1, 1))
    else:
        curve_of = rows if len(inverse.curves) > 1 else 0 * rows
        cases = zip(y[rows], found, curve_of, strict=True)
        lower, upper = np.reshape([simulate(inverse, *case).interval for case in cases], (-1, 2)).T
    if inverse.question.within:
        lower, upper = lower.clip(*inverse.question.within), upper.clip(*inverse.question.within)
    return estimate, se, which + offset, root, rows + offset, lower, upper
