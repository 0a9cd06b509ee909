"""
A dress rehearsal picks the budget
==================================

The real problem has no reference posterior, but a simplified version with a likelihood
has one. Run the candidate algorithms there, and take the smallest budget whose draws a
classifier can hardly tell from the truth.
"""

import sys

import numpy as np
from scipy import stats

from skcalib.benchmark import run_benchmark
from skcalib.inference import SMCABC, RejectionABC
from skcalib.tasks import Task

QUICK = "--quick" in sys.argv
GOOD_ENOUGH = 0.65  # A C2ST of 0.5 is perfect, and one of 1 is useless.

# %%
# The stand-in: a source decays, and a detector counts at four times.

TIMES = np.arange(4)


def expected_counts(theta):
    return theta[:, :1] * np.exp(-theta[:, 1:] * TIMES)


task = Task(
    {"activity": stats.uniform(10, 90), "decay": stats.uniform(0.1, 0.9)},
    lambda theta, rng: rng.poisson(expected_counts(theta)),
    lambda theta, x: stats.poisson.logpmf(x, expected_counts(theta)).sum(axis=1),
    name="decay",
    vectorized=True,
)

# %%
# Each algorithm runs at each budget, on each of the task's simulated observations.

results = run_benchmark(
    task,
    [RejectionABC(), SMCABC()],
    [100, 10_000] if QUICK else [100, 300, 1000, 3000, 10_000],
    n_observations=2 if QUICK else 6,
    n_draws=300 if QUICK else 1000,
    on_error="raise",
    progress=False,
    random_state=0,
)
print(results)

# %%
# A budget is enough if its mean, plus one standard error, is under the threshold. It
# is a starting point for the real simulator, whose draws ``diagnose`` should check.

display = results.plot()
(ax,) = display.ax_
ax.axhline(GOOD_ENOUGH, color="gray", linestyle="--")
for (_, algorithm), budget in results.smallest_budget(GOOD_ENOUGH).items():
    print(f"{algorithm} needs {budget or 'more'} simulations")
display.figure_.savefig("dress_rehearsal.png", dpi=150)
