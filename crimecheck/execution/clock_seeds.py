"""External programs that seed themselves from the clock, as `srand(time(0))` does.

All the calls within one second then give the same data. Such a program looks deterministic, or
repeats its replicates, and either way the spread of a run would be too small.
"""

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.core.irregular import same_data
from crimecheck.core.program import Program
from crimecheck.core.types import Data
from crimecheck.execution.hidden_randomness import objects_near

# Finding out takes up to a second, so only programs whose text or symbols have both are tried.
_SEEDS, _CLOCK = re.compile(rb"srand|seed", re.I), re.compile(rb"time|clock", re.I)
_LARGEST_READ = 50_000_000  # bytes
_PAST_THE_TICK = 0.02  # seconds: C's `time` lags the finer clock a little
_cleared: set[str] = set()  # the programs that have been tried in this process


def refuse_clock_seeds(function: Any, first: Data, again: Callable[[], Data]) -> None:
    """Raise if `function`, which gave `first`, gives other data in a later second, twice alike."""
    programs = [item for item in objects_near([function]) if type(item) is Program]
    names = {f"{program!r} {program.digest()}" for program in programs if _may_use_clock(program)}
    if names <= _cleared:
        return
    time.sleep(1 - time.time() % 1 + _PAST_THE_TICK)
    if not same_data(first, later := again()) and same_data(later, again()):
        raise CrimecheckError(
            f"{programs[0].__name__} gives the same data within one second and other data in the "
            "next, so it seeds itself from the clock, and replicates would repeat. Put {seed} in "
            "its command, and seed it from that."
        )
    _cleared.update(names)


def _may_use_clock(program: Program) -> bool:
    """By its scripts and the words of its command, or else by its executable."""
    executable, *words = program.command
    files = [word for word in words if isinstance(word, Path) and word.is_file()]
    texts = [word.encode(errors="replace") for word in words if isinstance(word, str)]
    if "-c" not in words and "-e" not in words:  # which give an interpreter its code
        files += [Path(executable)] if program.__name__ == Path(executable).name else []
    texts += [file.read_bytes() for file in files if file.stat().st_size < _LARGEST_READ]
    return any(_SEEDS.search(text) and _CLOCK.search(text) for text in texts)
