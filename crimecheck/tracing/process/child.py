"""The start of a protected process: `python child.py ORDER.json`.

It needs no crimecheck installed, and imports only `crimecheck.tracing`, from beside this file.
"""

import importlib
import json
import sys
import types
from pathlib import Path


def main() -> None:
    order = json.loads(Path(sys.argv[1]).read_bytes())
    here = Path(__file__).resolve().parent
    if sys.path and Path(sys.path[0]).resolve() == here:
        del sys.path[0]  # our modules must not hide the user's `scripts` or `session`

    # A bare package in place of the real one, whose `__init__` needs other libraries.
    stand_in = sys.modules["crimecheck"] = types.ModuleType("crimecheck")
    stand_in.__path__ = [str(here.parents[1])]
    sessions = importlib.import_module("crimecheck.tracing.process.session")
    module, _, function = order["entry"].partition(":")
    entry = getattr(importlib.import_module(module), function)

    # The audited code may import the real package, and must not find this part of it.
    for name in list(sys.modules):
        if name.partition(".")[0] == "crimecheck":
            del sys.modules[name]
    sessions.Session(order).run(entry)


if __name__ == "__main__":
    main()
