"""Roles: expressions in the script's own names, read or set just after a statement has run."""

from __future__ import annotations

import ast
import builtins
import difflib
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from crimecheck.tracing.lab.frames import scope_of, stack
from crimecheck.tracing.lab.messages import Parts, Plan
from crimecheck.tracing.lab.parts import parts_of, with_parts
from crimecheck.tracing.lab.syntax import compiled, items_of, names_in, names_of
from crimecheck.tracing.values import fingerprint

_MOST_VISITS = 20_000  # that are read one by one, or looked at in a search
DEEPEST = 5  # steps into an object, as to the coefficients in the last stage of a pipeline
_MOST_NAMES = 40  # in a message


class Roles:
    """Reads and sets the roles of one run."""

    def __init__(self, plan: Plan, bound_names: Callable[[], set[str]]) -> None:
        self.places = plan.get("roles", {})
        self.values, self.every_visit = plan.get("values", {}), plan.get("every_visit", [])
        self.unread = plan.get("unread", [])
        self.bound_names = bound_names  # all that the user's files bind, for a role never found
        self.readings: dict[str, list[Parts]] = {}
        self.visits = dict.fromkeys(self.places, 0)
        self.unset: dict[str, str] = {}
        self.rebound: dict[str, Any] = {}  # for the planted code, after a role was set
        self._misses: dict[str, str] = {}
        self._stops: dict[tuple[str, str, int], dict[str, Any]] = {}
        self._latest: dict[tuple[str, int], Any] = {}
        self._clock = 0

    def visit(
        self, frame: Any, role: str, file: str, line: int, updates: bool, local: list[str]
    ) -> bool:
        """Returns whether the role was set, and the `local` variables are to be bound again."""
        self._clock += 1
        stop = self._stops.get((role, file, line))
        if stop is None:
            stop = {"role": role, "file": file, "line": line, "updates": updates}
            stop.update(depth=len(list(stack(frame))), visits=0, changed=0)
            self._stops[role, file, line] = stop
        stop["visits"] += 1
        if not self.places[role]["line"]:
            self._search(role, stop, frame)
            return False
        new = self.values.get(role, {}).get(str(self.visits[role]))
        is_read = role not in self.unread
        scope = scope_of(frame) if is_read or new is not None else {}
        was_set = new is not None and self._set(role, new, frame, scope, local)
        self.visits[role] += 1
        stop["changed"] = self._clock
        if is_read and (parts := self._read(role, scope)):
            kept = self.readings.setdefault(role, [])
            if role not in self.every_visit or len(kept) >= _MOST_VISITS:
                kept.clear()
            kept.append({path: array.copy() for path, array in parts.items()})
        return was_set

    def _search(self, role: str, stop: dict[str, Any], frame: Any) -> None:
        """Note when this statement last changed the role's value."""
        if stop["visits"] <= _MOST_VISITS and (parts := self._read(role, scope_of(frame))):
            marks = [(path, fingerprint(array)) for path, array in parts.items()]
            if self._latest.get((role, stop["depth"])) != marks:
                self._latest[role, stop["depth"]], stop["changed"] = marks, self._clock

    def _read(self, role: str, scope: dict[str, Any]) -> Parts:
        """The numbers in a role. Empty, with the reason noted, if it has none here."""
        if "numpy" not in sys.modules:  # the script may do without it, but numbers travel as arrays
            importlib.import_module("numpy")
        parts: Parts = {}
        for item in items_of(self.places[role]["expression"]):
            try:
                value = eval(compiled(item), scope)
            except Exception as error:
                self._miss(role, error, item, scope)
                return {}
            if not (found := parts_of(value, item) or parts_of(value, item, DEEPEST)):
                advice = f" Name its values, such as `{item}(x)`." if callable(value) else ""
                what = type(value).__name__
                self._misses[role] = f"`{item}` is a {what}, with no numbers in it.{advice}"
            parts.update(found)
        return parts

    def _miss(self, role: str, error: Exception, item: str, scope: dict[str, Any]) -> None:
        """Keep the first reason. In a search, a name that is not yet bound is no surprise."""
        is_search = not self.places[role]["line"]
        if role not in self._misses and not (is_search and isinstance(error, NameError)):
            self._misses[role] = why_missing(error, item, scope)

    def _set(
        self, role: str, new: Parts, frame: Any, scope: dict[str, Any], local: list[str]
    ) -> bool:
        """Put numbers into a role, and return whether that worked."""
        try:
            for item in items_of(self.places[role]["expression"]):
                is_name = item.isidentifier()
                is_global = is_name and item not in local and item not in _variables(frame)
                # A variable of an enclosing function cannot be bound from here.
                is_enclosed = is_name and not is_global and item not in local
                assign(item, new, scope, is_enclosed or self.places[role].get("in_place", False))
                if is_global:
                    frame.f_globals[item] = scope[item]
            self.rebound = {name: scope[name] for name in local}
        except Exception as error:
            self.unset[role] = f"{type(error).__name__}: {error}"
            return False
        return True

    def log(self) -> dict[str, Any]:
        """This run's part of the log."""
        found = {stop["role"] for stop in self._stops.values() if stop["changed"]}
        misses = {}
        for role, place in self.places.items():
            if role in self.readings or (not place["line"] and role in found):
                continue
            if role in self._misses:
                misses[role] = self._misses[role]
            elif not place["line"]:
                names = self.bound_names()
                unknown = names_of(place["expression"]) - names - vars(builtins).keys()
                misses[role] = _no_such(min(unknown), names) if unknown else "It was never given."
        places = list(self._stops.values())
        return {"readings": self.readings, "visits": self.visits, "unset": self.unset} | {
            "places": places,
            "misses": misses,
        }


