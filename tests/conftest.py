import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

# The tests run side by side, where threads in the linear algebra only get in each other's way.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

# The tests' JAX programs are small, and take longer to compile than to run.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

# With PyTorch and JAX loaded a full collection takes half a second, so they are made rare.
gc.set_threshold(50_000, 20, 100)

# Hypothesis parses all our source for constants. The pytest runs that tests start share its cache.
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(ROOT / ".hypothesis"))

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def stores_do_not_wait_for_the_disk():
    """No test cuts the power. The processes that tests start, and kill, wait as a user's do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("crimecheck.storage.database._SYNCHRONOUS", "OFF")
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and audit cases, which is not part of the project."""
    folder = Path(os.environ.get("CRIMECHECK_SHARED", ROOT.parent / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the outside data: set CRIMECHECK_SHARED")
    return folder


@pytest.fixture(scope="session")
def decay():
    """The module examples/decay.py."""
    from crimecheck.core.modules import import_file

    return import_file(ROOT / "examples" / "decay.py")
