"""Roles as people write them (`fit.x`, `giw@25`), and finding the line of one that has none."""

import ast
import linecache
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from crimecheck.core.errors import CrimecheckError
from crimecheck.detection.judge import MEANINGS, Audit
from crimecheck.detection.scripts.launch import ScriptJob
from crimecheck.detection.scripts.reports import shortened
from crimecheck.tracing.lab.messages import Log, Place
from crimecheck.tracing.record.notebooks import cells

NEEDED = ("data", "truth", "estimate")
ROLES = (*NEEDED, "model")

# `@` also multiplies matrices, but never by one of these.
_WHERE = re.compile(
    r"@\s*(?:(?P<file>[^@]+\.(?:py|ipynb)):)?(?:cell\s*(?P<cell>\d+):)?(?P<line>\d+)\s*$"
)
# Between several expressions, as in `a@3, k@4`. A bare comma only makes a tuple.
_MEMBERS = re.compile(r"(@(?:[^@,;\[]*:)?\d+)\s*,(?![^(]*\))|;")
_NUMBER = re.compile(r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_SQUARE = re.compile(r"\*\*\s*2(?![\d.])")
_EXAMPLES = 'such as "y", "fit.x", "y@25", "y@cell3:2" or "y@helper.py:40"'
_NO_STATEMENT = "No statement on that line ran. Leave out the line, and it is searched for."


class RolesDoNotHold(CrimecheckError):
    """The roles are well written, but do not behave as a truth, its data and its estimate do."""


def parse_role(role: str, text: Any, job: ScriptJob) -> Place:
    """The expression and its place. With no place the line is 0, which asks for a search."""
    if not isinstance(text, str) or not text.strip():
        raise CrimecheckError(
            f"{role} takes an expression in the script's own names, {_EXAMPLES}; got {text!r:.80}."
        )
    if len(members := _MEMBERS.sub(r"\1;", text).strip("; ").split(";")) > 1:
        return _as_one([parse_role(role, member, job) for member in members])
    where = _WHERE.search(text)
    expression = (text[: where.start()] if where else text).strip()
    try:
        ast.parse(expression, mode="eval")
    except (SyntaxError, ValueError):
        raise CrimecheckError(
            f"The {role} {text!r} is no Python expression. Write it {_EXAMPLES}."
        ) from None
    if where is None:
        return {"expression": expression, "file": "", "line": 0}
    file = _file(where["file"], job, role)
    if (file.suffix.lower() == ".ipynb") != bool(where["cell"]) or not int(where["line"]):
        raise CrimecheckError(
            f"The {role} {text!r} names no line of {file.name}. A script's lines are given as "
            '"y@25", and a notebook\'s as "y@cell3:2". Lines and cells count from 1.'
        )
    cell = f"[cell {int(where['cell'])}]" if where["cell"] else ""
    return {"expression": expression, "file": f"{file}{cell}", "line": int(where["line"])}


def _as_one(places: list[Place]) -> Place:
    """A tuple of them, where the last one is made."""
    last = max(places, key=lambda place: (cell_number(place["file"]), place["line"]))
    return last | {"expression": f"({', '.join(place['expression'] for place in places)})"}


def cell_number(file: str) -> int:
    """Of `study.ipynb[cell 3]`; 0 for a script."""
    return int(file.partition("[cell ")[2].removesuffix("]") or 0)


def script_of(job: ScriptJob) -> str:
    """The file that a role with no file of its own lies in."""
    return str(_file(None, job, ""))


def _file(name: str | None, job: ScriptJob, role: str) -> Path:
    """The script itself, or the nearest file of that name to it or to the working folder."""
    scripts = [Path(file.partition("::")[0]).resolve() for file in reversed(job.files)]
    if name is None:
        return scripts[0]
    homes = [scripts[0].parent, Path.cwd()]
    near = [*(script for script in scripts if script.name == name), *(h / name for h in homes)]
    for path in near:
        if path.is_file():
            return path.resolve()
    # A test's modules are usually in a folder beside its own.
    for home in [*homes, scripts[0].parent.parent] if not Path(name).is_absolute() else ():
        for depth in range(4):
            if found := sorted(home.glob("*/" * depth + name)):
                return found[0].resolve()
    raise CrimecheckError(
        f"The {role} lies in {name!r}, but there is no such file near the script."
    )


def is_literal(place: Place) -> bool:
    """Typed numbers are the same at every line, so theirs is not worth naming."""
    return not any(isinstance(part, ast.Name) for part in ast.walk(ast.parse(place["expression"])))


def written(place: Place, job: ScriptJob) -> str:
    """The inverse of `parse_role`."""
    if is_literal(place):
        return str(place["expression"])
    file, _, cell = place["file"].removesuffix("]").partition("[cell ")
    is_script = file == script_of(job)
    where = [*([] if is_script else [file]), *([f"cell{cell}"] if cell else []), str(place["line"])]
    return f"{_text(place)}@{':'.join(where)}"


def _text(place: Place) -> str:
    return place.get("inline", place["expression"])


def location_of_place(place: Place) -> str:
    return shortened(f"{place['file']}:{place['line']}")


def source_up_to(location: str) -> list[str]:
    """The lines of a file as far as `file:line`; of a notebook, from its first cell on."""
    file, _, line = location.rpartition(":")
    notebook, is_cell, _ = file.partition("[cell ")
    if not is_cell:
        linecache.checkcache(file)  # it may have been edited since an earlier audit
        return linecache.getlines(file)[: int(line)]
    lines: list[str] = []
    for cell in cells(notebook) if Path(notebook).is_file() else ():
        if cell.name == file:
            return lines + cell.source.splitlines()[: int(line)]
        lines += cell.source.splitlines()
    return []


def numbers_typed_up_to(location: str) -> list[float]:
    """Without their signs, and without the 2 of a square."""
    source = _SQUARE.sub("", "\n".join(source_up_to(location)))
    return list(map(float, _NUMBER.findall(source)))


def quotes_of(sites: Mapping[str, str]) -> dict[str, str]:
    return {where: "".join(source_up_to(where)[-1:]).strip() for where in sites.values()}


def spelled(place: Place) -> str:
    """For a sentence."""
    where = f" at {location_of_place(place)}" if place["line"] and not is_literal(place) else ""
    return f"`{_text(place)}`{where}"


def require_found(places: Mapping[str, Place], log: Log) -> None:
    """Raise for the first role that gave no numbers in this run."""
    for role, place in places.items():
        visited = any(stop["role"] == role for stop in log["places"])
        stopped = shortened(log["ending"] or "")
        if role not in log["misses"] and visited:
            continue
        unread = f"The {role} {spelled(place)} cannot be read."
        # A script that crashed is the likelier cause, unless the role's own line was reached.
        if stopped and not (place["line"] and visited):
            raise RolesDoNotHold(f"{unread} The script did not get there. {stopped}")
        raise CrimecheckError(f"{unread} {log['misses'].get(role, _NO_STATEMENT)}")


def settle_places(places: Mapping[str, Place], log: Log) -> dict[str, Place]:
    """Give each role that has no line the statement that last changed it, in time for the next.

    Data are what they were when the estimate was made, and the truth when the data were. Of
    several variables with one name, the outermost is meant.
    """
    settled, deadline = dict(places), float("inf")
    order = sorted(places, key=lambda role: {"data": 1, "truth": 2}.get(role, 0))
    for role in order:
        stops = [stop for stop in log["places"] if stop["role"] == role and stop["changed"]]
        outermost = min(stop["depth"] for stop in stops)
        stops = [stop for stop in stops if stop["depth"] == outermost]
        in_time = [stop for stop in stops if stop["changed"] <= deadline]
        stop = max(in_time or stops, key=lambda stop: stop["changed"])
        if not places[role]["line"]:
            settled[role] = places[role] | {"file": stop["file"], "line": stop["line"]}
        if role in ("estimate", "data"):
            deadline = stop["changed"]
    return settled


def completed(
    given: Mapping[str, str], audits: list[Audit], needed: Sequence[str] = NEEDED
) -> dict[str, str]:
    """The given roles, and the rest from the worst validation for which the audit found them."""
    missing = [role for role in needed if role not in given]
    if not missing:
        return dict(given)
    audits = sorted(audits, key=lambda audit: list(MEANINGS).index(audit.verdict))
    candidates = [audit.evidence.roles for audit in audits]
    # A validation that has the roles which were given is the one that is meant.
    names = {role: text.rpartition("@")[0] or text for role, text in given.items()}
    candidates.sort(
        key=lambda found: -sum(found.get(r, "").startswith(f"{n}@") for r, n in names.items())
    )
    for found in candidates:
        if found.keys() >= set(missing):
            proposed = {role: found[role] for role in missing}
            if (
                "truth" in proposed
            ):  # it must be set before the data are made, so it is searched for
                truth, _, where = proposed["truth"].rpartition("@")
                if where == found.get("data", "").rpartition("@")[2]:
                    proposed["truth"] = truth
            return proposed | dict(given)
    best = max(candidates, key=len, default={})
    unknown = [role for role in missing if role not in best]
    seen = ", ".join(f'{role}="{text}"' for role, text in best.items() if role in NEEDED)
    raise CrimecheckError(
        f"The audit could not tell which is the script's {' or '.join(unknown)}. Name "
        f"{'it' if len(unknown) == 1 else 'them'} in the script's own words, {_EXAMPLES}."
        + (f" It found {seen}." if seen else "")
    )
