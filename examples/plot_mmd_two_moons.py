"""
MMD misses what a classifier sees
=================================

The posterior of Two Moons is two thin crescents, far apart. The usual bandwidth of the
maximum mean discrepancy, the median distance between draws, is much wider than a
crescent, so two blobs in the right places look perfect to it.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.mixture import GaussianMixture

from skcalib.metrics import c2st_test, mmd_test
from skcalib.tasks import get_task

N_DRAWS = 500 if "--quick" in sys.argv else 2000

# %%
# The approximation is a mixture of two normal laws, fitted to other exact draws.

task = get_task("two_moons")
exact = task.reference_posterior(
    task.observations[0], n_draws=10 * N_DRAWS, random_state=0
)
reference, training = np.split(exact, [N_DRAWS])
blobs = GaussianMixture(2, random_state=0).fit(training).sample(N_DRAWS)[0]

# %%
# A bandwidth near the crescents' width finds the fault too, but has to be known first.
# The classifier needs no such choice.

usual = mmd_test(blobs, reference, random_state=0)
narrow = mmd_test(blobs, reference, bandwidth=0.02, standardize=False, random_state=0)
classifier = c2st_test(blobs, reference, random_state=0)
lines = [
    f"squared MMD, median bandwidth: {usual.statistic:.4f} (p = {usual.pvalue:.2g})",
    f"squared MMD, bandwidth 0.02: {narrow.statistic:.4f} (p = {narrow.pvalue:.2g})",
    f"C2ST accuracy: {classifier.accuracy:.2f} (p = {classifier.pvalue:.1g})",
]
print("\n".join(lines))

figure, axes = plt.subplots(1, 2, figsize=(8, 4.6), layout="constrained")
for ax in axes:
    ax.scatter(*blobs.T, s=3, color="C1", label="two normal laws")
    ax.scatter(*reference.T, s=3, color="C0", label="exact")
    ax.set(xlabel=task.parameter_names[0], ylabel=task.parameter_names[1], aspect=1)
x, y = reference[reference.sum(axis=1) > 0].mean(axis=0)
axes[0].set(xlim=(-1, 1), ylim=(-1, 1), title="The prior's square")
axes[1].set(xlim=(x - 0.2, x + 0.2), ylim=(y - 0.2, y + 0.2), title="One mode")
axes[0].legend(markerscale=3)
figure.suptitle("\n".join(lines), fontsize="medium")
figure.savefig("mmd_two_moons.png", dpi=150)
