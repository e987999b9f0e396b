"""What an undecided audit hands over: the likely roles, and the command that names them."""

import os
import shlex
from typing import NamedTuple

from crimecheck.detection.scripts.launch import ScriptJob
from crimecheck.detection.scripts.targets import target_of_test

_ROLES = ("data", "truth", "estimate", "model")
_BLANK = "EXPR"


class Handover(NamedTuple):
    """`name` is that of a test, or of the scripts. Without a `job`, it is taken as the target."""

    name: str
    job: ScriptJob | None

    def notes(self, roles: dict[str, str], both_sides: list[str]) -> list[str]:
        """What a reader needs to settle the case."""
        notes = []
        if roles:
            listed = ", ".join(f"{role} `{roles[role]}`" for role in _ROLES if role in roles)
            notes.append(f"The likely roles: {listed}.")
        if both_sides:
            notes.append(
                f"These served both the simulation and the solver: {', '.join(both_sides)}."
            )
        # With no truth, δ is what the best fit leaves.
        given = {
            role: roles.get(role, _BLANK) for role in _ROLES if role in roles or role != "truth"
        }
        todo = "run"
        if _BLANK in given.values():
            todo = (
                f"fill in each {_BLANK}. The model is the solver's own, written for the estimate "
                "or the truth, as in `A @ x`"
            )
        return [*notes, f"To settle it, check the roles and {todo}:\n  {self._command(given)}"]

    def _command(self, roles: dict[str, str]) -> str:
        """It runs from the folder in which this audit did."""
        job, targets, rest = self.job, self.name.split(" + "), []
        if job is not None:
            targets = [_nearby(target_of_test(self.name, job.files))] if job.tests else [*job.files]
            rest += ["--python", job.python] if job.python else []
            rest += ["--", *job.arguments] if job.arguments else []
        options = [word for role, text in roles.items() for word in (f"--{role}", text)]
        return shlex.join(["crimecheck", "audit", *targets, *options, *rest])


def _nearby(target: str) -> str:
    return target.removeprefix(f"{os.getcwd()}{os.sep}")  # noqa: PTH109 (it is text)
