"""Which runs are of one study, and so form a history."""

import ast
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

_LONGEST_KNOB = 2000  # characters; a longer value is kept as its type alone


@dataclass(frozen=True)
class StudyKey:
    """A scenario with its knobs and its solver. A solver stays itself when its code is edited.

    label: the name, the knobs and any `--solver`, as people see them.
    solver_target: the `file.py::function` that `--solver` named.
    solver_name: None where it was not recorded.
    own_solver: whether a scenario function chose the solver. If that function comes to choose
        another, it is still the same study, and the change is one to be judged.
    """

    name: str
    label: str
    solver_target: str | None = None
    solver_name: str | None = None
    own_solver: bool = False

    def has_solver_of(self, other: "StudyKey") -> bool:
        """False only where the two are known to differ."""
        if self.solver_target or other.solver_target:
            return self.solver_target == other.solver_target
        if self.own_solver and other.own_solver and self.label == other.label:
            return True
        return None in (self.solver_name, other.solver_name) or (
            self.solver_name == other.solver_name
        )

    def is_study_of(self, other: "StudyKey") -> bool:
        return self.label == other.label and self.has_solver_of(other)

    def label_among(self, others: "list[StudyKey]") -> str:
        """The label, with the solver's name if another study has that label too."""
        if any(other.label == self.label and not self.has_solver_of(other) for other in others):
            return f"{self.label} ({self.solver_name})"
        return self.label


def label_of(name: str, knobs: dict[str, str], solver: str | None) -> str:
    """As on a command line: `ring/exact n=200 --solver mine.py::fit`."""
    words = [name, *(f"{knob}={text}" for knob, text in sorted(knobs.items()))]
    return " ".join(words + ([f"--solver {solver}"] if solver else []))


def knob_text(value: Any) -> str:
    """A knob's value as the text that `--set` takes, and the same in every process."""
    plain = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    text = re.sub(r" at 0x\w+", "", repr(plain))
    return text if len(text) <= _LONGEST_KNOB else f"<{type(value).__name__}>"


def knob_value(text: str) -> Any:
    """Raises ValueError for what was no plain value, such as a function."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, RecursionError):
        return float(text)  # inf and nan are not literals
