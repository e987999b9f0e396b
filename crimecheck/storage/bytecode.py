"""What a function's compiled code is, and what it reaches for on any of its branches."""

import dis
import functools
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from crimecheck.storage.environment import short_hash


@dataclass(frozen=True)
class Reach:
    """digest: of the instructions and constants, so comments and line numbers do not count.
    chains: each global that is read, with the attributes then taken: ("helpers", "guess").
    imports: (module, level, names) of each import statement.
    names: every global and attribute name.
    texts: every string constant.
    """

    digest: str
    chains: list[tuple[str, ...]]
    imports: list[tuple[str, int, tuple[str, ...]]]
    names: set[str]
    texts: set[str]


@functools.lru_cache(maxsize=4096)
def reach_of(code: CodeType) -> Reach:
    """Functions that are defined inside it are included."""
    chains: list[tuple[str, ...]] = []
    imports, names, texts = [], set(), set()
    for part in _nested(code):
        names |= set(part.co_names)
        texts |= set(_texts(part.co_consts))
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        in_chain = False
        for at, step in enumerate(steps):
            if in_chain and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                chains[-1] += (step.argval,)
            elif in_chain := step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                chains.append((step.argval,))
            elif step.opname == "IMPORT_NAME":  # the two steps before it load its level and names
                imports.append((step.argval, steps[at - 2].argval, steps[at - 1].argval or ()))
    digest = short_hash(ascii(_plain(code)).encode())
    return Reach(digest, list(dict.fromkeys(chains)), imports, names, texts)


@functools.lru_cache(maxsize=4096)
def source_digest(code: CodeType) -> str:
    """Of the text, which is the same under every version of Python."""
    ends = [end or 0 for part in _nested(code) for _, end, _, _ in part.co_positions()]
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : max(ends, default=0)]
    return short_hash(ascii(lines).encode())


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, lambda and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _texts(constant: Any) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for member in constant:
            yield from _texts(member)


def _plain(item: Any) -> Any:
    """Code as nested tuples, without its file and line numbers. Stores hold digests of this."""
    if isinstance(item, CodeType):
        arguments = item.co_argcount, item.co_posonlyargcount, item.co_kwonlyargcount, item.co_flags
        names = item.co_names, item.co_varnames, item.co_freevars, item.co_cellvars
        return item.co_code, item.co_exceptiontable, arguments, names, _plain(item.co_consts)
    if isinstance(item, tuple):
        return tuple(map(_plain, item))
    return sorted(map(ascii, item)) if isinstance(item, frozenset) else item
