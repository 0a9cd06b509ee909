"""A Gaussian model, and the comparison of two runs."""

import collections
import itertools
import os

import numpy as np
from numpy.testing import assert_array_equal
from scipy.stats import norm

from skcalib import simulate

PRIOR = {"a": norm(), "b": norm()}


def simulator(theta, rng):
    return rng.normal(theta)


def sampler(data, rng):
    return rng.normal(data / 2, np.sqrt(0.5), size=(9, 2))


def batch_sampler(data, rng):
    return rng.normal(data[:, None] / 2, np.sqrt(0.5), size=(len(data), 9, 2))


def fragile(theta, rng):
    if np.any(theta[..., 0] > 1):
        raise FloatingPointError("diverged")
    return rng.normal(theta)


class Counted:
    """Counts the calls of a function in this process."""

    def __init__(self, function=simulator):
        self.function, self.n_calls = function, 0

    def __call__(self, values, rng):
        self.n_calls += 1
        return self.function(values, rng)


def run(simulator=simulator, sampler=sampler, prior=PRIOR, **options):
    options = {"n_simulations": 30, "random_state": 0, "progress": False, **options}
    return simulate(prior, simulator, sampler, **options)


def assert_same(actual, expected):
    for name in ("theta", "data", "draws", "sample_weight", "log_ratio"):
        assert_array_equal(getattr(actual, name), getattr(expected, name), strict=True)
    assert actual.parameter_names == expected.parameter_names
    assert actual.failures == expected.failures


class Faulty:
    """Calls a fault in place of a function, where a row starts with a given value."""

    def __init__(self, function, faults):
        self.function, self.faults = function, faults

    def __call__(self, values, rng):
        for value, fault in self.faults.items():
            if np.any(values[..., 0] == value):
                return fault()
        return self.function(values, rng)


def crash():
    os._exit(3)


def hang():
    """Never return, and hold the interpreter's lock in compiled code."""
    collections.deque(itertools.count(), maxlen=0)


def assert_only_these_failed(sims, failed):
    """Compare with an unbroken run; ``failed`` has a stage and a message by row."""
    whole = run()
    assert [failure.index for failure in sims.failures] == [*failed]
    for failure, (stage, message) in zip(sims.failures, failed.values(), strict=True):
        assert failure.stage == stage and message in failure.message
        again = simulator(failure.theta, np.random.default_rng(failure.seed))
        assert_array_equal(again, whole.data[failure.index])
    assert_array_equal(sims.draws, np.delete(whole.draws, [*failed], axis=0))
