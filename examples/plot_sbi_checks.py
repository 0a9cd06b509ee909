"""
Check neural estimators from sbi
================================

Train a posterior, a likelihood and a ratio estimator with ``sbi``, and put each through
the checks that apply to it. A learned estimator is never exact, so with enough
simulations most tests reject: read each effect to see whether the fault matters.

With ``--quick`` the networks are barely trained, and the checks say so.
"""

import contextlib
import io
import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import torch
from sbi.inference import NLE, NPE, NRE

from skcalib import LocalC2ST, MisspecificationTest, PredictiveCheck, surrogates

QUICK = "--quick" in sys.argv
N_TRAINING, N_EPOCHS, N_CHECKS = (600, 3, 200) if QUICK else (5000, 40, 1000)
rng = np.random.default_rng(0)
torch.manual_seed(0)


def simulator(theta, rng):
    """Map rows of two parameters to rows of three noisy features."""
    a, b = theta.T
    return rng.normal(np.column_stack([a + b, a - np.tanh(b), b + 0.3 * a**2]), 0.5)


def tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def show(*results):
    print(*results, sep="\n\n", end="\n\n")


def train(method, centre=(0.0, 0.0)):
    """Train on simulations from a standard normal prior about ``centre``."""
    prior = torch.distributions.MultivariateNormal(tensor(centre), torch.eye(2))
    theta = rng.normal(centre, size=(N_TRAINING, 2))
    trainer = method(prior, show_progress_bars=False)
    trainer.append_simulations(tensor(theta), tensor(simulator(theta, rng)))
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.filterwarnings("ignore", "Maximum number of epochs")
        network = trainer.train(max_num_epochs=N_EPOCHS, learning_rate=2e-3)
    return network.eval().requires_grad_(False)


# %%
# The posterior, at one observation
# ---------------------------------
# The checks need simulations that the network has not seen. sbi puts draws on the first
# axis, and skcalib puts simulations there.

posterior = train(NPE)
theta = rng.normal(size=(N_CHECKS, 2))
data = simulator(theta, rng)
draws = posterior.sample((100,), tensor(data)).swapaxes(0, 1)

truth = np.array([0.6, -0.4])
observed = simulator(truth[None], rng)[0]
observed_draws = posterior.sample((1000,), tensor([observed]))[:, 0]

outliers = MisspecificationTest(random_state=0).fit(data)
local = LocalC2ST(random_state=0).fit(draws, theta, data=data)
predictive = PredictiveCheck(simulator, vectorized=True, random_state=0)
results = [
    outliers.test(observed),
    local.test(observed_draws, observed),
    predictive.fit(observed_draws).test(observed),
]
show(*results)

# %%
# The network would answer just as readily for data that the simulator cannot make.

show(outliers.test(observed + np.array([4, -3, -3])))

# %%
# The likelihood
# --------------
# The tests call plain functions on arrays with one row for each data set.

likelihood = train(NLE)


def sample_likelihood(theta, rng):
    torch.manual_seed(rng.integers(2**31))
    return likelihood.sample((1,), tensor(theta))[0]


def log_likelihood(data, theta):
    return likelihood.log_prob(tensor(data)[None], tensor(theta))[0]


at_truth = simulator(np.tile(truth, (N_CHECKS, 1)), rng)
points = [truth] if QUICK else [truth, [-1.0, 1.0], [2.0, 2.0]]
settings = {"n_simulations": N_CHECKS // 2, "vectorized": True, "random_state": 0}
results += [
    surrogates.mmd_test(simulator, sample_likelihood, points, **settings),
    surrogates.classifier_test(simulator, sample_likelihood, points, **settings),
    surrogates.normalization_test(log_likelihood, at_truth, truth, random_state=0),
    surrogates.score_mean_test(log_likelihood, at_truth, truth),
    surrogates.likelihood_ratio_test(log_likelihood, at_truth, truth, n_replicates=5),
]
show(*results[3:])

# %%
# The ratio
# ---------
# Its denominator is the law of the data under the training prior. A second ratio,
# trained about another centre, has another denominator and should give the same
# inference.

ratios = {centre: train(NRE, centre) for centre in [(0.0, 0.0), (0.5, -0.5)]}


def log_ratio(data, theta, reference=((0.0, 0.0),)):
    # Within one call, all rows have the same reference.
    return ratios[tuple(reference[0])](tensor(theta), tensor(data))


marginal = simulator(rng.normal(size=(20 * N_CHECKS, 2)), rng)
results += [
    surrogates.ratio_auc_test(
        log_ratio, at_truth, truth, marginal=marginal, random_state=0
    ),
    surrogates.ratio_mean_test(log_ratio, at_truth, truth, marginal=marginal),
    surrogates.reference_invariance_test(
        log_ratio, at_truth[:50], theta, references=list(ratios)
    ),
]
show(*results[8:])

# %%
# Each result draws its statistic beside what was expected.

figure, axes = plt.subplots(3, 4, figsize=(14, 8), layout="constrained")
for result, ax in zip(results, axes.flat, strict=False):
    result.plot(ax=ax)
    ax.set_title(f"{result.name}: p = {result.pvalue:.2g}", fontsize=10)
axes[-1, -1].remove()
figure.savefig("sbi_checks.png")
