"""Set everything up in .venv, with nothing but Python, then run the demonstration or the tests.

python bootstrap.py demo    run the ring family and write ring.html
python bootstrap.py test    run the tests; further arguments go to pytest
"""

import compileall
import os
import subprocess
import sys
import venv
from pathlib import Path

OLDEST_PYTHON = (3, 11)
ROOT = Path(__file__).resolve().parent
HOME = Path(os.environ.get("CRIMECHECK_VENV", ROOT / ".venv"))
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PACKAGES = ("crimecheck", "generators", "solvers", "scenarios")
JOBS = {
    "demo": (".", ["crimecheck", "run", "ring/*", "--report", "ring.html"]),
    "test": (".[test]", ["pytest", "-n", "auto", "--dist", "worksteal"]),
}


def install(requirement: str) -> None:
    stamp, wanted = HOME / f"installed{requirement}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.is_file() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {HOME} ...", file=sys.stderr)
    if not PYTHON.exists():
        # A copied interpreter cannot find its library, with the Pythons that uv and mise install.
        venv.create(HOME, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "-e", requirement], cwd=ROOT):
        sys.exit("The installation failed; pip gives the cause above.")
    stamp.write_bytes(wanted)


def main() -> int:
    if (
        sys.version_info < OLDEST_PYTHON
    ):  # before an environment is made that later runs would reuse
        oldest, found = (".".join(map(str, v[:2])) for v in (OLDEST_PYTHON, sys.version_info))
        sys.exit(f"crimecheck needs Python {oldest} or newer, and this is {found}.")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    requirement, command = JOBS[sys.argv[1]]
    install(requirement)
    # pip compiles no editable package, and where Python may not either, each process would do it.
    for package in PACKAGES:
        compileall.compile_dir(ROOT / package, quiet=1)
    return subprocess.call([PYTHON, "-m", *command, *sys.argv[2:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
