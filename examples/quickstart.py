"""
Quick start: diagnose and correct variational inference
=======================================================

Mean-field variational inference is fitted to a regression whose predictors are
correlated. ``diagnose`` says what is wrong with it, and a calibrator corrects the draws
without running the inference again.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

from skcalib import AutoCalibrator, CoverageTest, diagnose, simulate

rng = np.random.default_rng(0)
design = 0.95 * rng.normal(size=(20, 1)) + 0.3 * rng.normal(size=(20, 3))
precision = np.eye(3) + design.T @ design
prior = {"dose": norm(), "age": norm(), "weight": norm()}


def simulator(theta, rng):
    return design @ theta + rng.normal(size=20)


def variational_inference(data, rng, n_draws=200):
    """Maximise the evidence lower bound by coordinate ascent, then draw."""
    mean, variance = np.zeros(3), 1 / np.diag(precision)
    for _ in range(100):
        for j in range(3):
            mean[j] += variance[j] * (design[:, j] @ data - precision[j] @ mean)
    return rng.normal(mean, np.sqrt(variance), size=(n_draws, 3))


# %%
# Run the inference on simulated data, whose true parameters are known.
sims = simulate(
    prior,
    simulator,
    variational_inference,
    n_simulations=1500,
    progress=False,
    random_state=0,
)
X, y, data, names = sims.draws, sims.theta, sims.data, sims.parameter_names
train, test = slice(1000), slice(1000, None)
print(
    diagnose(X[test], y[test], data=data[test], parameter_names=names, random_state=0)
)

# %%
# Learn a correction on some simulations, and judge it on the others.
calibrator = AutoCalibrator(parameter_names=names, random_state=0)
print("", calibrator.fit(X[train], y[train]).report_, sep="\n")
corrected = calibrator.transform(X[test])
print("\nHeld-out 90% coverage of", ", ".join(names))
figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
for ax, title, draws in zip(
    axes, ["Before", "After"], [X[test], corrected], strict=False
):
    coverage = CoverageTest(parameter_names=names, random_state=0).fit(draws, y[test])
    print(f"  {title:6}", coverage.coverage_[coverage.levels_ == 0.9][0].round(2))
    coverage.plot(ax=ax).ax_.set_title(f"{title} correction")

# Correct the posterior of the data set that matters. Here the exact one is known.
observed = simulator(np.array([0.8, -0.3, 0.5]), rng)
draws = variational_inference(observed, rng, n_draws=1000)
axes[2].scatter(*calibrator.transform(draws).T[:2], s=4, label="corrected")
axes[2].scatter(*draws.T[:2], s=4, label="variational")
covariance = np.linalg.inv(precision)
angle = np.linspace(0, 2 * np.pi, 100)
outline = np.linalg.cholesky(covariance[:2, :2]) @ [np.cos(angle), np.sin(angle)]
exact = (covariance @ design.T @ observed)[:2, None] + 2.45 * outline
axes[2].plot(*exact, color="k", label="exact, 95%")
axes[2].set(xlabel=names[0], ylabel=names[1], title="At the observed data")
axes[2].legend(fontsize="small", markerscale=2)
figure.savefig("quickstart.png", dpi=110)
print("\nSaved quickstart.png")
