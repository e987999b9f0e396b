"""Packing users' objects for workers: lambdas, closures, notebook functions and loose files too."""

import contextlib
import io
import marshal
import math
import pkgutil
import sys
import uuid
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.frameworks import apply_precision_settings, precision_settings
from crimecheck.tracing.plumbing import is_plumbing


class Pickled:
    """What tasks work on. It is pickled once, and each worker unpacks it once."""

    def __init__(self, subject: Any) -> None:
        self.subject, self.key = subject, uuid.uuid4().hex

    @cached_property
    def payload(self) -> bytes:
        return pickled(self.subject)


class _Buffer(io.BytesIO):
    """It refuses to grow past `most` bytes."""

    def __init__(self, most: float) -> None:
        super().__init__()
        self._most = most

    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > self._most:
            raise MemoryError(f"It takes over {self._most:,} bytes.")
        return super().write(data)


def pickled(subject: Any, most_bytes: float = math.inf) -> bytes:
    """What `unpickled` makes a copy from."""
    buffer = _Buffer(most_bytes)
    try:
        cloudpickle.dump(precision_settings(), buffer)
        _Pickler(buffer).dump(subject)
    except Exception as error:
        raise CrimecheckError(
            f"The scenario cannot be sent to a worker ({describe_exception(error)}). Pass the "
            "scenario function instead of its result, and build what cannot be pickled inside "
            "it: each worker then calls it itself."
        ) from error
    return buffer.getvalue()


def unpickled(payload: bytes) -> Any:
    """A parcel's subject. Its precision is set first, since loading makes arrays."""
    buffer = io.BytesIO(payload)
    apply_precision_settings(cloudpickle.load(buffer))
    return cloudpickle.load(buffer)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends by value what a worker could not import by name, such as a file loaded by its path."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, CodeType):
            # Cloudpickle drops the code's file name, by which an audit places its findings.
            with contextlib.suppress(ValueError):  # a constant that only pickle can send
                return marshal.loads, (marshal.dumps(item),)
        if isinstance(item, np.ufunc) and (home := _home_of(item)):
            return pkgutil.resolve_name, (f"{home}:{item.__name__}",)
        name = item.__module__ if isinstance(item, FunctionType | type) else None
        module = item if isinstance(item, ModuleType) else sys.modules.get(name or "")
        if module is not None and sys.modules.get(module.__name__) is module and _is_loose(module):
            cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(item)


def _home_of(ufunc: np.ufunc) -> str | None:
    """A module from which a worker can import this ufunc.

    SciPy's do not know their module. Pickle names the first that holds one, which after
    `from scipy.special import erf` is the user's script.
    """
    for name, module in list(sys.modules.items()):
        # Not getattr, which would set off lazy imports.
        if type(module) is not ModuleType or vars(module).get(ufunc.__name__) is not ufunc:
            continue
        if name == module.__name__ != "__main__" and module.__spec__ and not _is_loose(module):
            return name
    return None


@cache
def _is_loose(module: ModuleType) -> bool:
    """Whether importing this module's name would find nothing, or another file."""
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None)
    if file is None or top == "__main__" or is_plumbing(file):
        return False
    # Not importlib.util.find_spec, which answers from sys.modules.
    specs = (
        finder.find_spec(top, None)
        for finder in sys.meta_path
        if "pytest" not in type(finder).__module__
    )
    spec = next(filter(None, specs), None)
    return spec is None or (top == module.__name__ and spec.origin != file)
