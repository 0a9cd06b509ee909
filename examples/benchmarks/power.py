"""Rejection rates at 5% of `diagnose`, beside those of sbi's SBC and TARP.

python power.py faults [--repeats 100]    needs sbi
python power.py exact [--repeats 400]
python power.py chains [--repeats 400]
"""

import argparse
import warnings

import numpy as np
from _faults import TUNED, UNSEEN
from joblib import Parallel, delayed
from scipy.signal import lfilter

from skcalib import CoverageTest, SBCValidator, diagnose

ALPHA = 0.05
# Law, parameters, draws, simulations.
EXACT = [
    ("Gaussian", 1, 9, 30),
    ("Gaussian", 3, 100, 300),
    ("Gaussian", 50, 30, 100),
    ("skewed", 2, 1000, 100),
    ("skewed", 10, 9, 30),
    ("discrete", 1, 9, 1000),
    ("discrete", 5, 100, 100),
    ("bimodal", 2, 30, 1000),
    ("bimodal", 10, 100, 30),
]
# Sampler, parameters, simulations; 1,000 draws with an effective size near 20.
CHAINS = [
    ("smooth", 2, 300),
    ("sticky", 2, 300),
    ("sticky", 10, 100),
    ("sticky", 1, 1000),
]


def ours(draws, theta, data, seed):
    with warnings.catch_warnings(action="ignore"):  # Thinning is announced.
        return [
            diagnose(draws, theta, data=data, random_state=seed).pvalue,
            SBCValidator(random_state=seed).fit(draws, theta).pvalue_,
            CoverageTest(random_state=seed).fit(draws, theta).pvalue_,
            CoverageTest("tarp", random_state=seed).fit(draws, theta).pvalue_,
        ]


def theirs(draws, theta, seed):
    """Return sbi's p-values: SBC with Bonferroni's correction, and TARP."""
    import torch
    from sbi.diagnostics.sbc import check_uniformity_frequentist
    from sbi.diagnostics.tarp import _run_tarp, check_tarp, get_tarp_references

    torch.manual_seed(seed)
    samples = torch.tensor(draws.swapaxes(0, 1), dtype=torch.float32)
    truths = torch.tensor(theta, dtype=torch.float32)
    ranks = (samples < truths).sum(axis=0)
    sbc = check_uniformity_frequentist(ranks, len(samples)).min() * theta.shape[1]
    curve = _run_tarp(
        samples, truths, get_tarp_references(truths, samples), z_score_theta=True
    )
    return [float(sbc), check_tarp(*curve, len(theta))[1]]


def fault(name, wrong, seed):
    simulate = (TUNED | UNSEEN)[name]
    draws, theta, data = simulate(np.random.default_rng(seed), wrong=wrong)
    return ours(draws, theta, data, seed)[:2] + theirs(draws, theta, seed)


def exact(law, n_params, n_draws, n_sims, seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(n_sims, 1, n_params))
    shape = (n_sims, n_draws + 1, n_params)
    z = 0.8 * rng.normal(size=shape) + 0.6 * rng.normal(size=(*shape[:2], 1))
    members = {
        "Gaussian": lambda: data + z,
        "skewed": lambda: np.exp(data + z),
        "discrete": lambda: rng.poisson(np.exp(data + z / 3)),
        "bimodal": lambda: np.where(z > data / 2, 2, -2) + 0.3 * rng.normal(size=shape),
    }[law]()
    return ours(members[:, 1:], members[:, 0], data[:, 0], seed)


def chain(sampler, n_params, n_sims, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n_sims, 1000, n_params))
    if sampler == "smooth":
        z[:, 1:] *= np.sqrt(1 - 0.96**2)
        z = lfilter([1], [1, -0.96], z, axis=1)
    else:  # Like a Metropolis chain that accepts 4% of its proposals.
        moves = np.arange(1000) * (rng.random((n_sims, 1000)) < 0.04)
        z = np.take_along_axis(z, np.maximum.accumulate(moves, axis=1)[..., None], 1)
    data = rng.normal(size=(n_sims, n_params))
    return ours(data[:, None] + z, data + rng.normal(size=data.shape), data, seed)


def row(label, values):
    print(f"| {label} | " + " | ".join(f"{v:.3f}" for v in values) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["faults", "exact", "chains"])
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()

    def rates(function, *arguments):
        calls = (delayed(function)(*arguments, seed) for seed in range(options.repeats))
        return np.mean(np.array(Parallel(options.jobs)(calls)) <= ALPHA, axis=0)

    if options.table == "faults":
        print("| fault | diagnose | SBCValidator | sbi's SBC | sbi's TARP |")
        for title, table in (("tuned", TUNED), ("unseen", UNSEEN)):
            found = []
            for name in table:
                found.append(rates(fault, name, True))
                row(name, found[-1])
            row(f"**mean, {title}**", np.mean(found, axis=0))
        for name in ("banana straightened", "count too high"):
            row(f"none (the model of '{name}')", rates(fault, name, False))
        return
    print("| case | diagnose | SBCValidator | central coverage | TARP |")
    function, cases = (exact, EXACT) if options.table == "exact" else (chain, CHAINS)
    for arguments in cases:
        row(", ".join(map(str, arguments)), rates(function, *arguments))


if __name__ == "__main__":
    main()
