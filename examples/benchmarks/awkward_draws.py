"""False alarms on correct but awkward input, and the search for bad fits.

python awkward_draws.py simulations|samples|surrogates|fits [--repeats 100]
python awkward_draws.py schools    needs NumPyro
"""

import argparse
import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from scipy.signal import lfilter

from skcalib import (
    CoverageTest,
    LocalC2ST,
    SBCValidator,
    as_draws,
    diagnose,
    metrics,
    surrogates,
)


def autoregressive(rng, shape, time):
    """Return standard normal chains along axis 1; ``time`` may differ by fit."""
    z = rng.normal(size=shape)
    for fit, tau in zip(z, np.broadcast_to(time, len(z)), strict=True):
        a = (tau - 1) / (tau + 1)
        fit[1:] *= np.sqrt(1 - a**2)
        fit[:] = lfilter([1], [1, -a], fit, axis=0)
    return z


# Each law returns draws (n, m, d) and independent exact values (n, d).


def resampled(rng, n, m, d=3):
    picks = rng.integers(m, size=(n, m, 1))
    z = np.take_along_axis(rng.normal(size=(n, m, d)), picks, axis=1)
    return z, rng.normal(size=(n, d))


def by_weight(rng, n, m, d=2):
    """Resample systematically from 2m particles of a wide and shifted proposal."""
    z = rng.normal(0.5, 1.8, size=(n, 2 * m, d))
    weight = np.exp(np.sum(((z - 0.5) / 1.8) ** 2 - z**2, axis=2) / 2).cumsum(axis=1)
    points = (np.arange(m) + rng.random((n, 1))) / m * weight[:, -1:]
    picks = [
        rng.permutation(w.searchsorted(p)) for w, p in zip(weight, points, strict=True)
    ]
    return z[np.arange(n)[:, None], picks], rng.normal(size=(n, d))


def diagonal(rng, n, m):
    """A correlation, and its matrix's diagonal as L @ L.T gives it in float32."""
    rho = np.tanh(rng.normal(size=(n, m + 1))).astype("f4")
    z = np.dstack([rho, rho**2 + np.sqrt(1 - rho**2) ** 2])
    return z[:, 1:], np.c_[rho[:, 0], np.ones(n)]


def lattice(rng, n, m):
    counts = rng.poisson(3, (n, m + 1, 2))
    return counts[:, 1:].astype("f4") * np.float32(0.1), counts[:, 0] * 0.1


def contrast(rng, n, m, d=2):
    """Slow only along a thin direction, which differs between fits if d > 2."""
    z = rng.normal(size=(n, m + 1, d))
    z[:, 1:, 0] = autoregressive(rng, (n, m), 30)
    z[..., 0] *= 0.05
    z = z @ np.linalg.qr(rng.normal(size=(n if d > 2 else 1, d, d)))[0]
    return z[:, 1:], z[:, 0]


def uneven(rng, n, m, d=2):
    time = np.exp(rng.uniform(0, np.log(200), n))
    return autoregressive(rng, (n, m, d), time), rng.normal(size=(n, d))


def few_stuck(rng, n, m, d=3):
    time = np.where(np.arange(n) % 20, 1, 1e4)
    return autoregressive(rng, (n, m, d), time), rng.normal(size=(n, d))


SIMULATIONS = {
    "resampled, 3, 100, 1000": (resampled, 1000, 100),
    "resampled, 50, 100, 200": (partial(resampled, d=50), 200, 100),
    "resampled by weight, 2, 100, 400": (by_weight, 400, 100),
    "constant with rounding noise, 2, 100, 200": (diagonal, 200, 100),
    "lattice in two precisions, 2, 100, 200": (lattice, 200, 100),
    "slow along a contrast, 2, 500, 400": (contrast, 400, 500),
    "slow along a contrast, 10, 500, 200": (partial(contrast, d=10), 200, 500),
    "times from 1 to 200, 2, 500, 400": (uneven, 400, 500),
    "5% of chains stuck, 3, 100, 400": (few_stuck, 400, 100),
}
SAMPLES = {
    "resampled, 3": resampled,
    "constant with rounding noise, 2": diagonal,
    "lattice in two precisions, 2": lattice,
    "slow along a contrast, 2": contrast,
    "slow along a contrast, 10": partial(contrast, d=10),
}


