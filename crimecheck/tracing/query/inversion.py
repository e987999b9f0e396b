"""One inversion and what was learnt of it, on its way to the judge."""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import CodeType
from typing import Any

from crimecheck.tracing.query.history import RESHAPING, Data, TruthComparison
from crimecheck.tracing.query.similarity import EXACT, norm, spread
from crimecheck.tracing.record.tape import Node, Region, Site, ancestors, in_order

Function = tuple[str, int, str]  # file, line and name


class Inversion:
    """`results` are the nodes that came of the inversion."""

    def __init__(self, site: Site, key: Any, data: Data, results: set[Node]) -> None:
        self.site, self.key, self.data, self.results = site, key, data, results
        self.comparisons: list[TruthComparison] = []
        self.findings: list[tuple[str, str, str]] = []
        self.notes: list[str] = []
        self.mismatch: tuple[float, float | None] | None = None
        self.no_validation: str | None = None
        self.shared: list[Function] = []
        self.made = made_at(data)
        self.absorbed: float | None = None
        self.is_fit = False
        self.resembles_truth = False
        self.rough = False  # the mismatch is that of one trial, or of a part of the model
        self.indirect = False  # it is that of a result, or of a guess at the library's operator

    def find(self, rule: str, message: str, location: str) -> None:
        if all(rule != each[0] for each in self.findings):
            self.findings.append((rule, message, location))

    def size_of(self, delta: Any, data: Data | None = None) -> tuple[float, float | None]:
        data = data or self.data
        sigma, size = data.sigma, norm(delta)
        return size / (spread(data.clean) or math.inf), size / sigma if sigma else None

    def measure(self, delta: Any) -> None:
        self.mismatch = self.size_of(delta)

    @property
    def same_numbers(self) -> bool:
        return self.mismatch is not None and same_numbers(*self.mismatch)

    @property
    def measured(self) -> bool:
        return self.same_numbers or not (self.mismatch is None or self.rough or self.indirect)

    def share(self, functions: list[Function]) -> None:
        self.shared = functions
        if functions:
            file, line, name = functions[0]
            message = (
                f"{name}() computes both the data and the solver's prediction, so an error in it "
                "would cancel. Make the data with other code."
            )
            self.find("shared-code", message, f"{file}:{line}")

    def share_operator(self, node: Node) -> None:
        message = (
            "The operator that the solver inverts also made the data. Make them with another "
            "discretisation, or from a closed form."
        )
        self.find("shared-operator", message, node.location)

    def share_grid(self, cells: int) -> None:
        grid = f"grid of {cells:,} values" if cells else "mesh"
        message = (
            f"The data were made on the solver's own {grid}, so the discretisation error cancels. "
            "Make them on a finer one that is not a multiple of it."
        )
        self.find("same-grid", message, self.made)

    def to_dict(self) -> dict[str, Any]:
        if self.data.suspect and self.mismatch and not self.same_numbers:
            self.mismatch = None
            self.notes.append(
                "A library may have added noise to the data that could not be taken off."
            )
        if self.rough and self.mismatch and not self.same_numbers:
            self.mismatch = None
            self.findings = [each for each in self.findings if each[0] != "truth-leak"]
            self.notes.append("Only a part of the solver's model could be set against the data.")
        sites = {"inverted": self.site.location}
        if self.no_validation is None:
            sites = {"made": self.made, **sites}
            if self.comparisons:
                best = max(self.comparisons, key=lambda each: each.asserted)
                sites["compared"] = best.node.location
        judged = self.no_validation is None
        return {
            "sites": {role: where for role, where in sites.items() if where},
            "findings": self.findings if judged else [],
            "mismatch": [*self.mismatch, self.absorbed] if judged and self.mismatch else None,
            "no_validation": self.no_validation,
            "notes": self.notes,
            "asserted": any(each.asserted for each in self.comparisons),
            "shared": self.shared if judged else [],
        }


def same_numbers(relative: float, distance: float | None) -> bool:
    """The judge's own test, which the search for a match needs in order to know when to stop."""
    return relative < EXACT or (relative < 1e-3 and distance is not None and distance < 0.1)


def made_at(data: Data) -> str:
    """The last step that computed the signal: not one that added noise or moved numbers."""
    node, noise = data.node, set(data.noise)
    for _ in range(50):
        noisy = not noise.isdisjoint(ancestors([node]))
        moves = node.name in RESHAPING or node.name in ("", "call") or node.kind == "pack"
        if not noisy and (not moves or node.kind == "leaf"):
            break
        inputs = [each for each in node.parents if each.numeric or not node.numeric or moves]
        signal = [
            each
            for each in inputs
            if each.size > 1 or node.size <= 1 or node.kind == "pack" or not each.numeric
        ]
        quiet = [each for each in signal if noise.isdisjoint(ancestors([each]))]
        rest = [
            each for each in signal if each not in noise or any(one.size > 1 for one in each.inputs)
        ]
        if not (quiet or rest) or (node.kind == "pack" and not noisy):
            break
        node = max(quiet or rest, key=lambda each: (len(ancestors([each])), each.index))
    return node.location


def functions_behind(nodes: set[Node]) -> set[Function]:
    """The functions that computed some nodes, among them those that only lead there, as `main`."""
    sites = {each.site for each in nodes if each.kind != "leaf"}
    return functions_called(nodes) | {
        identity(each.function) for each in sites if each and each.function
    }


def functions_called(nodes: Iterable[Node]) -> set[Function]:
    """The functions, the user's or a library's, of which the nodes are results."""
    found: set[Function] = set()
    for node in nodes:
        if node.watch is not None:
            found.update(map(identity, node.watch.model_code))
        elif node.kind == "user":
            function = getattr(node.function, "__func__", node.function)
            if (code := getattr(function, "__code__", None)) is not None:
                found.add(identity(code))
    return found


def identity(function: Region | CodeType) -> Function:
    if isinstance(function, Region):
        return function.file, function.line, function.name
    return function.co_filename, function.co_firstlineno, function.co_name.strip("<>")


def latest(nodes: set[Node], most: int) -> list[Node]:
    return in_order(nodes)[::-1][:most]
