import ast
import builtins
import collections
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crimecheck.tracing.lab.assertions import AssertionPlanter, Assertions
from crimecheck.tracing.lab.hooking import HookPlanter
from crimecheck.tracing.lab.messages import decode, encode
from crimecheck.tracing.lab.parts import parts_of, with_parts
from crimecheck.tracing.lab.plots import Nothing, PlotRemover

Pair = collections.namedtuple("Pair", "first second")
arrays = st.lists(st.floats(-9, 9), min_size=1, max_size=4).map(np.array)
values = st.recursive(
    arrays,
    lambda inner: (
        st.dictionaries(st.sampled_from(["a", "b.c", "d'"]), inner, min_size=1)
        | st.builds(Pair, inner, inner)
        | st.builds(types.SimpleNamespace, x=inner, label=st.just("text"))
    ),
    max_leaves=4,
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(values)
def test_each_path_is_the_expression_for_its_part_and_can_be_set(value):
    new = decode(encode({path: 2 * part + 1 for path, part in parts_of(value, "v").items()}))
    changed = with_parts(value, new, "v")
    assert type(changed) is type(value)
    for path, part in new.items():
        np.testing.assert_array_equal(eval(path, {"v": changed}), part)


def run(source, planter, **instruments):
    tree = ast.parse(source)
    planter("f.py").plant(tree)
    scope = {"_lab_": types.SimpleNamespace(**instruments), "__builtins__": builtins}
    exec(compile(ast.fix_missing_locations(tree), "f.py", "exec"), scope)
    return scope


def test_hooks_change_no_result_and_no_order_of_evaluation():
    source = """
order = []
def note(x: int = 1 + 1, *rest, **named) -> "int":
    order.append(x)
    return x + len(rest) + len(named)
class Box:
    size = note(3) * 2
    def grow(self): self.size += (step := note(4)); return super().__repr__() and step
box = Box()
box.grow()
a, *b = [note(i, *order[:1], k=i) for i in range(2)]
c = {"k": (lambda u: -u @ u if 0 else u**2)(note())}
c["k"] //= note(1)
note(9).bit_length()
result = order, box.size, a, b, c, f"{note(5) + 1:>{2 + 1}}"
"""
    plain, seen = {}, []
    exec(source, plain)
    hooked = run(
        source, HookPlanter, saw=lambda _, v: seen.append(v) or v, evaluating=lambda *_: None
    )
    assert hooked["result"] == plain["result"]
    assert 6 in seen


def test_a_check_that_the_code_expects_to_fail_still_raises():
    source = """
assert 1 == 2, "first"
try:
    assert False
except AssertionError:
    caught = True
"""
    record = Assertions()
    assert run(source, AssertionPlanter, checked=record.note)["caught"]
    assert list(record.checks.values()) == [
        {"location": "f.py:2", "made": 1, "failed": 1, "message": "first"}
    ]


def test_the_stand_in_for_plots_unpacks_to_any_shape_and_fakes_no_number():
    source = """
import matplotlib.pyplot as plt
fig, ((a, b), (c, d, e)) = plt.subplots(2, 3)
(line,) = a.plot([1])
plt.rcParams["font.size"] = 3
done = True
"""
    assert run(source, PlotRemover, nothing=Nothing())["done"]
    with pytest.raises(TypeError):
        float(Nothing().hist([1])[0])
