"""
Three approximations at once: the MAPK cascade
==============================================

The true model is a jump process of eleven species. The inference replaces it by a
diffusion, linearises that in an extended Kalman filter, and samples by MCMC. One
correction acts on all three. The settings are those of Bon, Warne, Nott and Drovandi
(2022). The filter is nearly calibrated already, so the gain is modest.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from skcalib import calibrate, tasks

quick = "--quick" in sys.argv
task = tasks.get_task("mapk", n_draws=100 if quick else 1000)
truth = task.true_parameters[0]
names = ["X", "E", "XE", "Xa", "P1", "XaP1", "Y", "XaY", "Ya", "P2", "YaP2"]
path = tasks.get_task("mapk", species="all").simulator(truth, 0)
observed = path[1:, [names.index("Xa"), names.index("Ya")]]

result = calibrate(
    observed,
    task.prior,
    task.simulator,
    task.sampler,
    n_simulations=100 if quick else 200,
    proposal="draws",
    inflate=1.5,
    n_rounds=1,
    weights="unit",
    vectorized=True,
    vectorized_sampler=True,
    progress=False,
    random_state=0,
)
print(result.report)

# %%
# The hidden path and the two species that are seen, the posteriors at those data, and
# the coverage of held-out simulations.
figure = plt.figure(figsize=(12, 8), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[1, 2])
times = np.arange(0, 201, 4)
large = path.max(axis=0) > 100
first, second, third = top.subplots(1, 3)
first.plot(times, path[:, large], label=np.array(names)[large])
second.plot(times, path[:, ~large], label=np.array(names)[~large])
third.plot(times[1:], observed, ".", label=["Xa, observed", "Ya, observed"])
for ax in (first, second, third):
    ax.set(xlabel="Time", ylabel="Molecules")
    ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
axes = bottom.subplots(2, 4)
result.plot(truth=truth, ax=axes[0])
result.report.plot(ax=axes[1])
figure.savefig("calibrate_mapk.png")
