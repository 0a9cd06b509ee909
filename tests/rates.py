"""Judge the false-alarm rate of a test from repeats under its null hypothesis."""

import numpy as np
from scipy.stats import binom


def repeat(experiment, n_repeats):
    """Return the p-values of ``experiment(rng)`` on independent streams."""
    rngs = np.random.default_rng(0).spawn(n_repeats)
    return np.array([experiment(rng).pvalue for rng in rngs])


def assert_level(pvalues, *, conservative=False):
    """Fail on too many small p-values, or too few; valid ones fail 1 time in 1,000."""
    for level in (0.05, 0.2, 0.5):
        low, high = binom.interval(1 - 1e-3 / 3, len(pvalues), level)
        assert (0 if conservative else low) <= np.sum(pvalues <= level) <= high, level
