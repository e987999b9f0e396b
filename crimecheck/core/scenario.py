"""The scenario: a truth, a nature that makes data from it, and a solver that gets it back."""

import dataclasses
import itertools
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.layout import checked_data
from crimecheck.core.signatures import name_of, named_parameters, require_call
from crimecheck.core.types import Array, Data, Function, Parameters

DEFAULT_REPLICATES = 1000

# `register` returns a function unchanged, so its scenarios learn their name from who builds them.
names_by_builder: dict[CodeType, str] = {}
_BUILDER_DEPTH = 9  # stack frames searched for that function: room for a few helpers between


@dataclass(frozen=True)
class Origin:
    """Where a scenario came from, in the command line's terms."""

    name: str
    target: str | None = None
    knobs: dict[str, Any] = field(default_factory=dict)
    solver: str | None = None
    replicates: int = DEFAULT_REPLICATES


@dataclass(frozen=True)
class _ModelAtEstimand:
    """The generator of a scenario that has an estimand, and no generator of its own."""

    model: Function
    estimand: Function

    def __call__(self, x: Any, /, **truth: Any) -> Data:
        return self.model(x, **self.estimand(**truth))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scenario:
    """A simulation study of one solver.

    truth: name -> number, array (a field) or frozen `scipy.stats` distribution.
    x: the design; any object, handed on as it is.
    generator: `generator(x, **truth)` -> noise-free data.
    noise: a `crimecheck.noise` model, `noise(clean, rng)` -> data, a dict of these, or None.
    solver: `solver(x, y)` -> an estimate. It gets `rng=` if it has that parameter.
    model: the solver's own forward model, `model(x, **parameters)`. By default `solver.model`.
    estimand: `estimand(**truth)` -> the truth in the model's parameters.
    derived: name -> function of the parameters, scored like them.
    assumed_noise: the noise that the solver believes in.
    interchangeable: groups of parameters that the data cannot tell apart. A member may be a
        tuple of names that move together: `[(("a1", "k1"), ("a2", "k2"))]`.
    weights: field name -> cell volumes or a mask, for its score.
    """

    truth: Mapping[str, Any]
    x: Any
    generator: Function = None  # type: ignore[assignment]  # never None once built
    noise: Any
    solver: Function
    model: Function | None = None
    estimand: Function | None = None
    derived: Mapping[str, Function] = field(default_factory=dict)
    assumed_noise: Any = None
    interchangeable: Sequence[Sequence[Any]] = ()
    weights: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Function] = field(default_factory=dict)
    name: str = ""
    # Lets `dataclasses.replace` tell a model that came with the old solver from the user's own.
    _supplied: tuple[Function, Function] | None = None
    # The name, while it is only the generator's: a new generator then brings a new name.
    _default_name: str | None = None
    origin: Origin | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._set("truth", _checked_truth(self.truth))
        self._set("derived", dict(self.derived or {}))
        self._set("weights", dict(self.weights or {}))
        self._set("interchangeable", tuple(self.interchangeable or ()))
        self._set("metrics", _checked_metrics(self.metrics))
        self._adopt_model()
        self._adopt_generator()
        self._adopt_name()
        self._check_functions()

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _adopt_model(self) -> None:
        if self._supplied and self._supplied[0] is not self.solver:
            if self._supplied[1] is self.model:
                self._set("model", None)
            self._set("_supplied", None)
        if self.model is None and callable(supplied := getattr(self.solver, "model", None)):
            self._set("model", supplied)
            self._set("_supplied", (self.solver, supplied))

    def _adopt_generator(self) -> None:
        """Done once, so that a copy with another solver or model still gets the same data."""
        if self.generator is not None:
            return
        if self.model is None:
            raise CrimecheckError(
                "A Scenario needs something that makes its data: generator=, or else model=."
            )
        if self.estimand is None:
            self._set("generator", self.model)
        else:
            self._set("generator", _ModelAtEstimand(self.model, self.estimand))

    def _adopt_name(self) -> None:
        """The name it is registered under; or else the one given; or else the generator's."""
        if not isinstance(self.name, str | None):
            raise CrimecheckError(f"name must be a string; got {self.name!r}.")
        if not self.name or self.name == self._default_name:
            self._set("_default_name", name_of(self.generator))
            self._set("name", self._default_name)
        callers = itertools.islice(traceback.walk_stack(sys._getframe()), _BUILDER_DEPTH)
        for frame, _ in callers:
            self._set("name", names_by_builder.get(frame.f_code, self.name))

    def _check_functions(self) -> None:
        functions = {"generator": self.generator, "solver": self.solver}
        optional = {"model": self.model, "estimand": self.estimand}
        functions |= {role: each for role, each in optional.items() if each is not None}
        functions |= {f"derived[{name!r}]": each for name, each in self.derived.items()}
        for role, function in functions.items():
            if not callable(function):
                raise CrimecheckError(f"{role} must be a function; got {type(function).__name__}.")
        for role in ("noise", "assumed_noise"):
            noise = getattr(self, role)
            for each in noise.values() if isinstance(noise, Mapping) else [noise]:
                if each is not None and (not callable(each) or isinstance(each, type)):
                    raise CrimecheckError(
                        f"{role} must be a noise model such as cc.noise.Gaussian(0.1), a function "
                        f"noise(clean, rng), a dict of these by output, or None; got {each!r}."
                    )
        require_call(self.generator, "generator", 1, self.truth)
        require_call(self.solver, "solver", 2, {"rng"} & set(named_parameters(self.solver, 2)))
        if self.estimand is not None:
            require_call(self.estimand, "estimand", 0, self.truth)
        elif self.model is not None:
            require_call(self.model, "model", 1, self.truth, partly=True)

    def replace(self, **changes: Any) -> "Scenario":
        """A copy with other fields. A new solver resets `model`, unless that is given too."""
        fields = [each.name for each in dataclasses.fields(self) if each.init]
        for name in changes.keys() - set(fields):
            raise CrimecheckError(f"A Scenario has no field {name!r}. {suggest(name, fields)}")
        if "solver" in changes:
            changes = {"model": None, "_supplied": None} | changes
        return dataclasses.replace(self, **changes)

    def with_origin(self, origin: Origin) -> "Scenario":
        """A copy that knows which function and knobs built it, and bears that origin's name."""
        built = self.replace()
        built._set("origin", origin)
        built._set("name", origin.name)
        return built

    @property
    def is_named(self) -> bool:
        """Whether the name was chosen, and is not merely the generator's."""
        return self.name != self._default_name

    @property
    def truth_varies(self) -> bool:
        return any(is_distribution(value) for value in self.truth.values())

    def draw_truth(self, rng: np.random.Generator) -> Parameters:
        return {name: _draw(value, rng) for name, value in self.truth.items()}

    def generate(self, truth: Parameters) -> Data:
        """Noise-free data at this truth."""
        return checked_data(_call("generator", self.generator, [self.x], truth), "The generator")

    def predict(self, parameters: Parameters) -> Data:
        """What the solver's model expects at these parameters."""
        if self.model is None:
            raise CrimecheckError(
                "This needs the solver's forward model. Add model= to the Scenario: a function "
                "model(x, **parameters)."
            )
        return checked_data(_call("model", self.model, [self.x], parameters), "The model")

    def target(self, truth: Parameters) -> Parameters:
        """The truth in the model's parameters: what the solver should return."""
        if self.estimand is None:
            return truth
        target = _call("estimand", self.estimand, [], truth)
        if not isinstance(target, Mapping) or not target:
            raise CrimecheckError(
                f"The estimand must return a dict, name -> true value; got {type(target).__name__}."
            )
        return {name: _real(f"estimand()[{name!r}]", value) for name, value in target.items()}

    def __repr__(self) -> str:
        return (
            f"<Scenario {self.name}: {', '.join(self.truth)} through {name_of(self.generator)}, "
            f"solved by {name_of(self.solver)}>"
        )


