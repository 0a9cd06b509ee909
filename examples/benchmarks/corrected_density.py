"""The density of a wrapped posterior: its mass, its log score and its coverage.

python corrected_density.py normal   # mean-field fits of 1, 10 and 50 parameters
python corrected_density.py npe      # sbi's spline flow, stopped early, on Two Moons
"""

import sys
import time
import warnings

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from skcalib import (
    CoverageTest,
    LogProbScorer,
    PosteriorSampler,
    ScoringRuleCalibrator,
    simulate,
    tasks,
)
from skcalib.inference import NPE


def report(name, step, posterior, data, theta, observed):
    start = time.process_time()
    scores = [LogProbScorer()(p, data, theta) for p in (step, posterior)]
    seconds = time.process_time() - start
    hpd = CoverageTest("hpd", n_draws=100, random_state=0)
    gaps = [-hpd(p, data, theta) for p in (step, posterior)]
    # Importance sampling from a wider normal; its error is given too.
    draws = posterior.sample(observed, 20_000, random_state=0)
    n_params, cov = draws.shape[1], np.atleast_2d(np.cov(draws.T))
    wider = stats.multivariate_normal(draws.mean(axis=0), (1 + 2 / n_params) * cov)
    points = wider.rvs(200_000, random_state=0).reshape(-1, n_params)
    logs = posterior.log_prob(points, observed) - wider.logpdf(points)
    mass = np.exp(logsumexp(logs)) / len(logs)
    error = np.exp(logs).std() / np.sqrt(len(logs))
    print(
        f"| {name} | {mass:.3f} ± {error:.3f} | {scores[0]:.2f} | {scores[1]:.2f} "
        f"| {gaps[0]:.3f} | {gaps[1]:.3f} |  ({seconds:.1f} s)"
    )


def normal(n_params):
    rng = np.random.default_rng(0)
    prior = 0.5 + 0.5 * np.eye(n_params)
    cov = np.linalg.inv(np.linalg.inv(prior) + np.eye(n_params))
    sd = 0.6 / np.sqrt(np.diag(np.linalg.inv(cov)))
    theta = rng.multivariate_normal(np.zeros(n_params), prior, 3000)
    data = theta + rng.normal(size=theta.shape)

    def sampler(data, rng):
        return cov @ data + sd * (1 + rng.normal(size=(100, n_params)))

    def log_prob(theta, observed):
        return stats.norm.logpdf(theta, cov @ observed + sd, sd).sum(axis=1)

    step = PosteriorSampler(
        sampler, log_density=lambda x, t: log_prob(t, x), random_state=0
    )
    calibrator = ScoringRuleCalibrator(random_state=0)
    calibrator.fit(step.transform(data[1000:]), theta[1000:])
    posterior = calibrator.wrap(sampler, log_prob=log_prob)
    data, theta = data[:1000], theta[:1000]
    exact = stats.multivariate_normal(cov=cov).logpdf(theta - data @ cov).mean()
    report(
        f"normal, {n_params}; exact {exact:.2f}", step, posterior, data, theta, data[0]
    )


def npe():
    task = tasks.get_task("two_moons")
    sims = simulate(task.prior, task.simulator, n_simulations=2500, random_state=0)
    data, theta = np.asarray(sims.data), np.asarray(sims.theta)
    step = NPE(prior=task.prior, max_epochs=5, n_draws=100, random_state=0)
    step.fit(data[:1000], theta[:1000])
    calibrator = ScoringRuleCalibrator(
        family="conditional", bounds=[(-1, 1)] * 2, random_state=0
    )
    calibrator.fit(
        step.transform(data[1000:2000]), theta[1000:2000], data=data[1000:2000]
    )
    report("Two Moons", step, calibrator.wrap(step), data[2000:], theta[2000:], data[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["npe"]:
        npe()
    else:
        for n_params in (1, 10, 50):
            normal(n_params)
