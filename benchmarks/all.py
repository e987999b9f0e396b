"""Every benchmark's table, in one go. Further arguments, such as --quick, go to each.

    python benchmarks/all.py [--quick]

Those that audit public code need the folder that holds it, and are run by themselves.
"""

import subprocess
import sys
from pathlib import Path

SKIPPED = {"all", "audit_cases", "bayesian_peer", "lifting", "named_roles"}

if __name__ == "__main__":
    status = 0
    for script in sorted(Path(__file__).parent.glob("*.py")):
        if script.stem not in SKIPPED:
            print(f"\n## {script.name}\n", flush=True)
            status |= subprocess.call([sys.executable, script, *sys.argv[1:]])
    sys.exit(status)
