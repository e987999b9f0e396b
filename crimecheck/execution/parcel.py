"""Packing users' objects for workers: lambdas, closures, notebook functions and loose files too."""

import io
import sys
import uuid
from functools import cache, cached_property
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.frameworks import apply_precision_settings, precision_settings
from crimecheck.tracing.plumbing import is_plumbing


class Pickled:
    """What tasks work on. It is pickled once, and each worker unpacks it once."""

    def __init__(self, subject: Any) -> None:
        self.subject, self.key = subject, uuid.uuid4().hex

    @cached_property
    def payload(self) -> bytes:
        buffer = io.BytesIO()
        try:
            cloudpickle.dump(precision_settings(), buffer)
            _Pickler(buffer).dump(self.subject)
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
        name = item.__module__ if isinstance(item, FunctionType | type) else None
        module = item if isinstance(item, ModuleType) else sys.modules.get(name or "")
        if module is not None and sys.modules.get(module.__name__) is module and _is_loose(module):
            cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(item)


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
