"""
The log probability misleads on few pairs
=========================================

Over many simulations, the exact posterior gives the true parameters a higher log
density than any other. On one simulation, or ten, a wrong posterior often wins by luck.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from skcalib.metrics import negative_log_prob

N_STUDIES = 200 if "--quick" in sys.argv else 2000
SIZES = np.array([1, 3, 10, 30, 100, 300, 1000])

# %%
# With a standard normal prior and standard normal noise, the exact posterior is normal
# with mean ``data / 2`` and variance 1 / 2. Each study simulates its own pairs.

rng = np.random.default_rng(0)
theta = rng.normal(size=(N_STUDIES, SIZES.max()))
data = theta + rng.normal(size=theta.shape)
sd = np.sqrt(0.5)
exact = stats.norm.logpdf(theta, data / 2, sd)
wrong = {
    "30% too narrow": stats.norm.logpdf(theta, data / 2, 0.7 * sd),
    "biased by 0.3 sd": stats.norm.logpdf(theta, data / 2 + 0.3 * sd, sd),
}

# %%
# On a single pair the overconfident posterior wins more often than not.

figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
for name, log_prob in wrong.items():
    wins = np.mean(np.cumsum(log_prob - exact, axis=1)[:, SIZES - 1] > 0, axis=0)
    ax.semilogx(SIZES, 100 * wins, "o-", label=name)
    print(f"{name}: wins {wins[0]:.0%} of studies of 1 pair, {wins[-1]:.0%} of 1,000")
ax.set(
    xlabel="pairs of parameters and data",
    ylabel="studies that it wins (%)",
    title="How often a wrong posterior beats the exact one",
)
ax.legend()
figure.savefig("log_probability.png", dpi=150)

# %%
# ``negative_log_prob`` gives a standard error, and warns below 30 pairs. To compare two
# posteriors on the same pairs, pass the difference of their log densities.

for n_pairs in (30, 1000):
    difference = (wrong["biased by 0.3 sd"] - exact)[0, :n_pairs]
    mean, stderr = negative_log_prob(difference)
    print(f"{n_pairs} pairs: the biased one is worse by {mean:.3f} +/- {stderr:.3f}")
