"""A number that bears on a verdict has a name."""

import ast
from pathlib import Path

TRACING = Path(__file__).parents[3] / "crimecheck" / "tracing"
PLAIN = (0, 1, 2, 0.5)


def bare_numbers(source):
    """The lines that compare with a literal number, or cut a list at one."""
    tests = (node for node in ast.walk(ast.parse(source)) if type(node) in (ast.Compare, ast.Slice))
    return {
        part.lineno
        for test in tests
        for part in ast.walk(test)
        if type(part) is ast.Constant and type(part.value) in (int, float)
        if part.value not in PLAIN
    }


def test_the_search_finds_a_limit_and_a_cap_and_spares_a_name():
    assert bare_numbers("a < 1e-3 * b\nc[:40]\nd < SMALL\ne[:2]") == {1, 2}


def test_no_rule_or_query_decides_by_a_bare_number():
    files = [*TRACING.glob("rules/*.py"), *TRACING.glob("query/*.py")]
    found = [f"{f.name}:{line}" for f in files for line in bare_numbers(f.read_bytes())]
    assert files
    assert found == []
