import os
from pathlib import Path

import pytest
from hypothesis import settings

# The tests run side by side, where threads in the linear algebra only get in each other's way.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and audit cases, which is not part of the project."""
    folder = Path(os.environ.get("CRIMECHECK_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the outside data: set CRIMECHECK_SHARED")
    return folder


@pytest.fixture(scope="session")
def decay():
    """The module examples/decay.py."""
    from crimecheck.core.modules import import_file

    return import_file(Path(__file__).parents[1] / "examples" / "decay.py")
