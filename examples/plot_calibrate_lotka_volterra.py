"""
Correct an extended Kalman filter: the Lotka-Volterra SDE
=========================================================

The filter linearises the dynamics over coarse steps, which biases two of the four
rates. The three noise parameters are nuisance: inferred, but not corrected. The
settings are those of Bon, Warne, Nott and Drovandi (2022).
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from skcalib import calibrate, tasks

quick = "--quick" in sys.argv
task = tasks.get_task("lotka_volterra_sde", n_draws=100 if quick else 1000)
observed = task.observations[0]
result = calibrate(
    observed,
    task.prior,
    task.simulator,
    task.sampler,
    n_simulations=60 if quick else 200,
    parameters=["beta1", "beta2", "beta3", "beta4"],
    proposal="draws",
    inflate=2,
    n_rounds=1,
    weights="unit",
    vectorized=True,
    vectorized_sampler=True,
    progress=False,
    random_state=0,
)
print(result.report)

# %%
# The data, the posteriors at those data, and the coverage of held-out simulations.
figure = plt.figure(figsize=(12, 8), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[1, 2])
ax = top.subplots()
ax.plot(np.linspace(0.2, 6, 30), observed, ".-", label=["prey", "predators"])
ax.set(xlabel="Time", ylabel="Population")
ax.legend()
axes = bottom.subplots(2, 4)
result.plot(truth=task.true_parameters[0], ax=axes[0])
result.report.plot(ax=axes[1])
figure.savefig("calibrate_lotka_volterra.png")
