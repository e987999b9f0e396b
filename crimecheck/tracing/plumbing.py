"""Code that is never anyone's model: the standard library, the array stack, and the harness."""

from __future__ import annotations

import functools
import sysconfig
from pathlib import Path

_PACKAGES = frozenset(
    {
        *("numpy", "scipy", "pandas", "matplotlib", "joblib", "cloudpickle", "threadpoolctl"),
        *("pytest", "_pytest", "pluggy", "hypothesis", "IPython", "lazy_loader"),
    }
)
# Arrays, derivatives, compilers, units and decorators. Whatever they compute, a user wrote it.
_FRAMEWORKS = frozenset(
    {
        *("torch", "functorch", "jax", "jaxlib", "ml_dtypes", "opt_einsum", "optax", "autograd"),
        *("tensorflow", "cupy", "numba", "llvmlite", "numexpr", "sympy", "mpmath", "dask"),
        *("xarray", "pint", "unyt", "uncertainties", "h5py", "array_api_compat"),
        *("wrapt", "decorator", "cachetools", "toolz", "tqdm", "typing_extensions", "attr"),
        *("beartype", "typeguard", "jaxtyping", "pydantic", "coverage"),
    }
)
_HARNESS = Path(__file__).resolve().parents[1]
# Once installed, these lie inside the harness's folder. They hold models like anyone else's.
_PHYSICS = ("generators", "solvers", "scenarios")
_STANDARD = Path(sysconfig.get_paths()["stdlib"]).resolve()


def installed_package(filename: str) -> str | None:
    """The top-level package that a file was installed with, or None if it was not installed."""
    parts = Path(filename).parts
    for folder in ("site-packages", "dist-packages"):
        if folder in parts[:-1]:
            return parts[parts.index(folder) + 1].removesuffix(".py")
    return None


@functools.cache
def is_plumbing(filename: str) -> bool:
    """Whether code in this file is of a kind that both sides may share without blame."""
    if filename.startswith("<"):  # notebook cells and `exec` have such names too
        return filename.startswith(("<frozen", "<__array_function__", "<attrs"))
    path = Path(filename).resolve()
    if path.is_relative_to(_HARNESS):
        return path.relative_to(_HARNESS).parts[0] not in _PHYSICS
    if package := installed_package(str(path)):
        in_units = package == "astropy" and "units" in path.parts
        return package in _PACKAGES or package in _FRAMEWORKS or in_units
    return path.is_relative_to(_STANDARD)
