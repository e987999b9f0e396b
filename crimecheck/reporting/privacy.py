"""A report is made to be sent to others, so it names no folder of this machine, and no user.

Paths come from anywhere: findings, error messages, knobs, waivers, quoted source. So they are taken
out last, from each text as it is written, and not where they came in.
"""

import contextlib
import getpass
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

# Matplotlib loads only where a figure is cleaned: `crimecheck compare` cleans nothing but text.
if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure
    from matplotlib.text import Text

# Anybody's home folder, however it is reached. On Windows its name may hold spaces.
_HOMES = re.compile(
    r"""(?<!\w)[A-Za-z]:[\\/]+Users[\\/]+(?:[^\\/:'"\n]+(?=[\\/])|[^\\/:'"\s]+)"""
    r"""|(?<![\w/])(?:(?:\.\./)+|/)(?:home|Users)/[^\s/'"]+"""
)
# The folders of an absolute path: on a drive or a share, in quotes, or from /.
_FOLDERS = re.compile(
    r"""(?<![\w.])(?:[A-Za-z]:[\\/]+|\\{2,})(?:[^\\/:'"\n]+[\\/]+)+"""
    r"""|(?<=['"])/[^\s/'"][^'"\n]*/(?=[^/'"\n]*['"])"""
    r"""|(?<![\w./<)\]~%])/(?:[^\s/'"]+(?<!:)/(?:[^\s/'",;:]+ (?=[^\s/'",;:]+/))?)+"""
)
# Accounts that name nobody, and are words that a report uses.
_IMPERSONAL = frozenset({"root", "user", "admin", "runner", "test", "guest", "data", "model"})
# A shorter name ("max", "ed") may be a parameter's too, and goes only from paths and addresses.
_SHORTEST_DISTINCT_NAME = 5


def shareable(text: str) -> str:
    """`text` with no absolute path and no user name.

    A path in the working folder becomes relative, so that a quoted command still runs. Any other
    is cut down to its file.

    >>> shareable("No such file: '/srv/scans/night 2/a.npy'")
    "No such file: 'a.npy'"
    """
    return cleaner()(text)


def cleaner() -> Callable[[str], str]:
    """`shareable`, for many texts: it asks the system once where we are, and who."""
    folder = user = ""
    with contextlib.suppress(OSError, KeyError, ImportError):  # a container may have neither
        folder = str(Path.cwd())
        user = getpass.getuser()
    home = os.path.expanduser("~")  # noqa: PTH111 (pathlib raises where there is none)
    return _cleaner(folder, home, user)


@lru_cache(maxsize=4)
def _cleaner(folder: str, home: str, user: str) -> Callable[[str], str]:
    def start_of_path(path: str) -> str:
        # In a repr, Windows' backslashes are doubled.
        return r"(?:file://)?" + r"[\\/]+".join(map(re.escape, re.split(r"[\\/]+", path)))

    steps: list[tuple[re.Pattern[str], str]] = []
    if len(Path(folder).parts) > 2:
        steps.append((re.compile(rf"(?<![\w./]){start_of_path(folder)}[\\/]+"), ""))
    if len(Path(home).parts) > 2:
        steps.append((re.compile(rf"(?<![\w./]){start_of_path(home)}(?![\w.-])"), "\0"))
    steps += [(re.compile("file://(?=/)"), ""), (_HOMES, "\0")]
    # A home has become \0. With more after it, it is the first folder of an absolute path.
    steps += [(re.compile(r"\0(?=\\)"), r"C:\\~"), (re.compile(r"\0(?=/)"), "/~")]
    steps += [(re.compile(r"\0"), "~"), (_FOLDERS, "")]
    if user and user.lower() not in _IMPERSONAL:
        name = re.escape(user)
        anywhere = rf"(?<![^\W_]){name}(?![^\W_])"
        in_paths = rf"(?:(?<=[\\/~])|(?<=-of-)){name}\b|\b{name}(?=[\\/@])"
        distinct = len(user) >= _SHORTEST_DISTINCT_NAME
        steps.append((re.compile(anywhere if distinct else in_paths, re.IGNORECASE), "user"))

    @lru_cache(maxsize=4096)
    def clean(text: str) -> str:
        text = text.replace("\0", " ")
        for pattern, replacement in steps:
            text = pattern.sub(replacement, text)
        return text

    return clean


def make_shareable(figure: "Figure") -> "Figure":
    """Clean the figure's titles, labels and legends, in place."""
    from matplotlib.category import StrCategoryFormatter
    from matplotlib.ticker import FixedFormatter, FuncFormatter

    word_ticks = (FixedFormatter, FuncFormatter, StrCategoryFormatter)  # the rest write numbers
    clean = cleaner()
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            # Tick labels are made anew at each drawing, so they must be fixed to stay clean.
            if isinstance(axis.get_major_formatter(), word_ticks):
                labels = [label.get_text() for label in axis.get_ticklabels()]
                if (cleaned := list(map(clean, labels))) != labels:
                    axis.set_ticks(axis.get_ticklocs(), cleaned)
    for text in _texts_in(figure):
        text.set_text(clean(text.get_text()))
    return figure


def _texts_in(artist: "Artist") -> Iterator["Text"]:
    """All but the tick labels, which it would take as long to make as to draw the figure."""
    from matplotlib.axis import Axis
    from matplotlib.text import Text

    if isinstance(artist, Text):
        yield artist
    for child in [artist.label] if isinstance(artist, Axis) else artist.get_children():
        yield from _texts_in(child)
