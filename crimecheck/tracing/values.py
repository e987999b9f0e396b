"""Reading and writing the arrays of any library, without running the user's code.

This is the one file that knows how NumPy, PyTorch, JAX, pandas, xarray and Pint hold numbers.
`as_array` reads any of them, `like` and `form_of` put numbers back in the same type, and
`write_into` changes them in place.
No library is imported here: one that the audited code has not loaded holds none of its values.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal

# "array" is NumPy's and "foreign" another library's; a "pack" is a plain list, tuple or dict; and
# "inert" things hold no numbers that are worth following.
ValueKind = Literal["scalar", "array", "foreign", "pack", "inert", "object"]

SEQUENCES = (list, tuple)
INERT: frozenset[type] = frozenset(
    {int, bool, str, bytes, type(None), slice, range, type(...), type, type(sys)}
)
DOUBLE_PRECISION = 2.0**-52

# Past this size an array's fingerprint is of about a thousand of its entries, to keep it cheap.
_WHOLE_FINGERPRINT = 4096
_FINGERPRINT_ENTRIES = 1021  # a prime, so that the stride does not follow the rows
_BFLOAT_PRECISION = 2.0**-7  # NumPy has no such type to be asked
_WRITTEN = 1e-2  # numbers that were stored agree to this share, in any precision

# The base classes of other libraries' arrays, by the top package and the class's name.
_ARRAY_CLASSES = {
    ("torch", "Tensor"): "torch",
    ("jax", "Tracer"): "jax",
    ("jax", "Array"): "jax",
    ("jax", "ArrayImpl"): "jax",
    ("jaxlib", "ArrayImpl"): "jax",
    ("pandas", "Series"): "table",
    ("pandas", "DataFrame"): "table",
    ("xarray", "DataArray"): "xarray",
    ("pint", "PlainQuantity"): "pint",
}
_kinds: dict[type, ValueKind] = {float: "scalar", complex: "scalar"}
_kinds.update(dict.fromkeys(INERT, "inert"))


def kind_of(thing: Any) -> ValueKind:
    """What sort of value this is, from its class alone."""
    cls = type(thing)
    kind = _kinds.get(cls)
    if kind is None:
        kind = _kinds[cls] = _classify(cls)
    return kind


def _classify(cls: type) -> ValueKind:
    numpy = sys.modules.get("numpy")
    if numpy is not None and hasattr(numpy, "bool_"):  # it may be half imported
        if issubclass(cls, numpy.ndarray):
            return "array"
        if issubclass(cls, numpy.generic):
            return "scalar" if issubclass(cls, numpy.number) else "inert"
    if cls in (list, tuple, dict):
        return "pack"
    if _library_of(cls) or _wraps_an_array(cls):
        return "foreign"
    return "inert" if _closes(cls) or issubclass(cls, (type, BaseException, str, int)) else "object"


@functools.cache
def _library_of(cls: type) -> str:
    for base in cls.__mro__:
        key = str(base.__module__).partition(".")[0], base.__name__
        if key in _ARRAY_CLASSES:
            return _ARRAY_CLASSES[key]
    return ""


def _library(thing: Any) -> str:
    return _library_of(type(thing))  # type: ignore[arg-type]


def _wraps_an_array(cls: type) -> bool:
    """A library's vector: not the user's, whose code must not run, nor an operator, nor lazy."""
    names = {name for base in cls.__mro__ for name in vars(base)}
    if not names >= {"__array__", "__sub__", "dtype"} or names & {"__call__", "compute", "close"}:
        return False
    return not is_users_class(cls)


def is_users_class(cls: type) -> bool:
    """Its methods must not be called, since they may do anything."""
    return "_cc_" in getattr(sys.modules.get(cls.__module__), "__dict__", ("_cc_",))


@functools.cache
def _closes(cls: type) -> bool:
    """Whether it holds something outside the program. Some libraries' arrays only seem to."""
    module = str(cls.__module__)
    closes = hasattr(cls, "__del__") or hasattr(cls, "close") or module in ("_csv", "csv")
    return closes and not module.startswith(("scipy.", "torch", "xarray.core.dataset"))


def is_resource(thing: Any) -> bool:
    """Such as a file or a generator. To keep it alive would put off its closing."""
    return kind_of(thing) != "foreign" and _closes(type(thing))  # type: ignore[arg-type]