def _call(role: str, function: Function, design: list[Any], parameters: Parameters) -> Any:
    # Copies, because a function that changes its arguments would change the truth.
    copies = {
        name: value.copy() if isinstance(value, np.ndarray) else value
        for name, value in parameters.items()
    }
    try:
        return function(*[x.copy() if type(x) is np.ndarray else x for x in design], **copies)
    except CrimecheckError:
        raise
    except Exception as error:
        raise CrimecheckError(
            f"The {role} {name_of(function)}() raised {describe_exception(error)}"
        ) from error


def is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs") or (hasattr(value, "sample") and hasattr(value, "icdf"))


def _draw(value: Any, rng: np.random.Generator) -> Any:
    if not is_distribution(value):
        return value
    drawn = value.rvs(random_state=rng) if hasattr(value, "rvs") else value.sample(rng=rng)
    return _real("A drawn truth", drawn)


def _checked_metrics(metrics: Any) -> dict[str, Function]:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise CrimecheckError(
            f"metrics must be a dict of named functions f(estimate, truth); got {metrics!r}."
        )
    return dict(metrics)


def _checked_truth(truth: Any) -> Parameters:
    if not isinstance(truth, Mapping) or not truth or not all(isinstance(n, str) for n in truth):
        raise CrimecheckError(
            f"truth must be a dict of named values, such as {{'rate': 1.3}}; got {truth!r}."
        )
    return {
        name: value if is_distribution(value) else _real(f"truth[{name!r}]", value)
        for name, value in truth.items()
    }


def _real(what: str, value: Any) -> float | Array:
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind == "c":
        raise CrimecheckError(f"{what} is complex. Give its real and imaginary parts a name each.")
    if array.dtype.kind not in "biuf" or array.size == 0 or not np.isfinite(array).all():
        raise CrimecheckError(
            f"{what} must be a finite number, an array of them, or a frozen scipy.stats "
            f"distribution; got {value!r}."
        )
    return array.astype(float) if array.ndim else float(array)
