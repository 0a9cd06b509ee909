"""The error rate of `check`, its power, and the fits that it takes.

    python fewest_fits.py power FOLDER [--repeats 100] [--only NAME ...]
    python fewest_fits.py real FOLDER
    python fewest_fits.py alarms [--only NAME ...]
    python fewest_fits.py tolerance
    python fewest_fits.py edge

FOLDER holds faults.py and posteriors/. Stored fits are replayed, so the time is that
of the looks alone.
"""

import argparse
import runpy
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.stats import norm
from sklearn.utils.parallel import Parallel, delayed

from skcalib import check, diagnose
from skcalib.diagnostics._sequential.spending import plan_looks
from skcalib.diagnostics._test.tolerance import ToleranceTest


def replay(draws, theta, data, cap, seed, **options):
    """Check stored simulations; rows 1 to cap are used, since row 0 shows the form."""
    theta = theta.astype(float)
    rows = iter(np.resize(theta, (4 * len(theta) + 64, theta.shape[1])))
    row_of = {row.tobytes(): i for i, row in enumerate(theta)}
    current = []

    def simulator(value, rng):
        current.append(row_of[value.tobytes()])
        return data[current[-1]]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return check(
            lambda rng: next(rows),
            simulator,
            lambda _, rng: draws[current[-1]],
            max_simulations=cap,
            progress=False,
            random_state=seed,
            **options,
        )


def repeat(options, function, *arguments):
    """Return an array with the function's results for each seed."""
    calls = (delayed(function)(seed, *arguments) for seed in range(options.repeats))
    return np.array(Parallel(options.jobs)(calls), float)


def beside_one_test(seed, make, cap=400):
    """Return whether `check` rejects, its fits, and whether a single test does."""
    draws, theta, data = make(np.random.default_rng(seed))
    report, rows = replay(draws, theta, data, cap, seed), slice(1, cap + 1)
    single = diagnose(draws[rows], theta[rows], data=data[rows], random_state=seed)
    return not report.passed, len(report.simulations), not single.passed


def print_power(options, cases):
    """Print a row for each case, and the median of the fits over all faults."""
    print("case, check rejects, one test rejects, median fits, 90% of runs within")
    fits = []
    for name, make in cases.items():
        rejects, n_fits, single = repeat(options, beside_one_test, make).T
        fits += [] if name == "none" else list(n_fits)
        sizes = np.quantile(n_fits, [0.5, 0.9], method="higher")
        print(f"{name:20} {rejects.mean():.2f} {single.mean():.2f}", *sizes, flush=True)
    print("median over all faults", np.median(fits))


def power(options):
    """Take the posteriors with one known fault each."""
    faults = runpy.run_path(str(options.folder / "faults.py"))
    make = faults["make_fault"]
    cases = {
        f: lambda rng, f=f: make(f, rng, 401) for f in options.only or faults["FAULTS"]
    }
    print_power(options, cases)


def real(options):
    """Take the stored fits of real inference, in random orders."""
    cases = {}
    for path in sorted(options.folder.glob("posteriors/*.npz")):
        held = [np.load(path)[key] for key in ("samples", "theta", "x")]
        if len(held[1]) > 200:
            cases[path.stem] = held
    print("posterior, cap, rejects, median fits, 90% of runs within")

    def run(seed, held, cap):
        order = np.random.default_rng(seed).permutation(len(held[1]))
        report = replay(*(values[order] for values in held), cap, seed)
        return not report.passed, len(report.simulations)

    for name, held in cases.items():
        cap = min(400, len(held[1]) - 1)
        rejects, n_fits = repeat(options, run, held, cap).T
        sizes = np.quantile(n_fits, [0.5, 0.9], method="higher")
        print(f"{name:20} {cap} {rejects.mean():.2f}", *sizes, flush=True)


def normal(rng, n_sims, n_params, n_draws=50, scale=1.0, memory=0.0, failed=0.0):
    """Return fits of a normal mean; scale and failed put a fault in the first."""
    theta = rng.normal(size=(n_sims, n_params))
    data = theta + rng.normal(size=theta.shape)
    noise = rng.normal(size=(n_sims, n_draws, n_params))
    if memory:  # Chains that mix at different speeds.
        for chain, rho in zip(noise, rng.uniform(0, memory, n_sims), strict=True):
            chain[1:] *= np.sqrt(1 - rho**2)
            chain[:] = lfilter([1], [1, -rho], chain, axis=0)
    noise[..., :1] *= scale
    noise[rng.random(n_sims) < failed, :, 0] += 20
    return data[:, None] / 2 + noise * 0.5**0.5, theta, data