def is_table(thing: Any) -> bool:
    """A pandas column or table, whose labels matter as much as its numbers."""
    return _library(thing) == "table"


def is_symbolic(thing: Any) -> bool:
    """Whether it stands for an array that has a shape and no numbers yet, as under `jax.jit`."""
    return kind_of(thing) == "foreign" and _library(thing) == "jax" and as_array(thing) is None


def bare(array: Any) -> Any:
    """The plain array under a subclass."""
    ndarray = sys.modules["numpy"].ndarray
    return array if type(array) is ndarray else ndarray.view(array, ndarray)


def fingerprint(array: Any) -> tuple[tuple[int, ...], int]:
    """Tells, nearly always, whether a NumPy array has been written to."""
    array = bare(array)
    if array.size > _WHOLE_FINGERPRINT:
        stride = array.size // _FINGERPRINT_ENTRIES | 1
        return array.shape, hash(array.flat[::stride].tobytes())
    return array.shape, hash(array.tobytes())


def as_array(thing: Any) -> Any:
    """The numbers in an array of any library, a number or a list of them; otherwise None.

    The result is a plain NumPy array in the same precision. It may share the thing's memory.
    """
    numpy = sys.modules.get("numpy")
    kind = kind_of(thing)
    if numpy is None:
        return None
    try:
        if kind == "foreign":
            array = numpy.asarray(_unwrapped(thing))
        elif kind == "array":
            array = bare(thing)
        elif kind == "scalar" or type(thing) is int:
            array = numpy.asarray(thing)
        elif _holds_numbers(thing):
            array = numpy.asarray([_unwrapped(item) for item in thing])
        else:
            return None
    except Exception:  # ragged, or a symbol that has no value yet
        return None
    return array if array.dtype.kind in "fciu" else None


def _unwrapped(thing: Any) -> Any:
    """Something that `numpy.asarray` reads without a warning or a side effect."""
    library = _library(thing)
    if library == "torch":
        tensor = thing.detach().cpu().resolve_conj().resolve_neg()
        return tensor.float() if "bfloat" in str(tensor.dtype) else tensor
    if library == "jax":
        while hasattr(thing, "primal"):  # differentiation without compiling keeps the numbers
            thing = thing.primal
        if "Tracer" in type(thing).__name__:
            raise TypeError("a symbol")  # JAX's own error takes long to write
    return thing.magnitude if library == "pint" else thing


def _holds_numbers(thing: Any) -> bool:
    """Whether it is a list or a tuple of numbers or arrays, to any depth."""
    if type(thing) not in SEQUENCES or not thing:
        return False
    return all(
        type(item) is int or kind_of(item) in ("scalar", "array", "foreign") or _holds_numbers(item)
        for item in thing
    )


def precision_of(thing: Any) -> float:
    """The relative spacing of the numbers that it can hold: 1.2e-7 in single precision."""
    if "bfloat" in str(getattr(thing, "dtype", "") if kind_of(thing) == "foreign" else ""):
        return _BFLOAT_PRECISION
    array = as_array(thing)
    if array is None or array.dtype.kind not in "fc":
        return DOUBLE_PRECISION
    return max(float(sys.modules["numpy"].finfo(array.dtype).eps), DOUBLE_PRECISION)


def like(template: Any, numbers: Any) -> Any:
    """A new value of the template's type, precision, labels and units that holds `numbers`.

    They take the template's shape if they are as many. Whole numbers become real ones where they
    must. An array of a class that is not known here comes back as a NumPy array.
    """
    numpy = sys.modules["numpy"]
    array = numpy.array(as_array(numbers))
    old = as_array(template)
    shape = tuple(template.shape) if is_symbolic(template) else numpy.shape(old)
    if array.size == numpy.prod(shape, dtype=int):
        array = array.reshape(shape)
    if old is not None and old.dtype.kind in "fc" and numpy.can_cast(array, old.dtype, "same_kind"):
        array = array.astype(old.dtype)
    return form_of(template)(array)


