"""An expected value that is the code's own output, as far as can be shown.

    assert stored_energy() == pytest.approx(4.105313378902147, rel=1e-9)

A solver stops at a tolerance, and rounds in its own way. No outside source agrees with it in the
digits beyond, so a typed number that does was copied from its output.
"""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from crimecheck.tracing.criteria import significant_digits
from crimecheck.tracing.query.history import History, first_per_site, only_moves, pieces_of
from crimecheck.tracing.query.meetings import compares, is_asserted, operands
from crimecheck.tracing.query.replay import numbers
from crimecheck.tracing.query.similarity import np
from crimecheck.tracing.query.steps import solves
from crimecheck.tracing.record.tape import Node, ancestors, module_of

# An optimiser's answer is good to some eight digits. A direct solver's may be right to the last but
# one, so there only the very same number tells.
_DIGITS_OF_AN_ITERATION, _DIGITS_OF_A_DIRECT_SOLVER = 12, 16
_SIMPLE_DENOMINATOR = 10_000  # 0.3333333333333333 is a closed form, however many digits it has
_ALL_DIGITS = 1e-17  # a precision


def golden_values(history: History) -> Iterator[tuple[str, str, str]]:
    """The findings, each with its rule, its message and its place."""
    checks = (node for node in history.nodes if is_asserted(node) and compares(node))
    for check in first_per_site(checks, 1):
        inputs = operands(check)
        typed = [numbers(node) for node in inputs if _is_typed(node)]
        typed += [np.array([arg]) for arg in check.args if type(arg) is float]
        for result in (node for node in inputs if typed and not _is_typed(node)):
            digits = max(_digits_in_common(expected, numbers(result)) for expected in typed)
            if digits >= _DIGITS_OF_AN_ITERATION and digits >= _digits_needed(result, typed):
                message = (
                    f"The expected value equals the code's own result in all its {digits} digits, "
                    "more than the solver can get right, so it was copied from that result. It "
                    "guards against change, and keeps any mistake. Take it from a closed form or "
                    "a second method."
                )
                yield "golden-value", message, check.location


def _is_typed(node: Node) -> bool:
    line = pieces_of([node])
    leaves = [step for step in line if not only_moves(step) and step.kind != "pack"]
    return bool(leaves) and all(step.site and step.site.name == "literal" for step in leaves)


def _digits_in_common(expected: Any, result: Any) -> int:
    """How many digits were typed, if the result has them all; or 0."""
    if expected is None or result is None or expected.size != result.size:
        return 0
    most = 0
    for typed, computed in zip(expected.real.tolist(), result.real.tolist()):
        digits = significant_digits(typed, _ALL_DIGITS)
        digits = min(digits, len(repr(abs(typed)).partition("e")[0].replace(".", "").strip("0")))
        if float(f"{computed:.{max(digits, 1) - 1}e}") != typed:
            return 0
        if (
            np.isfinite(typed)
            and float(Fraction(typed).limit_denominator(_SIMPLE_DENOMINATOR)) != typed
        ):
            most = max(most, digits)
    return most


def _digits_needed(result: Node, typed: list[Any]) -> float:
    """How many digits in common show a copy. Without a solver on the way, no number does."""
    line = ancestors([result])
    inputs = [numbers(node) for node in line if node.kind == "leaf" and node.numeric]
    if any(np.isin(value, given).all() for value in typed for given in inputs if given is not None):
        return float("inf")  # it is the truth that the data were made from
    if any(module_of(node.function).startswith("scipy.optimize") and _fits(node) for node in line):
        return _DIGITS_OF_AN_ITERATION
    return _DIGITS_OF_A_DIRECT_SOLVER if any(map(solves, line)) else float("inf")


def _fits(call: Node) -> bool:
    """A root finder does reach the last digit, and its answer may be a published one."""
    return call.kind == "library" and not any(
        word in call.name
        for word in ("root", "brent", "newton", "bisect", "fsolve", "ridder", "toms")
    )