def simulations(name, seed):
    law, n, m = SIMULATIONS[name]
    rng = np.random.default_rng(seed)
    X, y = law(rng, n, m)
    x = rng.normal(size=y.shape)
    if law not in (diagonal, lattice):
        X, y = X + x[:, None], y + x
    local = LocalC2ST(random_state=seed).fit(X[1:], y[1:], data=x[1:])
    pvalues = [
        diagnose(X, y, data=x, random_state=seed).pvalue,
        SBCValidator(random_state=seed).fit(X, y).pvalue_,
        CoverageTest(random_state=seed).fit(X, y).pvalue_,
        CoverageTest("tarp", random_state=seed).fit(X, y).pvalue_,
        local.test(X[0], x[0]).pvalue,
    ]
    return np.array(pvalues) <= 0.05


def samples(name, seed):
    rng = np.random.default_rng(seed)
    if "contrast" in name:  # One direction for the chain and for the reference.
        d = int(name.split()[-1])
        z = rng.normal(size=(2, 500, d))
        z[0, :, 0] = autoregressive(rng, (1, 500), 30)
        mixing = np.linalg.qr(rng.normal(size=(d, d)))[0]
        first, second = z * np.r_[0.05, np.ones(d - 1)] @ mixing
    else:
        draws, second = SAMPLES[name](rng, 500, 500)
        first = draws[0]
    tests = metrics.c2st_test, metrics.mmd_test
    return [test(first, second, random_state=seed).pvalue <= 0.05 for test in tests]


def poisson(mean, k, power, rng):
    def log_likelihood(x, theta):
        return power * stats.poisson.logpmf(x[:, 0], np.exp(theta[:, 0]))

    x = rng.poisson(mean, (500 * k, 1))
    return surrogates.likelihood_ratio_test(
        log_likelihood, x, [np.log(mean)], n_replicates=k
    )


def normal(k, rng):
    def log_likelihood(x, theta):
        return stats.norm.logpdf(x, theta[:, 0], np.exp(theta[:, 1]))

    x = rng.normal(size=500 * k)
    return surrogates.likelihood_ratio_test(log_likelihood, x, [0, 0], n_replicates=k)


def exponential(k, rng):
    def log_likelihood(x, theta):
        return theta[:, 0] - x * np.exp(theta[:, 0])

    x = rng.exponential(size=2000 * k)
    return surrogates.likelihood_ratio_test(log_likelihood, x, [0], n_replicates=k)


def far_modes(shares, n, factor, rng):
    shares = np.r_[1 - sum(shares), shares]
    centres = 40 * np.arange(len(shares)) * (-1) ** np.arange(len(shares))

    def log_likelihood(x, theta):
        return np.log(factor * stats.norm.pdf(x, centres) @ shares)

    x = rng.normal(rng.choice(centres, (n, 1), p=shares))
    return surrogates.normalization_test(log_likelihood, x, [0.0], random_state=rng)


SURROGATES = {
    "likelihood ratio: Poisson(1)": partial(poisson, 1, 1, 1),
    "likelihood ratio: Poisson(5)": partial(poisson, 5, 1, 1),
    "likelihood ratio: Poisson(50)": partial(poisson, 50, 1, 1),
    "likelihood ratio: Poisson(5), 5 replicates": partial(poisson, 5, 5, 1),
    "likelihood ratio: exponential, 2,000 statistics": partial(exponential, 1),
    "likelihood ratio: exponential, 3 replicates": partial(exponential, 3),
    "likelihood ratio: normal mean and sd, 5 replicates": partial(normal, 5),
    "likelihood ratio: normal mean and sd, 15 replicates": partial(normal, 15),
    "normalization: a far mode of 1%, 100 rows": partial(far_modes, [0.01], 100, 1),
    "normalization: four of 0.5%, 300 rows": partial(far_modes, [0.005] * 4, 300, 1),
    "wrong: Poisson(50) to the power 1.3": partial(poisson, 50, 1, 1.3),
    "wrong: a far mode of 1%, times 0.85": partial(far_modes, [0.01], 100, 0.85),
}


