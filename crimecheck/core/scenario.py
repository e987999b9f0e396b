"""The scenario: a truth, a nature that makes data from it, and a solver that gets it back."""

import dataclasses
import itertools
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any, Literal

import numpy as np

from crimecheck.core.errors import CrimecheckError, describe_exception, suggest
from crimecheck.core.frameworks import Caller
from crimecheck.core.irregular import checked_draw
from crimecheck.core.layout import checked_data, copy_of_design
from crimecheck.core.learned import Learned, is_learned
from crimecheck.core.seeds import QuickStreams, Stream, preserved_globals, stream
from crimecheck.core.signatures import forward_parameters, name_of, require_call
from crimecheck.core.stored_simulations import StoredSimulations
from crimecheck.core.truths import (
    TruthList,
    checked_truth,
    draw_truth,
    is_distribution,
    real_value,
    units_of,
)
from crimecheck.core.types import Data, Function, Parameters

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


class _ModelAtEstimand:
    """The generator of a scenario that has an estimand, and no generator of its own."""

    def __init__(self, model: Function, estimand: Function) -> None:
        self.model, self.estimand = Caller(model, 1), estimand

    def __call__(self, x: Any, /, **truth: Any) -> Data:
        return self.model(x, **self.estimand(**truth))

    def with_rng(self, x: Any, /, rng: np.random.Generator, **truth: Any) -> Data:
        return self.model(x, rng=rng, **self.estimand(**truth))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Scenario:
    """A simulation study of one solver: a truth, the data that nature makes of it, and a way back.

    Parameters
    ----------
    truth
        Name -> number, array (a field) or frozen distribution. Or a family: a list of such dicts,
        taken in turn, or a function `truth(rng)` that draws one for each replicate.
    x
        The design: any object, handed on as it is.
    generator
        `generator(x, **truth)` -> data before noise. One that has a parameter `rng`, or draws
        random numbers in any other way, is called for each replicate, and its data may vary in
        length, hold NaN or be a DataFrame. By default the data come from `model`: the crime.
    noise
        A `crimecheck.noise` model, `noise(clean, rng)` -> data, a dict of these by output, or None.
    solver
        `solver(x, y)` -> an estimate. It gets `rng=` if it has that parameter. A trained regressor
        or network may be given as it is.
    model
        The solver's own forward model, `model(x, **parameters)`. By default `solver.model`.
    estimand
        `estimand(**truth)` -> the truth in the model's parameters.
    derived
        Name -> function of the parameters, scored like them.
    assumed_noise
        The noise that the solver believes in. By default white Gaussian noise of the same
        variance; counts and yes/no data keep their own.
    interchangeable
        Groups of parameters that the data cannot tell apart. A member may be a tuple of names that
        move together: `[(("a1", "k1"), ("a2", "k2"))]`.
    weights
        Field name -> cell volumes or a mask, for its score.
    geometry
        Field name -> where its values lie, for its pictures: coordinates, a dict of them by axis
        label, `(points, triangles)`, a library's mesh, or a function `draw(axes, values)`.
    metrics
        Name -> `f(estimate, truth)`, both dicts by name, for a score of your own.
    name
        What reports and stores call it, unless it is registered. By default the generator's name.

    Notes
    -----
    A random generator is seeded for each replicate through a parameter `rng` (a NumPy generator,
    which is the surest way) or `key` or `rng_key` (a JAX key). The global generators of NumPy,
    Python, Numba and PyTorch, an unseeded `default_rng()`, and generators that the function holds
    are seeded too, and are restored afterwards. With a source that cannot be seeded, the run notes
    that it cannot be replayed. Give the noise of a DataFrame as a dict by column. If `model` gives
    only a mean and there is no `noise`, the twin adds the kind that the generator shows (yes/no,
    Poisson or Gaussian); for any other kind, give `assumed_noise`.

    Every name of the estimand is scored. Other names that the solver returns are nuisance
    parameters; where `model` takes one, it gets its default, or else the solver's answer on
    noise-free data. Derived quantities are scored through draws, or by the delta method.

    A solver may have the attributes `model`, `fit_many(x, ys)` (which fits a batch of at most
    `batch_size` and returns `Estimates`), and `at_level(level)` (which returns a solver whose own
    intervals have that level). If it has `for_varied_truths()`, that gives the solver to use when
    each replicate has its own truth. It may change `y`, and its changes to `x` are undone.

    Functions are first given NumPy arrays. One that uses PyTorch or JAX and refuses them is given
    that library's arrays from then on. A truth may be a tensor, or a distribution of either.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> scenario = cc.Scenario(
    ...     truth={"slope": 2.0},
    ...     x=np.arange(3.0),
    ...     generator=lambda x, slope: slope * x + 0.5 * x**2,
    ...     noise=cc.noise.Gaussian(0.1),
    ...     solver=lambda x, y: {"slope": x @ y / (x @ x)},
    ...     model=lambda x, slope: slope * x,
    ... )
    >>> scenario.generate(scenario.truth) - scenario.predict(scenario.truth)
    array([0. , 0.5, 2. ])
    """

    truth: Any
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
    geometry: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, Function] = field(default_factory=dict)
    name: str = ""
    # Lets `dataclasses.replace` tell a model that came with the old solver from the user's own.
    _supplied: tuple[Function, Function] | None = None
    # The name, while it is only the generator's: a new generator then brings a new name.
    _default_name: str | None = None
    _units: Mapping[str, Any] = field(default_factory=dict)
    origin: Origin | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._set("_units", {**self._units, **units_of(self.truth)})
        self._set("truth", checked_truth(self.truth))
        self._set("derived", dict(self.derived or {}))
        self._set("weights", dict(self.weights or {}))
        self._set("geometry", _checked_geometry(self.geometry))
        self._set("interchangeable", tuple(self.interchangeable or ()))
        self._set("metrics", _checked_metrics(self.metrics))
        self._adopt_model()
        self._adopt_network()
        self._adopt_generator()
        self._adopt_name()
        self._check_functions()

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _adopt_model(self) -> None:
        """Take the solver's own model if none is given, and drop one that another solver left."""
        if self._supplied and self._supplied[0] is not self.solver:
            if self._supplied[1] is self.model:
                self._set("model", None)
            self._set("_supplied", None)
        if self.model is None and callable(supplied := getattr(self.solver, "model", None)):
            self._set("model", supplied)
            self._set("_supplied", (self.solver, supplied))

    def _adopt_network(self) -> None:
        """A trained network becomes a solver. Draws follow the model's order, as arrays do."""
        solver = Learned(self.solver) if is_learned(self.solver) else self.solver
        if isinstance(solver, Learned) and solver.lacks_names:
            names = list(forward_parameters(self.model)) if callable(self.model) else []
            if self.estimand is None:
                names = [name for name in names if name in self.truth_names] or self.truth_names
            solver = solver.with_names(names)
            self._set("_supplied", self._supplied and (solver, self._supplied[1]))
        self._set("solver", solver)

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
            composed = _ModelAtEstimand(self.model, self.estimand)
            self._set("generator", composed.with_rng if composed.model.is_random else composed)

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
        functions |= {role: given for role, given in optional.items() if given is not None}
        functions |= {f"derived[{name!r}]": given for name, given in self.derived.items()}
        for role, function in functions.items():
            if not callable(function):
                raise CrimecheckError(f"{role} must be a function; got {type(function).__name__}.")
        for role in ("noise", "assumed_noise"):
            noise = getattr(self, role)
            for part in noise.values() if isinstance(noise, Mapping) else [noise]:
                if part is not None and (not callable(part) or isinstance(part, type)):
                    raise CrimecheckError(
                        f"{role} must be a noise model such as cc.noise.Gaussian(0.1), a function "
                        f"noise(clean, rng), a dict of these by output, or None; got {part!r}."
                    )
        require_call(self.generator, "generator", 1, self.truth_names)
        require_call(self.solver, "solver", 2, [])
        if self.estimand is not None:
            require_call(self.estimand, "estimand", 0, self.truth_names)
        elif self.model is not None:
            require_call(self.model, "model", 1, self.truth_names, partly=True)

    def replace(self, **changes: Any) -> "Scenario":
        """A copy with other fields. A new solver resets `model`, unless that is given too."""
        fields = [part.name for part in dataclasses.fields(self) if part.init]
        if unknown := [name for name in changes if name not in fields]:
            hint = suggest(unknown[0], [name for name in fields if not name.startswith("_")])
            raise CrimecheckError(f"A Scenario has no field {unknown[0]!r}. {hint}")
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
    def units(self) -> dict[str, Any]:
        """The unit of each truth that was given as a quantity. Answers are converted to it."""
        return dict(self._units) if self.estimand is None else {}

    @property
    def is_family(self) -> bool:
        """Whether `truth` is a list of truths, or a function that draws one."""
        return not isinstance(self.truth, dict)

    @property
    def members(self) -> int | None:
        """The length of a list of truths. Replicate r has member r % members."""
        return len(self.truth) if isinstance(self.truth, TruthList) else None

    @cached_property
    def truth_varies(self) -> bool:
        """Whether replicates have truths of their own."""
        return self.is_family or any(is_distribution(value) for value in self.truth.values())

    @cached_property
    def truth_names(self) -> list[str]:
        if not self.is_family:
            return list(self.truth)
        with preserved_globals():
            return list(self.draw_truth(stream(0, Stream.TRUTH, 0), 0))

    def draw_truth(self, rng: np.random.Generator, replicate: int | None = None) -> Parameters:
        """One truth. A list gives that replicate's member, or with none named, one at random."""
        return draw_truth(self.truth, rng, replicate)

    @cached_property
    def generator_caller(self) -> Caller:
        return Caller(self.generator, 1, self.truth_names)

    @cached_property
    def model_caller(self) -> Caller:
        if self.model is None:
            raise CrimecheckError(
                "This needs the solver's forward model. Add model= to the Scenario: a function "
                "model(x, **parameters)."
            )
        return Caller(self.model, 1, self.truth_names)

    def generate(self, truth: Parameters, rng: np.random.Generator | None = None) -> Data:
        """Noise-free data at this truth, as finite arrays. `rng` is by default one fixed stream."""
        return checked_data(self.raw_output("generator", truth, rng), "The generator")

    def simulate(self, truth: Parameters, rng: np.random.Generator | None = None) -> Data:
        """As `generate`, but the data may have any length or type, and gaps."""
        return checked_draw(self.raw_output("generator", truth, rng), "The generator")

    def predict(self, parameters: Parameters, rng: np.random.Generator | None = None) -> Data:
        """What the solver's model expects at these parameters, as finite arrays."""
        return checked_data(self.raw_output("model", parameters, rng), "The model")

    def raw_output(
        self,
        side: Literal["generator", "model"],
        parameters: Parameters,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """What one side returns at these parameters, unchecked."""
        if side == "generator" and isinstance(self.generator, StoredSimulations):
            return self.generator.data_at(parameters)
        caller = self.generator_caller if side == "generator" else self.model_caller
        if rng is None and caller.is_random:
            rng = QuickStreams(0, Stream.GENERATOR)(0)
        try:
            return caller(copy_of_design(self.x), rng=rng, **_copies(parameters))
        except Exception as error:
            raise _explained(error, side, caller.function)  # noqa: B904

    @property
    def is_stored(self) -> bool:
        """Whether the generator is a file of runs, which has data for its own truths alone."""
        return isinstance(self.generator, StoredSimulations)

    def target(self, truth: Parameters) -> Parameters:
        """The truth in the model's parameters: what the solver should return."""
        if self.estimand is None:
            return truth
        try:
            target = self.estimand(**_copies(truth))
        except Exception as error:
            raise _explained(error, "estimand", self.estimand)  # noqa: B904
        if not isinstance(target, Mapping) or not target:
            raise CrimecheckError(
                f"The estimand must return a dict, name -> true value; got {type(target).__name__}."
            )
        return {name: real_value(f"estimand()[{name!r}]", value) for name, value in target.items()}

    def __repr__(self) -> str:
        return (
            f"<Scenario {self.name}: {', '.join(self.truth_names)} through "
            f"{name_of(self.generator)}, solved by {name_of(self.solver)}>"
        )


def _copies(parameters: Parameters) -> Parameters:
    """A function that changes its arguments must not change the truth."""
    return {
        name: value.copy() if isinstance(value, np.ndarray) else value
        for name, value in parameters.items()
    }


def _explained(error: Exception, role: str, function: Function) -> CrimecheckError:
    """An error of the user's function, as one that says whose it is."""
    if isinstance(error, CrimecheckError):
        return error
    explained = CrimecheckError(
        f"The {role} {name_of(function)}() raised {describe_exception(error)}"
    )
    explained.__cause__ = error
    return explained


def _checked_metrics(metrics: Any) -> dict[str, Function]:
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise CrimecheckError(
            f"metrics must be a dict of named functions f(estimate, truth); got {metrics!r}."
        )
    return dict(metrics)


def _checked_geometry(geometry: Any) -> dict[str, Any]:
    """Each entry is held against its field's shape later, once the estimand has given that."""
    if not isinstance(geometry, Mapping | None):
        raise CrimecheckError(
            'geometry must be a dict by field name, such as {"sigma": (points, triangles)}; '
            f"got {type(geometry).__name__}."
        )
    return dict(geometry or {})
