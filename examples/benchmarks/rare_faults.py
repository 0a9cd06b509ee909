"""Rejection rates at 5% on rare and local faults, at 400 simulations of 100 draws.

python rare_faults.py tuned [--repeats 100]
python rare_faults.py unseen [--parameters 10] [--repeats 100]
"""

import argparse

import numpy as np
from _rare_faults import TUNED, UNSEEN
from joblib import Parallel, delayed

from skcalib import diagnose


def knowing_pvalue(tell, rng):
    """Test the sum of the truths' tells against that of random members."""
    picks = rng.integers(tell.shape[1], size=(len(tell), 999))
    resampled = np.take_along_axis(tell, picks, axis=1).sum(axis=0)
    return (1 + np.sum(resampled >= tell[:, 0].sum())) / 1000


def pvalues(simulate, settings, seed):
    rng = np.random.default_rng(seed)
    draws, theta, data, bounds, tell = simulate(rng, **settings)
    report = diagnose(draws, theta, data=data, bounds=bounds, random_state=seed)
    return report.pvalue, knowing_pvalue(tell, rng)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["tuned", "unseen"])
    parser.add_argument("--parameters", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    table, settings = TUNED, {}
    if options.table == "unseen":
        table, settings = UNSEEN, {"n_params": options.parameters}

    print("| fault | diagnose | a test that knows it |")
    rates = []
    for name, simulate in table.items():
        calls = (
            delayed(pvalues)(simulate, settings, s) for s in range(options.repeats)
        )
        rates.append(np.mean(np.array(Parallel(options.jobs)(calls)) <= 0.05, axis=0))
        print("| {} | {:.2f} | {:.2f} |".format(name, *rates[-1]), flush=True)
    print("| **mean** | {:.2f} | {:.2f} |".format(*np.mean(rates, axis=0)))


if __name__ == "__main__":
    main()
