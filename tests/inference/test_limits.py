"""The algorithms refuse what is too large before they simulate, and show progress."""

import numpy as np
import pytest
from scipy.stats import norm

from skcalib._core import limits
from skcalib.inference import (
    NLE,
    NPE,
    SMCABC,
    SNPE,
    PosteriorSampler,
    RandomForestABC,
    RejectionABC,
    SyntheticLikelihood,
)


def never(theta, rng):
    raise AssertionError("A simulation was spent.")


def wide_prior(rng):
    return rng.normal(size=10_001)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (RejectionABC(n_simulations=10**8 + 1), "100,000,000 simulations"),
        (SMCABC(n_simulations=10**7, n_particles=200_001), "200,000 particles"),
        (SMCABC.published(n_simulations=10**6, n_particles=25_001), "25,000 accepted"),
        (RejectionABC.published(n_simulations=10**6, n_accepted=25_001), "25,000 acc"),
        (RandomForestABC(n_simulations=10**7 + 1), "2,000,000,000 members"),
    ],
)
def test_too_large_a_run_is_refused_before_it_simulates(algorithm, message):
    with pytest.raises(ValueError, match=f"at most {message}"):
        algorithm.sample_posterior([norm(), norm()], never, [0.0, 0.0])


@pytest.mark.parametrize("kind", [NPE, NLE, SNPE])
def test_a_network_refuses_too_many_parameters(kind):
    with pytest.raises(ValueError, match="at most 10,000 parameters; got 10,001"):
        kind().sample_posterior(wide_prior, never, [0.0])


def test_a_synthetic_likelihood_refuses_long_data():
    with pytest.raises(ValueError, match="at most 2,000 numbers for each data set"):
        SyntheticLikelihood().sample_posterior(
            [norm()], lambda theta, rng: rng.normal(theta, size=2001), np.zeros(2001)
        )


@pytest.mark.parametrize("vectorized", [False, True])
def test_slow_simulations_bring_up_a_bar(monkeypatch, capsys, vectorized):
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    algorithm = SMCABC(n_simulations=200, vectorized=vectorized, random_state=0)
    algorithm.sample_posterior([norm()], lambda theta, rng: rng.normal(theta), [0.0])
    assert "SMCABC [00:0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        (RandomForestABC(n_trees=2), "Fitting RandomForestABC"),
        (RejectionABC(), "Sampling posteriors"),
        (PosteriorSampler(lambda data, rng: rng.normal(size=(5, 1))), "Posteriors"),
        pytest.param(NPE(network="mdn"), "Fitting NPE", marks=pytest.mark.peers),
    ],
)
def test_a_slow_step_brings_up_a_bar(monkeypatch, capsys, step, shown):
    if isinstance(step, NPE):
        pytest.importorskip("sbi")
    X, y = np.random.default_rng(0).normal(size=(2, 40, 1))
    monkeypatch.setattr(limits, "SLOW_SECONDS", 0)
    step.fit(X, y).transform(X[:2])
    assert shown in capsys.readouterr().err
