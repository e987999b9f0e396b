"""The script's own checks: recorded, and not raised, so that one failure hides no other."""

from __future__ import annotations

import ast
from typing import Any

from crimecheck.tracing.lab.syntax import Planter, statements

_LONGEST_MESSAGE = 200


class Assertions:
    """How often each check was made and how often it failed, by `file:line`."""

    def __init__(self) -> None:
        self.checks: dict[str, dict[str, Any]] = {}
        self.count = 0

    def note(self, location: str, error: BaseException | None = None) -> None:
        """Count one check, which failed if there is an `error`."""
        self.count += 1
        check = self.checks.setdefault(
            location, {"location": location, "made": 0, "failed": 0, "message": ""}
        )
        check["made"] += 1
        if error is not None:
            check["failed"] += 1
            check["message"] = " ".join(str(error).split())[:_LONGEST_MESSAGE]


class AssertionPlanter(Planter):
    """Wraps `assert`, calls such as `assert_allclose`, and `raise AssertionError`."""

    def visit_Assert(self, node: ast.stmt) -> Any:
        location = f"{self.file}:{node.lineno}"
        (wrapper,) = statements(
            "try:\n    pass\n"
            f"except AssertionError as _lab_error:\n    _lab_.checked({location!r}, _lab_error)\n"
            f"else:\n    _lab_.checked({location!r})",
            at=node,
        )
        wrapper.body = [node]
        return wrapper

    def visit_Expr(self, node: ast.Expr) -> Any:
        # By convention, in unittest, NumPy, pandas and PyTorch alike, a check's name says so.
        is_check = _called_name(node.value).lower().startswith("assert")
        return self.visit_Assert(node) if is_check else node

    def visit_Raise(self, node: ast.Raise) -> Any:
        return self.visit_Assert(node) if _called_name(node.exc) == "AssertionError" else node

    def visit_Try(self, node: ast.Try) -> Any:
        # Code that catches a failed check must go on seeing it.
        return node if node.handlers else self.generic_visit(node)

    def visit_With(self, node: ast.With) -> Any:
        names = [_called_name(item.context_expr).lower() for item in node.items]
        expects_failure = any("raises" in name or name == "suppress" for name in names)
        return node if expects_failure else self.generic_visit(node)


def _called_name(node: ast.AST | None) -> str:
    """The last word of what a call calls: `assert_allclose`, of
    `np.testing.assert_allclose(...)`."""
    callee = node.func if isinstance(node, ast.Call) else None
    return str(getattr(callee, "attr", None) or getattr(callee, "id", ""))
