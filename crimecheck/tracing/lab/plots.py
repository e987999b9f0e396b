"""A stand-in for the plotting libraries, which take most of a small script's time.

Only the user's own files get it. The parent goes back to the real ones if that changes the run.
"""

from __future__ import annotations

import ast
import dis
import sys
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.lab.syntax import Planter, statements

PLOTTERS = ("matplotlib", "mpl_toolkits", "seaborn")
_UNPACK = dis.opmap["UNPACK_SEQUENCE"]
_AXES_IN_A_LOOP = 12  # a loop over axes is usually zipped with a shorter list


class Nothing:
    """Takes any call, attribute, index or sum, and gives itself."""

    __array_ufunc__ = None  # so that NumPy leaves arithmetic to the methods below

    def _itself(self, *_: Any, **__: Any) -> Nothing:
        return self

    __call__ = __getitem__ = __enter__ = __neg__ = _itself
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _itself

    def _ignore(self, *_: Any) -> None:
        pass

    __setitem__ = __setattr__ = __exit__ = _ignore

    def __getattr__(self, name: str) -> Nothing:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator[Nothing]:
        # `fig, (left, right) = plt.subplots(1, 2)` needs exactly as many items as it has names.
        caller = sys._getframe(1)
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter([self] * (count if operation == _UNPACK else _AXES_IN_A_LOOP))


class PlotRemover(Planter):
    """Binds what the file imports from a plotting library to `Nothing`."""

    def visit_Import(self, node: ast.Import) -> Any:
        return self._removed(node) if all(_is_plotter(alias.name) for alias in node.names) else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        is_plain = node.level == 0 and node.names[0].name != "*"
        return self._removed(node) if is_plain and _is_plotter(node.module or "") else node

    def _removed(self, node: ast.Import | ast.ImportFrom) -> Any:
        names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        return statements(" = ".join([*names, "_lab_.nothing"]), at=node)


def _is_plotter(module: str) -> bool:
    # `matplotlib.path` and `matplotlib.tri` do geometry, which a model may use.
    package, _, submodule = module.partition(".")
    return package in PLOTTERS and submodule not in ("path", "tri", "mlab")
