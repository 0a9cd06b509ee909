"""
The prior passes SBC
====================

A "posterior" that ignores the data and returns the prior has perfectly uniform ranks.
Its contraction gives it away, and so does any statistic that involves the data.
"""

import matplotlib.pyplot as plt
import numpy as np

from skcalib import SBCValidator, diagnose

rng = np.random.default_rng(0)
theta = rng.normal(size=(500, 1))
data = theta + 0.5 * rng.normal(size=(500, 1))
prior_draws = rng.normal(size=(500, 99, 1))


def log_likelihood(theta, data):
    return -2 * np.sum((data - theta) ** 2, axis=1)


plain = SBCValidator(random_state=0).fit(prior_draws, theta)
print(f"SBC of the parameter: p = {plain.pvalue_:.2f}")
informed = SBCValidator(quantities=log_likelihood, random_state=0)
informed.fit(prior_draws, theta, data=data)
print(f"SBC with the log likelihood as a quantity: p = {informed.pvalue_:.3f}")

figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
plain.plot(ax=axes[0])
plain.plot("sharpness", ax=axes[1])
informed.plot(max_panels=1, ax=axes[2])
figure.savefig("prior_passes_sbc.png", dpi=150)

# %%
# ``diagnose`` needs the data, but no likelihood.
print(diagnose(prior_draws, theta, data=data, random_state=0))
