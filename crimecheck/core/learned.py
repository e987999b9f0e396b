"""A trained regressor, network or amortised posterior as a solver."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from crimecheck.core.errors import CrimecheckError, require_count
from crimecheck.core.estimate import Estimate
from crimecheck.core.frameworks import to_numpy
from crimecheck.core.layout import numbers_in
from crimecheck.core.signatures import is_torch_module, required_parameters
from crimecheck.core.types import Array, Function


def is_learned(solver: Any) -> bool:
    """Whether this maps data alone to parameters, and so must be wrapped to be `solver(x, y)`."""
    if is_torch_module(solver):
        return len(required_parameters(solver)) == 1
    if isinstance(solver, type):
        return False
    return _is_posterior(solver) or (hasattr(solver, "predict") and not callable(solver))


def _is_posterior(network: Any) -> bool:
    return hasattr(network, "sample") and hasattr(network, "set_default_x")


class Learned:
    """A solver that was trained on simulations. The simulator that trained it is its model.

    A scenario wraps such a `solver=` by itself. Do so yourself to give any of the options.

    Parameters
    ----------
    network
        Anything with scikit-learn's `predict`, a PyTorch module, or an sbi posterior. A module is
        run in evaluation mode, with no gradients, in its own precision.
    model
        The simulator that made its training data, `model(x, **parameters)`.
    names
        The parameter that each output stands for; a single name takes them all, as a field. By
        default they follow the model's signature.
    features
        `features(y)` -> the network's input, such as summary statistics. By default the data.
    draws
        How many to take from a posterior.

    Examples
    --------
    >>> import numpy as np, crimecheck as cc
    >>> class Mean:
    ...     def predict(self, rows):
    ...         return rows.mean(axis=1)
    >>> cc.Learned(Mean(), names=["level"])(None, np.array([1.0, 3.0]))
    {'level': np.float64(2.0)}
    """

    def __init__(
        self,
        network: Any,
        model: Function | None = None,
        *,
        names: Sequence[str] | None = None,
        features: Function | None = None,
        draws: int = 1000,
    ) -> None:
        if not (is_torch_module(network) or _is_posterior(network) or hasattr(network, "predict")):
            raise CrimecheckError(
                "Learned takes an object with predict(), a PyTorch module or an sbi posterior; got "
                f"{type(network).__name__}. Write any other as a function solver(x, y)."
            )
        self.network, self.model, self.features = network, model, features
        self.names = [names] if isinstance(names, str) else list(names or ())
        self.draws = require_count("draws", draws, 2)
        self.__name__ = type(network).__name__

    @property
    def lacks_names(self) -> bool:
        """A scenario reads a plain array by itself, but draws have to come with their names."""
        return _is_posterior(self.network) and not self.names

    def with_names(self, names: Sequence[str]) -> "Learned":
        return Learned(
            self.network, self.model, names=names, features=self.features, draws=self.draws
        )

    def __call__(self, x: Any, y: Any) -> Any:
        given = to_numpy(y if self.features is None else self.features(y))
        inputs = numbers_in(given, finite=False) if isinstance(given, dict) else np.asarray(given)
        if _is_posterior(self.network):
            return Estimate(draws=self._named(self._posterior_draws(inputs)))
        if is_torch_module(self.network):
            outputs = self._forward(inputs)
        else:
            outputs = self.network.predict(numbers_in(inputs, finite=False)[None])
        if isinstance(outputs, dict):
            return {name: np.squeeze(to_numpy(value)) for name, value in outputs.items()}
        answer = np.asarray(to_numpy(outputs)).ravel()
        return self._named(answer) if self.names else answer

    def _forward(self, inputs: Array) -> Any:
        torch, network = importlib.import_module("torch"), self.network
        weights = next(network.parameters(), torch.empty(0))
        batch = torch.tensor(inputs[None], dtype=weights.dtype, device=weights.device)
        modes = [(layer, layer.training) for layer in network.modules()]
        network.eval()  # dropout and batch statistics belong to training
        refusals = []
        try:
            # As they are, then with an axis of channels, then flat: a network takes one of these.
            for shaped in (batch, batch[:, None], batch.reshape(1, -1)):
                try:
                    with torch.no_grad():
                        return network(shaped)
                except (RuntimeError, ValueError) as refusal:
                    refusals.append(refusal)
            raise refusals[0]
        finally:
            for layer, training in modes:
                layer.training = training

    def _posterior_draws(self, inputs: Array) -> Array:
        torch = importlib.import_module("torch")
        observed = torch.tensor(inputs[None], dtype=torch.float32)  # sbi works in no other
        drawn = self.network.sample((self.draws,), x=observed, show_progress_bars=False)
        return np.asarray(to_numpy(drawn)).reshape(self.draws, -1)

    def _named(self, outputs: Array) -> dict[str, Any]:
        """The last axis of `outputs`, shared out among the names."""
        count = outputs.shape[-1]
        if len(self.names) == count:
            return {name: outputs[..., column][()] for column, name in enumerate(self.names)}
        if len(self.names) == 1:
            return {self.names[0]: outputs}
        raise CrimecheckError(
            f"{self.__name__} gives {count} numbers, for the names {self.names}. Say which is "
            "which: cc.Learned(network, names=[...])."
        )
