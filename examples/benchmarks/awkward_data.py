"""Rejection rates of diagnose on data with gaps, text or unequal lengths.

Only the awkward part of the data tells the sign of a standard normal parameter.
"""

import numpy as np
import pandas as pd

from skcalib import diagnose

N_SIMS, N_DRAWS, N_RUNS = 100, 30, 200


def gaps(sign, rng):
    data = rng.normal(size=(N_SIMS, 3))
    data[sign, 0] = np.nan
    return data


def text(sign, rng):
    return pd.DataFrame({"x": rng.normal(size=N_SIMS), "g": np.where(sign, "u", "v")})


def ragged(sign, rng):
    return [rng.normal(size=length) for length in np.where(sign, 5, 3)]


if __name__ == "__main__":
    for make in (gaps, text, ragged):
        rejected = []
        for seed in range(N_RUNS):
            rng = np.random.default_rng(seed)
            theta, prior = rng.normal(size=N_SIMS), rng.normal(size=(N_SIMS, N_DRAWS))
            exact = np.abs(prior) * np.sign(theta)[:, None]
            options = {"data": make(theta > 0, rng), "n_resamples": 199}
            reports = [
                diagnose(X, theta, random_state=seed, **options) for X in (exact, prior)
            ]
            rejected.append([not report.passed for report in reports])
        print(make.__name__, np.mean(rejected, axis=0), flush=True)
