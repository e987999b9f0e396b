"""The start of an audited process: `python child.py ORDER`. It needs no crimecheck installed."""

import importlib
import json
import sys
import types
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    if sys.path and Path(sys.path[0]).resolve() == here:
        del sys.path[0]
    stand_in = sys.modules["crimecheck"] = types.ModuleType("crimecheck")
    stand_in.__path__ = [str(here.parents[1])]
    running = importlib.import_module("crimecheck.tracing.process.running")
    # The audited code may import the real package, and must not find this part of it.
    for name in [each for each in sys.modules if each.partition(".")[0] == "crimecheck"]:
        del sys.modules[name]
    running.AuditedProcess(json.loads(sys.argv[1])).start()


if __name__ == "__main__":
    main()
