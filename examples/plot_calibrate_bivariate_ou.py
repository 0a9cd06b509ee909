"""
Restore a correlation that mean-field inference drops
=====================================================

Two dependent Ornstein-Uhlenbeck processes are fitted by mean-field variational
inference, so D and rho come out independent. In the exact posterior their correlation
is about 0.42. The settings are those of Bon, Warne, Nott and Drovandi (2022).
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import gaussian_kde

from skcalib import ScoringRuleCalibrator, calibrate, tasks

task = tasks.get_task("bivariate_ou", n_draws=300 if "--quick" in sys.argv else 2000)
observed, truth = task.observations[0], task.true_parameters[0]
result = calibrate(
    observed,
    task.prior,
    task.simulator,
    task.sampler,
    n_simulations=100,
    proposal="draws",
    inflate=2,
    n_rounds=1,
    weights="unit",
    calibrator=ScoringRuleCalibrator(family="cholesky", penalty=0),
    vectorized=True,
    vectorized_sampler=True,
    progress=False,
    random_state=0,
)
print(result.report)

# %%
# The contours hold 50% and 90% of each posterior.
samples = {
    "approximate": result.observed_draws,
    "corrected": result.draws,
    "exact": task.reference_posterior(observed, n_draws=3000, random_state=0),
}
figure, axes = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
corners = np.quantile(np.vstack(list(samples.values()))[:, 1:], [0, 1], axis=0)
grid = np.array(np.meshgrid(*np.linspace(*corners, 50).T))
for k, (label, draws) in enumerate(samples.items()):
    pairs, ax = draws[:, 1:].T, axes[0, k]
    density = gaussian_kde(pairs)
    heights = density(grid.reshape(2, -1)).reshape(grid.shape[1:])
    levels = np.quantile(density(pairs), [0.1, 0.5])
    ax.contour(*grid, heights, levels, colors=f"C{k}")
    ax.plot(*truth[1:], "k+")
    title = f"{label}: correlation {np.corrcoef(pairs)[0, 1]:.2f}"
    ax.set(title=title, xlabel="D", ylabel="rho")
result.report.plot(ax=axes[1])
figure.savefig("calibrate_bivariate_ou.png")
