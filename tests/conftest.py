import os

# One thread a process: the suite runs in parallel, and results must be repeatable.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=15
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real posteriors and published results beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "posteriors").is_dir():
        pytest.skip("The reference data are not beside this checkout.")
    return folder


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
