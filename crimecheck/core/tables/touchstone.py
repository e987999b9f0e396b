"""A network analyser's Touchstone file (.s1p, .s2p, ...), rewritten as an ordinary table.

Its columns have no names, but its option line, such as "# GHz S RI R 50", says what they are. With
three ports or more, the record of one frequency runs over several lines.
"""

import re
from collections.abc import Iterable
from itertools import product

from crimecheck.core.errors import CrimecheckError

SUFFIX = re.compile(r"\.s([1-9]\d?)p", re.I)

_UNITS = {"HZ": "Hz", "KHZ": "kHz", "MHZ": "MHz", "GHZ": "GHz"}
# The names of the two columns that hold one complex number, in each of the formats.
_PAIRS = {"RI": ("Re{}", "Im{}"), "MA": ("mag{}", "ang{}"), "DB": ("{} (dB)", "ang{}")}
_NOISE_NAMES = ["NFmin (dB)", "magGopt", "angGopt", "Rn"]


def as_table(text: str, ports: int, source: str) -> str:
    """The records as rows under a line of names, each on the line where it began.

    A two-port's noise parameters become a second block.
    """
    lines = [line.partition("!")[0].strip() for line in text.split("\n")]
    option_line = next((at for at, line in enumerate(lines) if line.startswith("#")), None)
    if option_line is None:
        return text  # it is not Touchstone after all
    keywords = {
        found[1].lower(): (at, found[2].strip().lower())
        for at, line in enumerate(lines)
        if (found := re.match(r"\[(.+?)\](.*)", line))  # version 2 of the format has these
    }
    names = _names(lines[option_line], ports, {key: value for key, (_, value) in keywords.items()})
    start = keywords.get("network data", (option_line, ""))[0]
    rows = [""] * len(lines)
    rows[start] = "\t".join(names)
    record: list[str] = []
    for at in range(start + 1, len(lines)):
        if lines[at][:1] in ("", "#", "["):
            continue
        if not record:
            start = at
            if ports == 2 and _is_noise(lines[later] for later in range(at, len(lines))):
                noise = [line.split() for line in lines[at:] if not line.startswith("[")]
                rows[at:] = map("\t".join, [[names[0], *_NOISE_NAMES], *noise])
                break
        record += lines[at].split()
        if len(record) == len(names):
            rows[start], record = "\t".join(record), []
    if record:
        raise CrimecheckError(
            f"{source}, line {start + 1}: a record of {ports} ports has {len(names)} numbers, and "
            "this one has not."
        )
    return "\n".join(rows)


def _is_noise(lines: Iterable[str]) -> bool:
    """Whether these last lines are all noise parameters: a frequency and four numbers."""
    widths = (len(line.split()) for line in lines if line[:1] not in ("", "["))
    return all(width == 1 + len(_NOISE_NAMES) for width in widths)


def _names(option_line: str, ports: int, keywords: dict[str, str]) -> list[str]:
    """What the option line leaves out has the format's default: GHz, S and MA."""
    options = option_line.lstrip("#").upper().split()
    unit = next((_UNITS[word] for word in options if word in _UNITS), "GHz")
    pair = next((_PAIRS[word] for word in options if word in _PAIRS), _PAIRS["MA"])
    kind = next((word for word in options if word in ("Y", "Z", "G", "H")), "S")
    entries = list(product(range(1, ports + 1), repeat=2))
    if keywords.get("matrix format") == "lower":
        entries = [(row, column) for row, column in entries if column <= row]
    elif keywords.get("matrix format") == "upper":
        entries = [(row, column) for row, column in entries if column >= row]
    elif ports == 2 and keywords.get("two-port data order") != "12_21":
        entries = [(row, column) for column, row in entries]  # 11, 21, 12, 22
    between = "" if ports < 10 else ","
    labels = [f"{kind}{row}{between}{column}" for row, column in entries]
    return [f"freq ({unit})", *(part.format(label) for label in labels for part in pair)]
