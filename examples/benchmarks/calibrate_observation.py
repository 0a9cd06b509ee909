"""Measure `calibrate` at the observation, when the error changes across the proposal.

    python examples/benchmarks/calibrate_observation.py [--replications 20] [model ...]

Errors are in exact posterior sds. A run's mass is the exact posterior's inside the
corrected 90% intervals, averaged over the parameters. The worst mass is that of the
worst parameter in the worst run. Models with 10 and 50 parameters get a quarter and a
tenth of the replications. On the bioassay, only the slope is measured. A run is worse
if the correction adds over 0.15 to the mean Wasserstein distance of the margins.
"""

import argparse
import warnings
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import special, stats

from skcalib import ScoringRuleCalibrator, calibrate
from skcalib.calibration._calibrate import held_out

N_DRAWS = 200


class Model(NamedTuple):
    """The simulator and the sampler take batches; ``exact`` holds draws."""

    observed: Any
    prior: Any
    simulator: Any
    sampler: Any
    exact: Any
    settings: dict[str, Any]
    measured: slice = slice(None)


def normal(bias=lambda x: 0 * x, width=lambda x: 1 + 0 * x, d=1, **settings):
    """Return x = theta + standard noise, observed at 0, with errors that follow x."""
    share = 1 / 1.01

    def sampler(x, rng):
        noise = share**0.5 * rng.normal(size=(len(x), N_DRAWS, d))
        return (share * x + bias(x))[:, None] + width(x)[:, None] * noise

    exact = np.random.default_rng(0).normal(0, share**0.5, (20_000, d))
    prior = [stats.norm(0, 10)] * d
    return Model(np.zeros(d), prior, lambda t, r: r.normal(t), sampler, exact, settings)


def bioassay(**settings):
    """Return Laplace's method on the bioassay of Gelman et al., with a vague prior."""
    design = np.column_stack([np.ones(4), [-0.86, -0.30, -0.05, 0.73]])
    observed = np.array([0, 1, 3, 5])

    def log_posterior(theta, y):
        logit = theta @ design.T
        terms = y * logit - 5 * np.logaddexp(0, logit)
        return terms.sum(axis=-1) - np.sum(theta**2, axis=-1) / 2e4

    def sampler(y, rng):
        mode = np.zeros((len(y), 2))
        for _ in range(100):
            p = special.expit(mode @ design.T)
            precision = (design.T * (5 * p * (1 - p))[:, None]) @ design
            covariance = np.linalg.inv(precision + np.eye(2) / 1e4)
            gradient = (y - 5 * p) @ design - mode / 1e4
            mode += np.einsum("nij,nj->ni", covariance, gradient) / 2
        noise = rng.normal(size=(len(y), N_DRAWS, 2))
        return mode[:, None] + noise @ np.linalg.cholesky(covariance).swapaxes(1, 2)

    def simulator(theta, rng):
        return rng.binomial(5, special.expit(theta @ design.T))

    grid = np.mgrid[-8:14:500j, -10:70:500j].reshape(2, -1).T
    mass = special.softmax(log_posterior(grid, observed))
    exact = np.random.default_rng(0).choice(grid, 20_000, p=mass)
    prior = [stats.norm(0, 100)] * 2
    return Model(observed, prior, simulator, sampler, exact, settings, slice(1, 2))


def counter(d, dead_time, **settings):
    """Return d Poisson rates, fitted as if the counter had no dead time."""
    observed = np.random.default_rng(d).integers(30, 60, d)
    prior = stats.gamma(2, scale=40)

    def counted(rate):
        return rate / (1 + dead_time * rate)

    def sampler(x, rng):
        return rng.gamma(2 + x[:, None], 1 / (1 + 1 / 40), (len(x), N_DRAWS, d))

    grid, rng = np.linspace(1, 400, 8000), np.random.default_rng(0)
    mass = prior.pdf(grid) * stats.poisson.pmf(observed[:, None], counted(grid))
    exact = np.column_stack([rng.choice(grid, 20_000, p=m / m.sum()) for m in mass])
    return Model(
        observed,
        [prior] * d,
        lambda t, r: r.poisson(counted(t)),
        sampler,
        exact,
        settings,
    )