def form_of(template: Any) -> Callable[[Any], Any]:
    """A function that wraps a NumPy array as the template is wrapped.

    For a tensor it holds no reference to the template, and so none to a graph of gradients.
    """
    kind, library = kind_of(template), _library(template)
    if library == "torch":
        return _tensor_form(template.dtype, template.device, template.requires_grad)
    if library == "jax":
        return sys.modules["jax.numpy"].asarray  # type: ignore[no-any-return]
    if library == "table":
        labels = dict(zip(("index", "columns"), template.axes))
        table: Any = type(template)
        return functools.partial(table, **labels)
    if library == "xarray":
        return lambda array: template.copy(data=array)
    if library == "pint":
        quantity: Any = type(template)
        return lambda array: quantity(array[()], template.units)
    if kind == "array" and type(template) is not sys.modules["numpy"].ndarray:
        return functools.partial(_as_subclass, template)
    if type(template) in SEQUENCES:
        return functools.partial(_as_sequence, template)
    if type(template) in (float, complex, int):
        return lambda array: array.item() if array.size == 1 else array
    return (lambda array: array[()]) if kind == "scalar" else (lambda array: array)


@functools.cache
def _tensor_form(dtype: Any, device: Any, has_gradient: bool) -> Callable[[Any], Any]:
    def as_tensor(array: Any) -> Any:
        tensor = sys.modules["torch"].tensor(array, device=device)
        if dtype.is_complex or (dtype.is_floating_point and not tensor.is_complex()):
            tensor = tensor.to(dtype)
        return tensor.requires_grad_(has_gradient)

    return as_tensor


def _as_subclass(template: Any, array: Any) -> Any:
    """Such as a masked array or an Astropy quantity, whose copy carries the mask or the unit."""
    if array.shape != template.shape:
        return array
    copy = template.astype(array.dtype)
    bare(copy)[...] = array
    return copy


def _as_sequence(template: Any, array: Any) -> Any:
    if array.ndim == 0 or len(array) != len(template):
        return array
    return type(template)(like(item, part) for item, part in zip(template, array))


def copy_of(thing: Any) -> Any:
    """An array of any library that later writes to this one leave alone; anything else as it is."""
    kind = kind_of(thing)
    if kind == "array" and type(thing) is sys.modules["numpy"].ndarray:
        return thing.copy()
    if kind == "foreign" and _library(thing) in ("torch", "jax"):
        array = as_array(thing)
        return thing if array is None else form_of(thing)(array)
    return thing


def write_into(thing: Any, numbers: Any) -> bool:
    """Change the numbers of an array or a list in place. False if it cannot be changed."""
    old = as_array(thing)
    if old is None or _library(thing) == "jax" or kind_of(thing) == "scalar":
        return False
    try:
        new = sys.modules["numpy"].reshape(as_array(numbers), old.shape)
        if _library(thing) == "torch":
            thing.data.copy_(like(thing, new).detach())
        elif is_table(thing):
            thing.iloc[:] = new
        elif type(thing) is list:
            thing[:] = like(thing, new)
        else:
            old[...] = new
    except (ValueError, TypeError, RuntimeError):  # read-only, or of another size or type
        return False
    # A copy may have been written to, or whole numbers may have dropped the fractions.
    return bool(sys.modules["numpy"].allclose(as_array(thing), new, _WRITTEN, 0, equal_nan=True))


def parameters_of(thing: Any) -> list[Any]:
    """Those of a PyTorch module that an optimiser may change, its inner modules' too."""
    own = attributes(thing) if kind_of(thing) == "object" else {}
    if "_parameters" not in own or "_modules" not in own:
        return []
    found = [one for one in own["_parameters"].values() if getattr(one, "requires_grad", False)]
    inner = (one for module in own["_modules"].values() for one in parameters_of(module))
    return [one for one in (*found, *inner) if "Uninitialized" not in type(one).__name__]


def is_a_network(thing: Any) -> bool:
    """A PyTorch module of several layers. It can fit anything, and so is nobody's forward model."""
    layers = attributes(thing).get("_modules", {}).values() if parameters_of(thing) else ()
    with_weights = [layer for layer in layers if parameters_of(layer)]
    return len(with_weights) > 1 or any(map(is_a_network, with_weights))


def attributes(thing: Any) -> dict[str, Any]:
    """The object's own dictionary, fetched without calling its `__getattribute__`."""
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}