def surrogate(name, seed):
    passed = SURROGATES[name](np.random.default_rng(seed)).passed
    return [passed is False, passed is None]


FITS = {
    "normal, 1": lambda rng: rng.normal(size=(400, 201, 1)),
    "normal, 10": lambda rng: rng.normal(size=(400, 201, 10)),
    "normal, 50": lambda rng: rng.normal(size=(400, 101, 50)),
    "gamma(2), 3": lambda rng: rng.gamma(2, 0.5**0.5, size=(400, 201, 3)),
    "t(3), 3": lambda rng: rng.standard_t(3, size=(400, 201, 3)) / 3**0.5,
    "chains of time 10, 3": lambda rng: autoregressive(rng, (400, 551, 3), 10),
}


def fits(name, seed):
    """Plant two fits each that are frozen, creep, disagree, and are 15 sd off."""
    rng = np.random.default_rng(seed)
    z = FITS[name](rng)
    X, y = z[:, 51 if "chains" in name else 1 :], z[:, 0]
    clean = diagnose(X, y, random_state=seed).suspect_fits
    X[:2] = X[:2, :1]
    X[2:4] = X[2:4, :1] + 0.01 * rng.normal(size=X[2:4].shape).cumsum(axis=1)
    X[4:6, X.shape[1] // 2 :, 0] += 5
    X[6:8, :, -1] += 15
    rows = np.array(diagnose(X, y, random_state=seed).suspect_fits)
    return [np.sum(rows < 8) / 8, np.sum(rows >= 8), len(clean)]


def schools():
    """Fit the centred eight schools model to 30 simulations, by four NUTS chains."""
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, Predictive

    def model(obs=None):
        mu = numpyro.sample("mu", dist.Normal(0, 5))
        tau = numpyro.sample("tau", dist.HalfNormal(5))
        effect = numpyro.sample("effect", dist.Normal(mu, tau).expand([8]))
        sd = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
        numpyro.sample("obs", dist.Normal(effect, sd), obs=obs)

    def fit(key, obs):
        mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=500, progress_bar=False)
        mcmc.run(key, obs)
        return mcmc.get_samples() | mcmc.get_extra_fields()

    truth = Predictive(model, num_samples=30)(jax.random.key(0))
    keys = jax.random.split(jax.random.key(1), (30, 4))
    draws = jax.vmap(jax.vmap(fit, (0, None)))(keys, truth["obs"])
    X, y, names = as_draws(
        draws,
        truth,
        axes=("sim", "chain", "draw", "param"),
        parameter_names=["mu", "tau", "effect"],
        return_names=True,
    )
    report = diagnose(X, y, parameter_names=names, random_state=0)
    print(report, report.to_frame("fits").head().to_string(), sep="\n")
    print("NumPyro counts divergences in", draws["diverging"].any(axis=(1, 2)).sum())


TABLES = {
    "simulations": (
        simulations,
        SIMULATIONS,
        "diagnose | SBC | central | TARP | local",
    ),
    "samples": (samples, SAMPLES, "c2st_test | mmd_test"),
    "surrogates": (surrogate, SURROGATES, "rejected | no verdict"),
    "fits": (fits, FITS, "planted found | others | with none planted"),
}


def quietly(function, name, seed):
    with warnings.catch_warnings(action="ignore"):
        return function(name, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "schools"])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", default="", help="part of the names of the cases")
    options = parser.parse_args()
    if options.table == "schools":
        return schools()
    function, cases, header = TABLES[options.table]
    print(f"| case | {header} |")
    for name in (name for name in cases if options.only in name):
        calls = (delayed(quietly)(function, name, s) for s in range(options.repeats))
        means = np.mean(Parallel(options.jobs)(calls), axis=0)
        print(f"| {name} | " + " | ".join(f"{v:.3f}" for v in means) + " |", flush=True)


if __name__ == "__main__":
    main()