def informative(d, **settings):
    """Return a prior as narrow as the noise, and draws too narrow and off by 1 sd."""

    def sampler(x, rng):
        return x[:, None] / 2 + 0.5**0.5 * rng.normal(1, 0.5, (len(x), N_DRAWS, d))

    observed, prior = np.linspace(2, -1, d), [stats.norm()] * d
    exact = np.random.default_rng(0).normal(observed / 2, 0.5**0.5, (20_000, d))
    return Model(observed, prior, lambda t, r: r.normal(t), sampler, exact, settings)


def outliers(n=30, **settings):
    """Return the location and scale of Student's t, fitted as a normal law's."""
    observed = 1 + 2 * stats.t.ppf((np.arange(n) + 0.5) / n, 4)

    def simulator(theta, rng):
        return theta[:, :1] + theta[:, 1:] * rng.standard_t(4, (len(theta), n))

    def sampler(x, rng):
        shape = (len(x), N_DRAWS)
        sd = np.sqrt(n * x.var(axis=1)[:, None] / rng.chisquare(n - 1, shape))
        return np.stack([rng.normal(x.mean(axis=1)[:, None], sd / n**0.5), sd], axis=2)

    prior = [stats.norm(0, 10), stats.lognorm(1.5)]
    grid = np.mgrid[-2:4:200j, 0.5:6:200j].reshape(2, -1).T
    log_mass = stats.t.logpdf(observed, 4, grid[:, :1], grid[:, 1:]).sum(axis=1)
    log_mass += prior[0].logpdf(grid[:, 0]) + prior[1].logpdf(grid[:, 1])
    exact = np.random.default_rng(0).choice(grid, 20_000, p=special.softmax(log_mass))
    return Model(observed, prior, simulator, sampler, exact, settings)


def poisson(approximate, d=1, **settings):
    """Return d Poisson rates with ten counts each; the sampler is exact at the data."""
    counts = np.array([4, 3, 5, 6, 2, 4, 7, 3, 5, 4])
    observed = counts[:, None] * np.array([1, 2, 3, 1, 2, 1, 3, 2, 1, 2])[:d]

    def simulator(theta, rng):
        return rng.poisson(theta[:, None], (len(theta), 10, d))

    def sampler(x, rng):
        return approximate(x, observed, (len(x), N_DRAWS, d), rng)

    exact = np.random.default_rng(0).gamma(2 + observed.sum(0), 1 / 10.2, (20_000, d))
    prior = [stats.gamma(2, scale=5)] * d
    return Model(observed, prior, simulator, sampler, exact, settings)


def newton(x, observed, shape, rng, factor=1):
    """Take one Newton step for the log rate, from the mode at the observed data."""
    total = 2 + observed.sum(axis=0)
    step = (2 + x.sum(axis=1, keepdims=True)) / total - 1
    return factor * total / 10.2 * rng.lognormal(step, total**-0.5, shape)


def capped(x, observed, shape, rng):
    """Cap the counts at the largest observed one, and fit those exactly."""
    total = np.minimum(x, observed.max(axis=0)).sum(axis=1, keepdims=True)
    return rng.gamma(2 + total, 1 / 10.2, shape)


def clipped(margin):
    """Return a normal mean in (0, 10), observed at 1, with draws clipped to fit in."""

    def sampler(x, rng):
        draws = rng.normal(x[:, None], 1, (len(x), N_DRAWS, 1))
        return np.clip(draws, margin, 10 - margin)

    exact = stats.truncnorm.rvs(-1, 9, 1, size=(20_000, 1), random_state=0)
    prior = [stats.uniform(0, 10)]
    return Model(np.ones(1), prior, lambda t, r: r.normal(t), sampler, exact, {})