def _variables(frame: Any) -> tuple[str, ...]:
    return (*frame.f_code.co_freevars, *frame.f_code.co_varnames)


def assign(item: str, new: Parts, scope: dict[str, Any], in_place: bool = False) -> None:
    """Put numbers into what the expression names. Raises if it is nothing that can be assigned."""
    old = eval(compiled(item), scope)
    value = with_parts(old, new, item, in_place)
    if value is old:
        return
    if in_place:
        raise TypeError(f"`{item}` cannot be changed at this line")
    try:
        exec(f"{item} = _lab_value", scope, scope | {"_lab_value": value})
    except (AttributeError, SyntaxError, TypeError):  # a property, a call or a tuple's item
        assign(item, new, scope, in_place=True)
    if item.isidentifier():
        scope[item] = value


def why_missing(error: Exception, expression: str, scope: dict[str, Any]) -> str:
    """Why an expression has no value, with the names that exist in its place."""
    tree = ast.parse(expression.strip(), mode="eval")
    if unknown := names_in(tree, ast.Load) - scope.keys() - vars(builtins).keys():
        shown = {name for name, value in scope.items() if not isinstance(value, types.ModuleType)}
        return _no_such(min(unknown), shown)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            try:
                owner = eval(ast.unparse(node.value), scope)
            except Exception:  # the fault lies further in
                continue
            if isinstance(node, ast.Attribute) and not hasattr(owner, node.attr):
                return _no_such(node.attr, set(dir(owner)), f"in `{ast.unparse(node.value)}`")
            if isinstance(error, KeyError) and isinstance(owner, dict):
                keys = set(map(str, owner))
                return _no_such(str(error.args[0]), keys, f"in `{ast.unparse(node.value)}`")
    return f"It raised {type(error).__name__}: {error}."


def _no_such(name: str, known: set[str], where: str = "there") -> str:
    names = sorted(word for word in known if not word.startswith("_"))
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean `{close[0]}`?" if close else ""
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    listed = ", ".join(names[:_MOST_NAMES]) or "none"
    return f"There is no `{name}` {where}.{hint} The names {where}: {listed}{more}."
