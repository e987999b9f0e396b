"""What a report is made of, whichever format it is written in. All text here is plain text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from crimecheck.runner.marks import NOT_ASKED, Mark

OVERVIEW_KEY = (
    "The rms error and the coverage are those of the worst parameter. The twin is the same study "
    "with data from the solver's own model."
)
_LAMBDA = "<lambda>"


@dataclass(frozen=True)
class Picture:
    """A figure, and what to see in it."""

    figure: Figure
    caption: str


@dataclass(frozen=True)
class Code:
    """Source lines or a command, with where they are from."""

    text: str
    label: str = ""


@dataclass(frozen=True)
class Heading:
    """What follows, up to the next heading, is folded away under this one unless `is_open`."""

    text: str
    is_open: bool = False


@dataclass(frozen=True)
class Section:
    """One subject: the answer, then its blocks.

    Attributes
    ----------
    title, sentence
        What it is about, and what came out.
    blocks
        Each is a sentence, a DataFrame, a `Heading`, a `Picture`, `Sketches`, `Code`, or a finding:
        anything with a `rule`, a `message` and a `location`. The main picture comes first.
    badge, tone
        A word beside the title, and its colour: "passed", "failed" or "undecided".
    marks
        The answers to the two questions, where they apply.
    scores
        Heading -> text, for its row in the table that opens a page of many sections.
    """

    title: str
    sentence: str = ""
    blocks: Iterable[Any] = field(default_factory=list)
    badge: str = ""
    tone: str = ""
    marks: Sequence[Mark] = ()
    scores: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A scenario with no name takes its generator's, and a lambda's means nothing to a reader.
        if self.title.startswith(_LAMBDA):
            object.__setattr__(self, "title", self.title.replace(_LAMBDA, "Unnamed scenario", 1))

    def pictures(self) -> Iterator[Picture]:
        """In the page's order, so the main one is first."""
        return (block for block in self.blocks if isinstance(block, Picture))

    def tables(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each table that has rows, with the heading that it stands under, if any."""
        heading = ""
        for block in self.blocks:
            if isinstance(block, Heading):
                heading = block.text
            elif isinstance(block, pd.DataFrame) and len(block):
                yield heading, block

    def answers(self) -> str:
        """What the marks and the sentence say, as one paragraph for a caption."""
        reasons = [mark.reason for mark in self.marks if mark.answer != NOT_ASKED]
        return " ".join(filter(None, [self.sentence, *reasons]))


def overview(sections: Sequence[Section]) -> pd.DataFrame:
    """A row for each section that has an answer, by its place; none unless there are several.

    A cell is text, or a `Mark`.
    """
    rows = {}
    for place, section in enumerate(sections):
        if section.marks or section.badge:
            rows[place] = {"": section.title} | {mark.question: mark for mark in section.marks}
            if section.badge:
                rows[place][" "] = Mark("", section.badge, section.tone)
            rows[place] |= section.scores
    if len(rows) < 2:
        return pd.DataFrame()
    return pd.DataFrame(list(rows.values()), index=list(rows)).fillna("")
