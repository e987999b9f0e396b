"""Each public name has a whole docstring, and its example runs."""

import doctest
import inspect
import re

import pytest

import crimecheck as cc
from crimecheck.core import registry

PUBLIC = {
    f"{module.__name__.replace('crimecheck', 'cc')}.{name}": getattr(module, name)
    for module in (cc, cc.noise, cc.solvers, cc.strategies)
    for name in module.__all__
    if callable(getattr(module, name))
}
CALLS = {
    name: thing
    for name, thing in PUBLIC.items()
    if not (inspect.isclass(thing) and (issubclass(thing, Exception) or inspect.isabstract(thing)))
}


@pytest.mark.parametrize("name", CALLS)
def test_a_docstring_names_every_argument_and_what_comes_back(name):
    text = inspect.getdoc(CALLS[name])
    arguments = [each for each in inspect.signature(CALLS[name]).parameters if each[0] != "_"]
    assert [each for each in arguments if not re.search(rf"\b{each}\b", text)] == []
    assert inspect.isclass(CALLS[name]) or "Returns\n" in text


@pytest.mark.parametrize("name", CALLS)
def test_a_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_recipes", registry.registered())  # what it registers goes
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLS[name]), {}, name, None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.DocTestRunner(optionflags=flags).run(example)
    assert (failed, bool(attempted)) == (0, True)
