"""What an analysis may need of a scenario, and what it says when the scenario cannot give it."""

import enum

from crimecheck.core.errors import CrimecheckError


class NotApplicable(CrimecheckError):
    """This analysis cannot be made of this kind of scenario. The message says why."""


class Need(enum.Enum):
    """Each value ends the sentence that begins with the analysis's name."""

    DETERMINISTIC = (
        "needs the data that the generator makes with no noise, but this generator is random: it "
        "gives other data on each call. Give it as its mean, with its randomness in noise=; or use "
        "run, sweep, breakdown or the assertions, which take any simulator."
    )
    REGULAR = (
        "needs data that are finite arrays of one shape, but these vary in length, have gaps or "
        "are not arrays. Bin or pad them; or use run, sweep, breakdown or the assertions, which "
        "take any data."
    )
    ANY_TRUTH = (
        "calls the generator at truths of its own choosing, but stored simulations have data only "
        "at their own truths. Use run or the assertions, or give the simulator itself."
    )
