"""
Repair, or train on more?
=========================

A calibrator needs simulations too, which the algorithm could have learned from. The
benchmark counts both, so the two uses of one budget can be compared.
"""

import sys

from skcalib import AutoCalibrator
from skcalib.benchmark import Calibrated, run_benchmark
from skcalib.inference import RejectionABC

QUICK = "--quick" in sys.argv

# %%
# Keeping many simulations makes rejection ABC too wide and pulls it towards the prior.
# That error is systematic, so a calibrator can learn it.

abc = RejectionABC(n_accepted=200)
repaired = Calibrated(abc, AutoCalibrator())

results = run_benchmark(
    ["gaussian_linear", "two_moons"],
    {"all on ABC": abc, "a fifth on repair": repaired},
    [500, 4000] if QUICK else [500, 1500, 4000],
    n_observations=2 if QUICK else 3,
    n_draws=300 if QUICK else 500,
    on_error="raise",
    progress=False,
    random_state=0,
)
print(results)

# %%
# On the Gaussian task, repair gains more than eight times the budget would. On Two
# Moons the shape is wrong too, and mending that takes several hundred simulations.
# A network is another matter: it gains more from training on those simulations.

results.plot().figure_.savefig("repair_or_train.png", dpi=150)
