"""On random programs: tracing changes nothing, and the tape can compute all of it again."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from crimecheck.tracing.query.replay import replay, value_of
from crimecheck.tracing.record.hooks import HOOKS
from crimecheck.tracing.record.importing import compiled

START = """
import numpy as np
def double(v): return v * 2.0
a, b, c = np.array({start}), np.array([1.5, -1.0, 0.25]), np.arange(3.0)
first = a
"""
names = st.sampled_from("abc")
# Each gives a new array of three numbers, or the same one.
arrays = st.recursive(
    names,
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
        st.builds("({}[{}] * {})".format, inner, st.integers(-1, 2), inner),
        st.builds("{}({})".format, st.sampled_from(["np.sin", "np.cumsum", "double"]), inner),
        st.builds("(lambda v: v[::-1] - 0.5)({})".format, inner),
        st.builds("np.array([v + 1.0 for v in {}])".format, inner),
    ),
    max_leaves=4,
)
assignments = st.one_of(
    st.builds("{} = 1.0 * {}".format, names, arrays),
    st.builds("{} {}= {}".format, names, st.sampled_from("+-*"), arrays),
    st.builds("{}[1:] {}= {}[:2]".format, names, st.sampled_from(["", "+"]), arrays),
    st.builds("{}[0], {}[2] = {}[1:].copy()".format, names, names, arrays),
)
# These share memory, leave early or fail, which only the run itself need get right.
awkward = st.one_of(
    st.builds("{} = {}[::-1]".format, names, names),
    st.builds("{} = {} = {}".format, names, names, arrays),
    st.builds("log.append(({} := {}).sum())".format, names, arrays),
    st.builds("log.append(double({}[3]))".format, arrays),
    st.builds("log += [v for v in {} if v > 0]".format, arrays),
)
LOOP = "for turn in range(3):\n{}"
AWKWARD_BLOCKS = (
    "if a[0] < b[1]:\n{}\nelse:\n    log.append(None)",
    "while len(log) < 4:\n    log.append(a[0])\n{}\n    if b[0] > 2: break\nelse:\n    a += 1",
    "try:\n{}\nexcept IndexError:\n    log.append('caught')\nfinally:\n    log.append(c[1])",
    "def inner():\n    global a, b, c, log\n{}\ninner()",
)


def programs(statements, blocks):
    def nested(inner):
        body = inner.map(lambda text: "    " + text.replace("\n", "\n    "))
        return st.builds(str.format, st.sampled_from(blocks), body)

    statement = st.one_of(statements, nested(statements), nested(nested(statements)))
    return st.lists(statement, min_size=1, max_size=4).map("\n".join)


def run(program, start=(0.5, 2.0, -3.0), traced=False):
    """The script's variables, and the error that ended it."""
    source, scope = START.format(start=start) + program, {"_cc_": HOOKS, "log": []}
    if traced:
        HOOKS.rewind(0)
        HOOKS.record()
    try:
        with np.errstate(all="ignore"):
            exec(compiled(source, "script.py") if traced else source, scope)
    except IndexError as error:
        scope["error"] = error
    finally:
        HOOKS.pause()
    return scope


@settings(max_examples=60)
@given(programs(assignments | awkward, (LOOP, *AWKWARD_BLOCKS)))
def test_tracing_changes_nothing_that_a_program_computes(program):
    plain, traced = run(program), run(program, traced=True)
    for name in ("a", "b", "c", "first", "log", "error"):
        assert repr(traced.get(name)) == repr(plain.get(name))


@settings(max_examples=60)
@given(programs(assignments, [LOOP]), st.sampled_from([(0.5, 2.0, -3.0), (1.0, -0.25, 0.75)]))
def test_a_replay_gives_what_a_run_from_that_start_does(program, start):
    """The first start is the recorded one, so that replay must give the recorded values."""
    scope, expected = run(program, traced=True), run(program, start)
    origin = next(node for node in HOOKS.tape.nodes if node.name == "array")
    for name in "abc":
        node = HOOKS.tape.find(scope[name])
        np.testing.assert_array_equal(value_of(node), scope[name])
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(replay(node, {origin: np.array(start)}), expected[name])
