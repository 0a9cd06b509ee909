"""
Correct a biased likelihood: the Ornstein-Uhlenbeck process
===========================================================

The data are 100 copies of a process at time 1. The approximate likelihood assumes that
it has forgotten its start, which puts the posterior of mu five standard deviations too
high. The first row repeats the example of Bon, Warne, Nott and Drovandi (2022) with
their settings. The second spends the same 100 simulations on the defaults, whose second
round removes the bias that the first leaves.
"""

import sys

import matplotlib.pyplot as plt

from skcalib import ScoringRuleCalibrator, calibrate, tasks

task = tasks.get_task("ou", n_draws=200 if "--quick" in sys.argv else 1000)
observed, truth = task.observations[0], task.true_parameters[0]
exact = task.reference_posterior(observed, n_draws=10_000, random_state=0)
published = {
    "proposal": "draws",
    "inflate": 2,
    "n_rounds": 1,
    "weights": "unit",
    "calibrator": ScoringRuleCalibrator(family="diagonal", penalty=0),
}
runs = {"Published settings": published, "Defaults": {}}

figure = plt.figure(figsize=(12, 6), layout="constrained")
for row, (title, settings) in zip(figure.subfigures(2), runs.items(), strict=True):
    result = calibrate(
        observed,
        task.prior,
        task.simulator,
        task.sampler,
        n_simulations=100,
        progress=False,
        random_state=0,
        **settings,
    )
    print(f"{title}\n{result.report}\n")
    axes = row.subplots(1, 4)
    result.plot(reference=exact, truth=truth, ax=axes[:2])
    result.report.plot(ax=axes[2:])
    row.suptitle(title)
figure.savefig("calibrate_ou.png")