def models():
    def curve(x):
        return 0.08 * x**2

    def radial(x):
        return curve(x).mean(axis=1, keepdims=True)

    def cone(x):
        return 0.3 * np.mean(x**2, axis=1, keepdims=True) ** 0.5

    sizes = {1: 100, 10: 200, 50: 600}
    return {
        "curve": normal(curve),
        "curve + 2": normal(lambda x: 2 + curve(x)),
        "curve, conditional": normal(curve, family="conditional"),
        "width": normal(width=lambda x: 1 + 0.1 * x**2),
        "line, far proposal": normal(lambda x: 0.2 * x, proposal=[stats.norm(6, 4)]),
        "ripple": normal(lambda x: 0.6 * x * np.sin(5 * x)),
        "plateau": normal(lambda x: 2 * np.tanh(x**2 / 8)),
        "cone": normal(cone),
        "width, 5-D": normal(width=lambda x: 1 + 0.05 * x**2, d=5),
        "far": normal(lambda x: 8 + 0 * x, lambda x: 0.4 + 0 * x, d=3),
        "breakdown": normal(lambda x: np.minimum(2.5 - x, 0)),
        "curve, 10-D": normal(curve, d=10, n_simulations=200),
        "radial, 10-D": normal(radial, d=10, n_simulations=200),
        "cone, 10-D": normal(cone, d=10, n_simulations=200),
        "Newton": poisson(newton),
        "Newton, 30% high": poisson(partial(newton, factor=1.3)),
        "Newton, 10-D": poisson(newton, d=10),
        "capped": poisson(capped),
        "capped, 400": poisson(capped, n_simulations=400),
        "clipped": clipped(0),
        "clipped inside": clipped(1e-3),
        "informative, 1-D": informative(1),
        "informative, 5-D": informative(5),
        "outliers": outliers(),
        "bioassay, 100": bioassay(),
        "bioassay, 400": bioassay(n_simulations=400),
        "bioassay, 1600": bioassay(n_simulations=1600),
        "bioassay, 400, penalty=0": bioassay(
            n_simulations=400, calibrator=ScoringRuleCalibrator(penalty=0)
        ),
        **{f"exact, {d}-D": counter(d, 0, n_simulations=n) for d, n in sizes.items()},
        **{
            f"dead time, {d}-D": counter(d, 0.005, n_simulations=n)
            for d, n in sizes.items()
        },
    }


def run(model, seed):
    return calibrate(
        *model[:4],
        vectorized=True,
        vectorized_sampler=True,
        progress=False,
        random_state=seed,
        **model.settings,
    )


def errors(draws, model):
    """Return each parameter's bias, ratio of sds, and exact mass."""
    draws, exact = draws[:, model.measured], model.exact[:, model.measured]
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return [
        (draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0),
        draws.std(axis=0) / exact.std(axis=0),
        np.mean((low <= exact) & (exact <= high), axis=0),
    ]


def distance(draws, model):
    """Return the mean Wasserstein distance of the margins from the exact ones."""
    draws, exact = draws[:, model.measured], model.exact[:, model.measured]
    pairs = zip(draws.T, exact.T, strict=True)
    return np.mean([stats.wasserstein_distance(a, b) / b.std() for a, b in pairs])


@patch.object(held_out, "_diagnose", lambda *_: None)  # Slow, and not needed here.
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--replications", type=int, default=20)
    arguments, cases = parser.parse_args(), models()
    heads = (
        "bias | rms bias | sd ratio | mass before | mass | worst mass | worse | helped"
    )
    print(f"| model | {heads} | warned |\n|{'---|' * 10}")
    for name in arguments.models or cases:
        model, rows = cases[name], []
        share = {10: 4, 50: 10}.get(len(model.prior), 1)
        for seed in range(max(1, arguments.replications // share)):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                result = run(model, seed)
            before = errors(result.observed_draws, model)[2]
            loss = distance(result.draws, model) - distance(
                result.observed_draws, model
            )
            said = loss > 0.15, result.report.helped, bool(caught)
            rows.append([*errors(result.draws, model), before, *said])
        bias, ratio, mass, before, *said = map(np.array, zip(*rows, strict=True))
        figures = [bias.mean(), np.mean(bias**2) ** 0.5, ratio.mean(), before.mean()]
        cells = [f"{value:.2f}" for value in (*figures, mass.mean(), mass.min())]
        cells += [f"{flags.mean():.0%}" for flags in said]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
