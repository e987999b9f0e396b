"""The adapter reads every library's arrays, and gives numbers back in the same type."""

import numpy as np
import pytest

from crimecheck.tracing.values import as_array, copy_of, is_symbolic, like, precision_of, write_into

OLD, NEW = [1.0, 2.0, 4.0], np.array([0.5, 1.5, 2.5])
MAKERS = {
    "list": ("numpy", lambda _: list(OLD)),
    "single": ("numpy", lambda np: np.float32(OLD)),
    "masked": ("numpy.ma", lambda ma: ma.array(OLD, mask=[0, 1, 0])),
    "series": ("pandas", lambda pd: pd.Series(OLD, index=list("abc"))),
    "tensor": ("torch", lambda torch: torch.tensor(OLD, requires_grad=True)),
    "jax": ("jax.numpy", lambda jnp: jnp.array(OLD)),
}


@pytest.mark.parametrize("name", MAKERS)
def test_numbers_come_out_and_go_back_in_the_same_type(name):
    module, make = MAKERS[name]
    value = make(pytest.importorskip(module))
    assert as_array(value).tolist() == OLD
    changed = like(value, NEW)
    assert type(changed) is type(value)
    assert as_array(changed).dtype == as_array(value).dtype
    assert as_array(changed).tolist() == NEW.tolist()
    assert as_array(value).tolist() == OLD
    assert precision_of(value) == (2**-23 if name in ("single", "tensor", "jax") else 2**-52)
    assert write_into(value, NEW) == (name != "jax")
    assert as_array(value).tolist() == (OLD if name == "jax" else NEW.tolist())


def test_a_copy_of_a_parameter_outlives_a_step_of_its_optimiser():
    torch = pytest.importorskip("torch")
    parameter = torch.nn.Parameter(torch.tensor(OLD))
    copy = copy_of(parameter)
    write_into(parameter, NEW)
    assert as_array(copy).tolist() == OLD


def test_a_value_is_symbolic_while_it_is_compiled_and_not_while_it_is_differentiated():
    jax, seen = pytest.importorskip("jax"), []

    def double(x):
        seen.append((is_symbolic(x), as_array(x)))
        return 2 * x

    jax.make_jaxpr(double)(3.0)
    jax.jvp(double, (3.0,), (1.0,))
    assert seen == [(True, None), (False, 3.0)]


def test_what_holds_no_numbers_is_not_read():
    assert [as_array(thing) for thing in ("1", [], [[1], [1, 2]], {"a": 1.0}, None)] == [None] * 5
    assert not write_into(np.arange(3), NEW)  # the fractions would be lost
