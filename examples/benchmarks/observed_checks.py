"""False-alarm and detection rates of the checks at the observed data and of surrogates.

    python examples/benchmarks/observed_checks.py [--quick] [--only WORD] [--advi FILE]

Every rate is the share of independent repeats with a p-value of at most 0.05. FILE is
an .npz of mean-field fits of a linear regression, with the arrays samples, theta, x,
exact_mean and exact_cov; without it, the same model's mean-field optimum is used.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from skcalib import LocalC2ST, MisspecificationTest, PredictiveCheck, surrogates

# Unless a case says otherwise, theta ~ N(0, I) and data ~ N(theta, I).
THETA = np.array([0.5, -1.0])


def outlier(rng, fault, n_sims=200, noise="normal"):
    shape = (n_sims + 1, 20)
    data = rng.normal(size=shape) if noise == "normal" else rng.standard_t(5, shape)
    data[:, 0] *= 1000
    data[0, 3] = 10 * data[1:, 3].std() if fault else data[0, 3]
    return MisspecificationTest(random_state=rng).fit(data[1:]).test(data[0])


def common_shift(rng, fault):
    data = rng.normal(size=(210, 20))
    data[:10, 3] += 1.5 * fault
    return MisspecificationTest(random_state=rng).fit(data[10:]).test(data[:10])


def local(rng, fault, classifier="auto"):
    theta = rng.normal(size=(301, 2))
    data = rng.normal(theta)
    spread = np.sqrt(0.5) * (0.6 if fault else 1)
    draws = rng.normal(data[:, None] / 2, spread, size=(301, 30, 2))
    check = LocalC2ST(classifier=classifier, random_state=rng)
    return check.fit(draws[1:], theta[1:], data=data[1:]).test(draws[0], data[0])


def predictive(rng, fault):
    observed = rng.normal(rng.normal(), 1 + fault, size=20)
    draws = rng.normal(observed.sum() / 21, 21**-0.5, size=(999, 1))
    check = PredictiveCheck(
        lambda mu, rng: rng.normal(mu, size=(len(mu), 20)),
        vectorized=True,
        random_state=rng,
    )
    return check.fit(draws).test(observed)


def two_samples(rng, fault, test):
    return test(
        lambda theta, rng: rng.normal(theta),
        lambda theta, rng: rng.normal(theta, 1 + 0.4 * fault),
        THETA,
        n_simulations=300,
        vectorized=True,
        random_state=rng,
    )


def log_likelihood(data, theta, shift=0.0, power=1.0, offset=0.0):
    return power * norm.logpdf(data - theta - shift).sum(axis=1) + offset


def log_ratio(data, theta, power=1.0, offset=0.0):
    evidence = norm.logpdf(data, scale=np.sqrt(2)).sum(axis=1)
    return power * (log_likelihood(data, theta) - evidence) + offset


def at_theta(rng, n):
    return rng.normal(THETA, size=(n, 2))


def from_prior(rng, n):
    return rng.normal(0, np.sqrt(2), size=(n, 2))


def auc(rng, fault):
    ratio = partial(log_ratio, power=0.5 if fault else 1)
    return surrogates.ratio_auc_test(
        ratio,
        at_theta(rng, 500),
        THETA,
        marginal=from_prior(rng, 5000),
        random_state=rng,
    )


def normalization(rng, fault):
    density = partial(log_likelihood, offset=np.log(1.02) * fault)
    data = at_theta(rng, 300)
    return surrogates.normalization_test(density, data, THETA, random_state=rng)


def ratio_mean(rng, fault, bridge):
    ratio = partial(log_ratio, offset=np.log(1.1) * fault)
    data = at_theta(rng, 2000) if bridge else None
    return surrogates.ratio_mean_test(
        ratio, data, THETA, marginal=from_prior(rng, 5000)
    )


def score(rng, fault):
    density = partial(log_likelihood, shift=0.15 * fault)
    return surrogates.score_mean_test(density, at_theta(rng, 500), THETA)


def invariance(rng, fault):
    def ratio(data, theta, reference):
        leaky = log_likelihood(data, theta, shift=0.2 * fault * reference)
        return leaky - log_likelihood(data, reference)

    return surrogates.reference_invariance_test(
        ratio,
        from_prior(rng, 30),
        rng.normal(size=(200, 2)),
        references=[[-1, 0], [0, 1], [1, 0]],
    )


def wilks(rng, fault):
    """Poisson counts, so that the chi-squared law is only asymptotic."""

    def density(data, rate):
        return (1 + 0.3 * fault) * np.sum(data * np.log(rate) - rate, axis=1)

    counts = rng.poisson([3.0, 0.7], size=(300 * 50, 2))
    return surrogates.likelihood_ratio_test(
        density, counts, [3.0, 0.7], n_replicates=50
    )


# Name, planted fault, experiment, repeats without the fault.
CASES = [
    ("MisspecificationTest, 200 simulations", "10 sd in 1 of 20", outlier, 2000),
    ("MisspecificationTest, 1000", "the same", partial(outlier, n_sims=1000), 400),
    ("MisspecificationTest, t(5) data", "the same", partial(outlier, noise="t"), 1000),
    ("MisspecificationTest, 10 observed", "1.5 sd in 1 of 20", common_shift, 300),
    ("LocalC2ST, 300 simulations", "sd x 0.6", local, 300),
    (
        "LocalC2ST, logistic regression",
        "the same",
        partial(local, classifier=LogisticRegression()),
        100,
    ),
    ("PredictiveCheck", "data's sd x 2", predictive, 400),
    ("mmd_test", "sd x 1.4", partial(two_samples, test=surrogates.mmd_test), 400),
    (
        "classifier_test",
        "the same",
        partial(two_samples, test=surrogates.classifier_test),
        100,
    ),
    ("ratio_auc_test", "ratio ** 0.5", auc, 200),
    ("normalization_test", "integral 1.02", normalization, 400),
    ("ratio_mean_test, marginal", "mean 1.1", partial(ratio_mean, bridge=False), 2000),
    ("ratio_mean_test, with data", "the same", partial(ratio_mean, bridge=True), 2000),
    ("score_mean_test", "shift 0.15 sd", score, 1000),
    ("reference_invariance_test", "shift 0.2 x reference", invariance, 200),
    ("likelihood_ratio_test", "likelihood ** 1.3", wilks, 400),
]


def rate(experiment, fault, n_repeats):
    rngs = np.random.default_rng([2, fault]).spawn(n_repeats)
    rejected = [not experiment(rng, fault).passed for rng in rngs]
    return f"{np.mean(rejected):.1%} of {n_repeats}"


def mean_field_regression(rng):
    design = np.sqrt(0.9) * rng.normal(size=(20, 1)) + 0.3 * rng.normal(size=(20, 3))
    theta = rng.normal(size=(400, 3))
    data = rng.normal(theta @ design.T)
    precision = np.eye(3) + design.T @ design
    cov = np.linalg.inv(precision)
    mean = data @ design @ cov
    draws = rng.normal(mean[:, None], np.diag(precision) ** -0.5, size=(400, 200, 3))
    return {
        "samples": draws,
        "theta": theta,
        "x": data,
        "exact_mean": mean,
        "exact_cov": cov,
    }


def regression(path, n_repeats):
    fits = (
        dict(np.load(path)) if path else mean_field_regression(np.random.default_rng(0))
    )
    theta, data, rejected = fits["theta"], fits["x"], {"mean-field": [], "exact": []}
    for rng in np.random.default_rng(3).spawn(n_repeats):
        noise = rng.multivariate_normal(np.zeros(3), fits["exact_cov"], (400, 200))
        exact = fits["exact_mean"][:, None] + noise
        for name, draws in [("mean-field", fits["samples"]), ("exact", exact)]:
            check = LocalC2ST(random_state=rng)
            check.fit(draws[:380], theta[:380], data=data[:380])
            results = map(check.test, draws[380:], data[380:])
            rejected[name].append(np.mean([not result.passed for result in results]))
    print(f"\nRegression: 380 simulations, 20 observations, {n_repeats} seeds")
    for name, shares in rejected.items():
        print(f"{name}: {np.mean(shares):.1%} ({min(shares):.0%} to {max(shares):.0%})")


def one_region(n_repeats):
    places = np.array([-2.0, -1.0, 0.0, 0.5, 1.5, 2.0, 3.0])
    print(f"\nBias of 1 sd where data[0] > 1: 1000 simulations, {n_repeats} repeats")
    print("| features | " + " | ".join(f"{place:g}" for place in places) + " |")
    for n_features in (2, 20):
        rejected = []
        for rng in np.random.default_rng(4).spawn(n_repeats):
            theta = rng.normal(size=(1000 + len(places), 2))
            data = rng.normal(theta)
            data[1000:, 0] = places
            errors = rng.normal(size=(len(data), 50, 2))
            errors[data[:, 0] > 1, :, 0] += 1
            draws = data[:, None] / 2 + np.sqrt(0.5) * errors
            data = np.hstack([data, rng.normal(size=(len(data), n_features - 2))])
            check = LocalC2ST(random_state=rng)
            check.fit(draws[:1000], theta[:1000], data=data[:1000])
            rejected.append(
                [not r.passed for r in map(check.test, draws[1000:], data[1000:])]
            )
        shares = " | ".join(f"{share:.0%}" for share in np.mean(rejected, axis=0))
        print(f"| {n_features} | {shares} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--quick", action="store_true", help="a hundredth of the repeats"
    )
    parser.add_argument(
        "--only", default="", help="run the cases with this in their name"
    )
    parser.add_argument("--advi", help="an .npz file of mean-field fits")
    options = parser.parse_args()
    cut = 100 if options.quick else 1
    warnings.filterwarnings("ignore", "The draws are autocorrelated")
    print("| test | planted fault | false alarms | detected | CPU seconds a run |")
    for name, fault, experiment, n_repeats in CASES:
        if options.only in name:
            sizes = max(n_repeats // cut, 1), max(n_repeats // 4 // cut, 1)
            start = time.process_time()
            rates = " | ".join(map(partial(rate, experiment), (False, True), sizes))
            seconds = (time.process_time() - start) / sum(sizes)
            print(f"| {name} | {fault} | {rates} | {seconds:.2g} |", flush=True)
    if options.only in "LocalC2ST regression":
        regression(options.advi, max(20 // cut, 1))
    if options.only in "LocalC2ST region":
        one_region(max(60 // cut, 1))


if __name__ == "__main__":
    main()
