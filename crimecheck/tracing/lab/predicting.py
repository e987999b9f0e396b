"""Evaluating the model that a reviewer has named, on given values of the estimate.

The model may be an expression in the estimate or the truth (`decay(t, *popt)`, `K @ x`), a matrix,
an operator or a function. A Python function is called as the solver was seen to call it. For the
others the usual *forms* of call are all tried, and the parent keeps the one that fits the data.

The plan's "predict" holds the "expression", the "role" and "visit" at which to evaluate it, the
"size" of the data, the "argument" (an expression for what an operator is applied to), perhaps the
one "form" to try, and "settings": for each prediction, a "vector" and the same as "parts" by role.
"""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Iterator
from typing import Any

from crimecheck.tracing.lab.frames import arguments_of, call_again, scope_of, stack
from crimecheck.tracing.lab.messages import Parts, Plan
from crimecheck.tracing.lab.parts import numbers_in, parts_of, split, with_parts
from crimecheck.tracing.lab.roles import assign, why_missing
from crimecheck.tracing.lab.syntax import items_of, names_of
from crimecheck.tracing.plumbing import is_plumbing
from crimecheck.tracing.values import as_array, fingerprint, kind_of

AS_WRITTEN, AS_CALLED = "as it is written", "as the solver calls it"
# `M` is the model, `p` what it is applied to, and `x` any array as long as the data.
_OPERATOR_FORMS = ("M @ p", "M @ p.ravel()", "M * p", "M.forward(p)", "M.apply(p)", "M.dpred(p)")
_FUNCTION_FORMS = ("M(p)", "M(*p)")
_DESIGN_FORMS = ("M(x, *p)", "M(x, p)", "M(p, x)", "M(*p, x)")
_MOST_DESIGNS = 8
_MOST_UNPACKED = 20  # values that `*p` may stand for
_CALLS_KEPT = 12  # the solver's first calls of a function: enough for every parameter to have moved


class CallLog:
    """The Python functions that run, other than plumbing, and their first `kept` calls."""

    def __init__(self, kept: int = 0) -> None:
        self.names: dict[str, str] = {}  # `file:line` -> name
        self.calls: dict[int, list[tuple[Any, dict[str, Any], Parts]]] = {}  # by the code's id
        self._kept = kept
        self._codes: dict[int, Any] = {}

    def trace(self, frame: Any, *_: Any) -> None:
        code = frame.f_code
        if id(code) not in self._codes:
            self._codes[id(code)] = code
            is_function = code.co_name == "<lambda>" or code.co_name[0] != "<"
            if is_function and not is_plumbing(code.co_filename):
                self.names[f"{code.co_filename}:{code.co_firstlineno}"] = code.co_name
                self.calls[id(code)] = []
        calls = self.calls.get(id(code))
        if calls is not None and len(calls) < self._kept:
            arguments = arguments_of(frame)
            parts = parts_of(arguments, depth=2, limit=40)
            calls.append((frame, arguments, {path: array.copy() for path, array in parts.items()}))

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        sys.settrace(self.trace)
        try:
            yield
        finally:
            sys.settrace(None)


class NameLog:
    """The variables and attributes that are read, from one frame on, in all but plumbing."""

    def __init__(self) -> None:
        self.calls = CallLog()
        self._lines: dict[int, tuple[Any, set[int]]] = {}  # by the code's id

    def begin(self, frame: Any) -> None:
        """Start listening, also in the frames that are running already."""
        sys.settrace(self._called)
        for caller in stack(frame):
            caller.f_trace = self._called(caller, "line")

    def _called(self, frame: Any, event: str, _: Any = None) -> Any:
        if is_plumbing(frame.f_code.co_filename):
            return None
        if event == "call":
            self.calls.trace(frame)
        lines = self._lines.setdefault(id(frame.f_code), (frame.f_code, set()))[1]

        def on_line(frame: Any, *_: Any) -> Any:
            lines.add(frame.f_lineno)
            return on_line

        return on_line

    def names(self) -> set[str]:
        """A line that binds a name, as `K = K / K.sum()` does, builds it and does not use it."""
        found: set[str] = set()
        for code, lines in self._lines.values():
            starts, line = dict(dis.findlinestarts(code)), None
            read, bound = set[Any](), set[Any]()
            for step in dis.get_instructions(code):
                line = starts.get(step.offset, line)
                if line in lines and step.opname != "LOAD_CONST":
                    names = step.argval if type(step.argval) is tuple else [step.argval]
                    if step.opname.startswith("LOAD_"):
                        read.update((line, name) for name in names)
                    elif step.opname.startswith("STORE_"):
                        bound.update((line, name) for name in names)
            found.update(name for _, name in read - bound)
        return found


