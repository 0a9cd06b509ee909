"""
A point estimate passes the predictive check
============================================

Data simulated from a posterior should resemble the observed data. But they resemble it
most when every draw sits on the best fit, so the comparison rewards a posterior that
claims no uncertainty at all. It is a check, and not a metric.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from skcalib import PredictiveCheck
from skcalib.metrics import c2st, median_distance
from skcalib.tasks import get_task

N_DRAWS = 300 if "--quick" in sys.argv else 2000

task = get_task("gaussian_linear")
observed = task.observations[0]
rng = np.random.default_rng(0)
exact, reference = np.split(
    task.reference_posterior(observed, n_draws=2 * N_DRAWS, random_state=rng), 2
)

# %%
# Shrink the exact posterior towards its mean, down to a single point, or widen it.

widths = [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5]
mean = exact.mean(axis=0)
posteriors = [mean + width * (exact - mean) for width in widths]
distances = [median_distance(task.simulator(p, rng), observed) for p in posteriors]
accuracies = [c2st(draws, reference, random_state=0) for draws in posteriors]
for name, k in (("point estimate", 0), ("exact posterior", widths.index(1))):
    print(f"{name}: median distance {distances[k]:.2f}, C2ST {accuracies[k]:.2f}")

# %%
# The point estimate has the smallest distance, and passes the formal check as well.
# A comparison with the reference has its minimum in the right place.

check = PredictiveCheck(task.simulator, vectorized=True, random_state=0)
result = check.fit(posteriors[0]).test(observed)
print(f"predictive check of the point estimate: passed = {result.passed}")

figure, axes = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
labels = ["median predictive distance", "C2ST accuracy"]
for ax, values, label in zip(axes, [distances, accuracies], labels, strict=True):
    ax.plot(widths, values, "o-")
    ax.axvline(1, color="gray", linestyle="--", label="exact posterior")
    ax.set(xlabel="width, relative to the exact posterior", ylabel=label)
axes[0].legend()
figure.suptitle("Lower is better in both panels")
figure.savefig("point_estimate.png", dpi=150)
