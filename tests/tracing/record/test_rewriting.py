"""Rewritten code must do what the original does."""

import pickle

import cloudpickle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import compiled
from crimecheck.tracing.record.notebooks import as_python

AWKWARD = '''
import asyncio, collections, contextlib, dataclasses, enum, gc, sys, weakref
import numpy as np
import pandas as pd
result, total = [], 0.0

def scopes(n):
    """Kept."""
    global total
    count = 0.5
    def inner():
        nonlocal count
        count *= 2.0
    for i in range(n):
        inner() if i < 9 else None
        if i == n - 2:
            break
        total += i * 0.5
    else:
        return "never"
    return count, sorted(locals()), scopes.__doc__

class Base:
    def value(self): return 1.5
class Child(Base):
    __hidden = 2.0
    doubled = [2.0 * i for i in range(2)]
    def value(self):
        self.__hidden += 1.0
        return super().value() + self.__hidden
class Colour(enum.Enum):
    RED = 1.0
@dataclasses.dataclass
class Point:
    x: float = 1.0
class Touchy(np.ndarray):
    def copy(self, *_, **__): raise RuntimeError
    def tobytes(self, *_, **__): raise RuntimeError

def numbers():
    for i in range(3):
        yield i * 1.0
async def later():
    return [await asyncio.sleep(0, 1.0) for _ in range(2)]
def freed():
    array = np.ones(3) * 2.0
    reference = weakref.ref(Point(array))
    gc.collect()
    return reference() is None
def query():
    limit = 1.5
    return len(pd.DataFrame({"a": [1.0, 2.0]}).query("a > @limit"))
def note(x):
    result.append(x)
    return x

a = np.arange(6.0).reshape(2, 3)
a[note(0), 1:] += note(2.0)
a[..., ::2] *= -1
def grow():
    array = np.zeros(2) + 1.0
    array.resize(4)
    return array
grown = grow()
first, *rest = a[0]
table = collections.defaultdict(float)
table["k"] += 1.0
with contextlib.suppress(ZeroDivisionError):
    max(1 / 0.0 for _ in "x")
while (n := len(result)) < 5:
    result.append(f"{n * 1.0:>{n}.1f}")
result += [scopes(9000), total, Child().value(), Child.doubled, Colour(1.0).name, Point().x]
result += [list(numbers()), asyncio.run(later()), freed(), query(), a.tolist(), grown.tolist()]
result += [first, rest, dict(table), float((np.ones(3).view(Touchy) * 2.0).sum()), -0.0, "%d" % 3]
result += [(lambda *, site, function=2.0: site + function)(site=1.0), dict(self=1, number=2)]
'''


def traced(source):
    scope = {"_cc_": HOOKS, "__name__": __name__}
    HOOKS.rewind(0)
    HOOKS.record()
    try:
        exec(compiled(source, "script.py"), scope)
    finally:
        HOOKS.pause()
    assert HOOKS.tape.nodes or "float" not in repr(type(scope["result"]))
    return scope


def plain(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return scope


def test_awkward_python_gives_the_same_results():
    source = "__name__ = '__main__'\n" + AWKWARD
    assert repr(traced(source)["result"]) == repr(plain(source)["result"])
    assert len(HOOKS.tape.nodes) > 100


expressions = st.recursive(
    st.sampled_from(["1.5", "-2.0", "3", "x", "x[0]", "x[::-1]"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/<"), inner)
        | st.builds("{}({})".format, st.sampled_from(["np.sum", "abs", "(lambda v: v)"]), inner)
    ),
    max_leaves=8,
)


@given(expressions)
def test_any_expression_gives_the_same_value_or_the_same_error(expression):
    source = (
        "import numpy as np\nx = np.array([0.5, 2.0])\n"
        f"try:\n  with np.errstate(all='ignore'): result = {expression}\n"
        "except Exception as error: result = error"
    )
    assert repr(traced(source)["result"]) == repr(plain(source)["result"])


def test_a_traced_function_can_be_sent_to_a_process_without_crimecheck():
    function = traced("def result(x):\n  return sum(2.0 * v for v in x)")["result"]
    sent = cloudpickle.dumps(function)
    assert b"crimecheck" not in sent
    assert pickle.loads(sent)([1.0, 2.0]) == 6.0


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%matplotlib inline\nx = 5 % 2", "pass\nx = 5 % 2"),
        ("if x:\n    !ls\n%time y = f()", "if x:\n    pass\ny = f()"),
        ("%%time\ny = 1", "\ny = 1"),
        ("%%bash\nrm x", ""),
        ("y = (5\n%x)", "y = (5\n%x)"),
    ],
)
def test_magics_become_python_and_lines_keep_their_place(cell, python):
    assert as_python(cell) == python