class Predictor:
    """Follows one run: who makes the data, how the solver calls, and then the predictions."""

    def __init__(self, plan: Plan) -> None:
        self.orders, self.roles = plan["predict"], plan["roles"]
        self.expression = self.orders["expression"]
        self.makers, self.solvers = NameLog(), CallLog(_CALLS_KEPT)
        self.log: dict[str, Any] = {}

    def visit(self, role: str, count: int, frame: Any) -> bool:
        """Returns whether the predictions have been made."""
        if role == "truth" and count == 1 and "makers" not in self.log:
            self.makers = NameLog()  # what ran before the truth existed cannot have used it
            self.makers.begin(frame)
        elif role == "data" and "makers" not in self.log:
            sys.settrace(None)
            read = self.makers.names()
            objects = self._objects(scope_of(frame))
            self.log["makers"] = self.makers.calls.names
            self.log["makers_objects"] = {name: objects[name] for name in objects.keys() & read}
            sys.settrace(self.solvers.trace)
        if (role, count) != (self.orders["role"], self.orders["visit"]):
            return False
        sys.settrace(None)
        self.log.update(objects=self._objects(scope_of(frame)))
        self._predict(scope_of(frame))
        return True

    def _objects(self, scope: dict[str, Any]) -> dict[str, Any]:
        """The matrices, operators and functions that the model names, each with its identity."""
        marks: dict[str, Any] = {}
        for name in names_of(self.expression) & scope.keys():
            value, array = scope[name], as_array(scope[name])
            if array is not None and array.ndim >= 2 and min(array.shape) > 1:
                marks[name] = ["matrix", fingerprint(array)[1]]
            elif array is None and kind_of(value) == "object" and not _is_plumbing(value):
                marks[name] = ["function" if _code_of(value) else "operator", id(value)]
        return marks

    def _predict(self, scope: dict[str, Any]) -> None:
        """For each setting, put its values into the script's variables and try each form of
        call."""
        predictions: dict[str, list[Any]] = {}
        calls = self.log["calls"] = {}
        for setting in self.orders["settings"]:
            for role, parts in setting["parts"].items():
                for item in items_of(self.roles[role]["expression"]):
                    with contextlib.suppress(Exception):  # the truth may be out of sight from here
                        assign(item, parts, scope)
            written = CallLog()
            try:
                with written.listening():
                    model = eval(self.expression, scope)
            except Exception as error:
                self.log["miss"] = why_missing(error, self.expression, scope)
                return
            for form, evaluate in self._forms(model, setting["vector"], scope):
                called = CallLog()
                with contextlib.suppress(Exception), called.listening():
                    is_wanted = self.orders.get("form", form) == form
                    if is_wanted and (result := numbers_in(evaluate())).size == self.orders["size"]:
                        predictions.setdefault(form, []).append(result.copy())
                        calls[form] = written.names | called.names
        count = len(self.orders["settings"])
        self.log["forms"] = {f: found for f, found in predictions.items() if len(found) == count}

    def _forms(self, model: Any, vector: Any, scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """The name of each form of call, and a function that makes it."""
        roles = [self.roles[role]["expression"] for role in ("estimate", "truth")]
        takes_parameters = any(names_of(self.expression) & names_of(role) for role in roles)
        if takes_parameters and numbers_in(model) is not None:
            yield AS_WRITTEN, lambda: model
            return
        if (code := _code_of(model)) and not is_plumbing(code.co_filename):
            self.log["unused"] = id(code) not in self.solvers.calls
            if again := _as_called(self.solvers.calls.get(id(code), []), vector):
                yield AS_CALLED, again
        try:
            argument = eval(self.orders["argument"], scope)
        except Exception:  # inside the solver, the estimate has no name yet
            argument = vector
        if as_array(model) is not None and as_array(argument) is not None:
            model, argument = as_array(model), as_array(argument)  # without units or labels
        for form, design in _usual_forms(model, argument, self.orders["size"], scope):
            names = {"M": model, "p": argument, "x": scope.get(design)}
            yield form.replace("x", design or "x"), lambda f=form, n=names: eval(f, n)


def _code_of(function: Any) -> Any:
    """The code of a plain function or method; None for anything compiled or wrapped."""
    function = getattr(function, "__func__", function)
    return function.__code__ if type(function) is type(_code_of) else None


def _is_plumbing(thing: Any) -> bool:
    """Such as `np.dot` or SciPy's `fftconvolve`, which are nobody's model."""
    if code := _code_of(thing):
        return is_plumbing(code.co_filename)
    return type(thing).__module__ in ("builtins", "numpy")


def _as_called(calls: list[tuple[Any, dict[str, Any], Parts]], vector: Any) -> Any:
    """The solver's own call, with the vector in place of the arguments that it was varying."""
    if not calls:
        return None
    frame, arguments, last = calls[-1]
    varying = {
        path: array
        for path, array in last.items()
        if any(fingerprint(parts.get(path, array)) != fingerprint(array) for _, _, parts in calls)
    }
    if sum(array.size for array in varying.values()) != vector.size:
        return None
    return lambda: call_again(frame, with_parts(dict(arguments), split(vector, varying)))


def _usual_forms(model: Any, argument: Any, size: int, scope: Any) -> list[tuple[str, str]]:
    """Each way to call it, with the name of the design that it takes, if any."""
    is_array = as_array(model) is not None  # an array times an array is no operator's product
    forms = [(form, "") for form in _OPERATOR_FORMS if not (is_array and "*" in form)]
    if callable(model):
        designs = [
            name
            for name, value in scope.items()
            if (array := as_array(value)) is not None and size in (array.size, *array.shape)
        ]
        forms += [(form, "") for form in _FUNCTION_FORMS]
        forms += [(form, name) for name in designs[:_MOST_DESIGNS] for form in _DESIGN_FORMS]
    numbers = as_array(argument)
    is_long = numbers is not None and numbers.ndim > 0 and len(numbers) > _MOST_UNPACKED
    return [(form, design) for form, design in forms if not (is_long and "*p" in form)]
