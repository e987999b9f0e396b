"""Numbers as people read them: +1.54% ± 0.01, and 130 µs."""

import math

# More decimals than this, or a number past a million, is easier to read with an exponent.
_MOST_DECIMALS = 6
_LARGEST_PLAIN = 1e6
# An error this many digits below its value is rounding. A wavelength may well be known to nine
# digits, but nobody reads so many in a percentage.
_MOST_DIGITS, _MOST_DIGITS_IN_PERCENT = 11, 6


def titled(text: str) -> str:
    """Text that opens with a scenario's name. A lambda's is only a key for stores."""
    return text.replace("<lambda>", "Unnamed scenario", 1) if text.startswith("<lambda>") else text


def number(value: float) -> str:
    """To four digits; a dash if it is missing."""
    return "–" if math.isnan(value) else f"{value:.4g}"


def plus_minus(value: float, error: float, *, percent: bool = False, signed: bool = False) -> str:
    """`value ± error`, to the error's first digit.

    >>> plus_minus(0.015412, 0.00011, percent=True, signed=True)
    '+1.54% ± 0.01'
    """
    if math.isnan(value):
        return "–"
    unit, sign = "%" if percent else "", "+" if signed else ""
    if percent:
        value, error = 100 * value, 100 * error
    most = _MOST_DIGITS_IN_PERCENT if percent else _MOST_DIGITS
    if not (math.isfinite(value) and abs(value) * 10.0**-most < error < math.inf):
        return f"{value:{sign}.4g}{unit}"
    error = float(f"{error:.0e}")
    last = math.floor(math.log10(error))
    if -last <= _MOST_DECIMALS and max(abs(value), error) < _LARGEST_PLAIN:
        decimals = max(-last, 0)
        sign = sign if round(value, decimals) else "z"  # what rounds to zero has no sign
        return f"{value:{sign}.{decimals}f}{unit} ± {error:.{decimals}f}"
    digits = max(math.floor(math.log10(abs(value) or error)) - last, 0)
    return f"{value:{sign}.{digits}e}{unit} ± {error:.0e}"


def share(value: float) -> str:
    """A percentage that is rounded to neither 0% nor 100% unless it is that."""
    if 0 < value < 0.01:
        return f"{100 * value:.1g}%"
    return f"{min(value, 0.999):.1%}" if 0.99 < value < 1 else f"{value:.0%}"


def percentage(value: float) -> str:
    """A ratio of any size in percent, to two digits or the nearest whole one."""
    return f"{value:,.0%}" if abs(value) >= 0.1 else f"{100 * value:.2g}%"


def duration(seconds: float) -> str:
    """To two digits, in the unit that suits."""
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{number(float(f'{seconds / size:.2g}'))} {unit}"
    return f"{number(float(f'{seconds / 1e-6:.2g}'))} µs"