def counts(rng, n_sims):
    """Return exact fits of a Poisson count that is seen in part, and of its rate."""
    rate = rng.gamma(2, size=n_sims)
    seen, hidden = rng.poisson(rate / 2, size=(2, n_sims))
    rates = rng.gamma(2 + seen[:, None], 1 / 1.5, size=(n_sims, 50))
    draws = np.dstack([rates, seen[:, None] + rng.poisson(rates / 2)])
    return draws, np.c_[rate, seen + hidden], seen[:, None] * 1.0


def alarms(options):
    """Check exact posteriors."""
    cases = {
        "1 parameter": (1000, lambda rng, n: normal(rng, n, 1)),
        "3 parameters": (100, lambda rng, n: normal(rng, n, 3)),
        "10 parameters": (400, lambda rng, n: normal(rng, n, 10)),
        "50 parameters": (100, lambda rng, n: normal(rng, n, 50)),
        "chains": (200, lambda rng, n: normal(rng, n, 2, 300, memory=0.9)),
        "counts": (200, counts),
    }

    def run(seed, cap, make):
        start = time.process_time()
        report = replay(*make(np.random.default_rng(seed), cap + 1), cap, seed)
        return not report.passed, time.process_time() - start

    print("case, cap, false alarms, seconds")
    for name, (cap, make) in cases.items():
        if not options.only or name in options.only:
            rate, seconds = repeat(options, run, cap, make).mean(axis=0)
            print(f"{name:20} {cap:5} {rate:.3f} {seconds:.1f}", flush=True)


def scale_at(gap):
    """Return the factor in width whose largest gap in coverage is ``gap``."""
    z = np.linspace(0, 4, 4001)

    def largest(scale):
        gaps = 2 * (norm.cdf(scale * z) - norm.cdf(z))
        return gaps[np.abs(gaps).argmax()]

    return brentq(lambda scale: largest(scale) - gap, 0.2, 5)


def at_the_edge():
    """Return faults whose largest gap in coverage is exactly 0.05."""
    return {
        "narrow": {"scale": scale_at(-0.05)},
        "wide": {"scale": scale_at(0.05)},
        "failed fits": {"failed": 0.05},
    }


def tolerance(options):
    """Ask for a tolerance of 0.05, once at each size, and in `check`."""
    cases = {
        "exact, 1": (1, {}),
        "exact, 10": (10, {}),
        "gap 0.025": (1, {"scale": scale_at(-0.025)}),
        **{f"edge, {name}": (1, fault) for name, fault in at_the_edge().items()},
        "gap 0.1": (1, {"scale": scale_at(-0.1)}),
        "gap 0.1, 1 of 10": (10, {"scale": scale_at(-0.1)}),
        "gap 0.3": (1, {"scale": scale_at(-0.3)}),
    }

    def ask(fits, seed, rows=slice(None)):
        draws, theta, _ = fits
        return diagnose(draws[rows], theta[rows], tolerance=0.05, random_state=seed)

    def run(seed, n_params, fault):
        fits = normal(np.random.default_rng(seed), 4001, n_params, 199, **fault)
        first, last = ask(fits, seed, slice(300)), ask(fits, seed, slice(1, None))
        report = replay(*fits, 4000, seed, tolerance=0.05)
        answers = [r.acceptable is a for r in (last, report) for a in (True, False)]
        estimate = decides = np.nan
        if first.acceptable is None:
            estimate = 300 + first.simulations_needed
            more = normal(
                np.random.default_rng([seed, 1]), estimate, n_params, 199, **fault
            )
            decides = ask(more, seed).acceptable is not None
        return *answers, decides, len(report.simulations), estimate

    print("case; True, False at 4,000; True, False in check; the estimate decides;")
    print("median fits in check, median estimate from 300")
    for name, case in cases.items():
        if not options.only or name in options.only:
            results = repeat(options, run, *case)
            shares = np.nanmean(results[:, :5], axis=0).round(3)
            print(f"{name:20}", *shares, *np.nanmedian(results[:, 5:], 0), flush=True)


def edge(options):
    """Ask at the edge of the tolerance, by its test alone, which allows many runs."""

    def run(seed, fault, looks):
        rng = np.random.default_rng(seed)
        draws, theta, _ = normal(rng, looks[0][-1], 1, 199, **fault)
        test = ToleranceTest(0.05, 0.05, 1)
        for n, share in zip(*looks, strict=True):
            members = SimpleNamespace(given=draws, theta=theta, weight=None, n_sims=n)
            if (answer := test.look(members, rng, share).acceptable) is not None:
                break
        return answer is True, answer is False

    print("case; True, False in one look at 4,000; True, False in all looks")
    for name, fault in at_the_edge().items():
        plans = ([4000], [1.0]), plan_looks(4000)
        print(
            name, *(repeat(options, run, fault, p).mean(0) for p in plans), flush=True
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (power, real, alarms, tolerance, edge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
