import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import Normal, chisquare, expon, kstest, norm, uniform

from skcalib.simulation import SimulationError
from tests.simulation.models import (
    assert_same,
    batch_sampler,
    fragile,
    run,
    sampler,
    simulator,
)

MODES = {
    "single": {},
    "vectorized": {"vectorized": True, "batch_size": 7},
    "both vectorized": {
        "sampler": batch_sampler,
        "vectorized": True,
        "vectorized_sampler": True,
        "batch_size": 7,
    },
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@modes
def test_simulations_have_the_joint_law_and_exact_draws_rank_uniformly(mode):
    sims = run(n_simulations=2000, **mode)

    assert sims.parameter_names == ["a", "b"]
    noise = sims.data - sims.theta
    columns = np.hstack([sims.theta, noise, np.roll(noise, 1, axis=0)])
    assert_allclose(np.cov(columns.T), np.eye(6), atol=0.13)
    assert kstest(noise.ravel(), norm.cdf).pvalue > 1e-4
    ranks = np.sum(sims.draws < sims.theta[:, None], axis=1)
    assert chisquare(np.bincount(ranks.ravel(), minlength=10)).pvalue > 1e-4


@modes
@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_results_do_not_depend_on_the_workers(mode, backend):
    with parallel_config(backend):
        assert_same(run(n_jobs=2, **mode), run(**mode))


def test_a_new_style_normal_that_a_function_refers_to_reaches_the_workers_whole():
    noise = Normal(mu=5, sigma=0.1)

    def noisy(theta, rng):
        return theta + noise.sample(2, rng=rng)

    assert_same(run(noisy, n_jobs=2), run(noisy))


def test_a_vectorized_sampler_that_puts_draws_first_is_noticed():
    def square(data, rng):
        return rng.normal(data[:, None] / 2, np.sqrt(0.5), size=(20, 20, 2))

    options = {"vectorized_sampler": True, "batch_size": 20, "n_simulations": 400}
    with warnings.catch_warnings(action="error"):
        run(sampler=square, **options)
    with pytest.warns(UserWarning, match="swapaxes"):
        run(sampler=lambda data, rng: square(data, rng).swapaxes(0, 1), **options)


def test_a_vectorized_simulator_may_return_a_list_of_ragged_data_sets(tmp_path):
    def ragged(theta, rng):
        return [np.full(1 + (a > 0), b) for a, b in theta]

    for _ in range(2):
        sims = run(ragged, None, vectorized=True, checkpoint=tmp_path)
        assert [[*row] for row in sims.data] == [[*r] for r in ragged(sims.theta, None)]


def test_parameter_names_match_a_named_proposal_to_an_unnamed_prior():
    proposal = {"b": norm(0, 2), "a": norm(1, 2)}

    sims = run(prior=[norm(), norm()], parameter_names=["a", "b"], proposal=proposal)

    assert_same(sims, run(proposal=proposal))


def test_a_longer_run_starts_with_the_shorter_and_another_seed_differs():
    assert_same(run(n_simulations=200)[:30], run())
    assert_array_equal(run(sampler=None).data, run().data)
    assert not np.isin(run(random_state=1).theta, run().theta).any()


def test_global_random_state_is_left_alone():
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    run(random_state=None)

    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def test_functions_may_write_to_their_input_and_reuse_their_output():
    data_buffer, draws_buffer = np.empty(2), np.empty((9, 2))

    def careless_simulator(theta, rng):
        data_buffer[:], theta[:] = simulator(theta, rng), 0
        return data_buffer

    def careless_sampler(data, rng):
        draws_buffer[:], data[:] = sampler(data, rng), 0
        return draws_buffer

    assert_same(run(careless_simulator, careless_sampler), run())


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_a_sampler_may_return_named_draws_in_any_order(container):
    def named(data, rng):
        a, b = sampler(data, rng).T
        return container({"lp__": a + b, "b": b, "extra": a * b, "a": a})

    assert_same(run(sampler=named), run())


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (3, np.array(3)),
        ([[1, 2]], np.array([[1, 2]])),
        (pd.Series([1.0, 2.0]), np.array([1.0, 2.0])),
        ({"y": [1.0, 2.0], "n": 3}, np.array([1.0, 2.0, 3.0])),
        ((np.ones((2, 1)), 3.0), np.array([1.0, 1.0, 3.0])),
    ],
)
def test_the_sampler_gets_the_data_as_returned_and_they_are_stored_as_arrays(
    output, stored
):
    def check(data, rng):
        assert data is output
        return np.zeros((1, 2))

    sims = run(lambda theta, rng: output, check)

    assert_array_equal(sims.data[5], stored, strict=True)


def test_data_sets_may_differ_in_length_and_fits_are_thinned():
    def varying(theta, rng):
        return np.ones(2 + 2 * (theta[0] > 0))

    with pytest.warns(UserWarning, match="from 2 to 4 draws"):
        sims = run(varying, lambda data, rng: np.ones((len(data), 2)))

    assert [len(row) for row in sims.data] == [*(2 + 2 * (sims.theta[:, 0] > 0))]
    assert sims.draws.shape == (30, 2, 2)


def test_a_proposal_gives_weights_that_restore_the_prior():
    proposal = {"b": norm(0, 2), "a": norm(1, 2)}

    sims = run(proposal=proposal, n_simulations=3000)

    assert_allclose(sims.theta.mean(axis=0), [1, 0], atol=0.16)
    moments = np.average([sims.theta, sims.theta**2], 1, sims.sample_weight)
    assert_allclose(moments, [[0, 0], [1, 1]], atol=0.15)
    members = np.hstack([sims.theta[:, None], sims.draws])
    expected = norm.logpdf(members, [1, 0], 2) - norm.logpdf(members)
    assert_allclose(sims.log_ratio, expected.sum(axis=2), atol=1e-12)


def test_a_proposal_is_cut_to_the_support_of_the_prior():
    sims = run(prior=[expon(), expon()], proposal=[norm(), norm()])

    assert np.all(sims.theta > 0)
    outside = np.any(sims.draws < 0, axis=2)
    assert_array_equal(np.isneginf(sims.log_ratio[:, 1:]), outside)
    with pytest.raises(ValueError, match="lie in the support"):
        run(prior=uniform(), proposal=uniform(5, 1))


def test_a_proposal_without_a_density_warns():
    with pytest.warns(UserWarning, match="no density"):
        sims = run(proposal=lambda rng: rng.normal(size=2))

    assert sims.sample_weight is None


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_error_gives_the_theta_and_seed_that_repeat_it(n_jobs):
    def unlucky(theta, rng):
        if (value := rng.random()) < 0.2:
            raise KeyError(value)
        return theta

    with pytest.raises(SimulationError) as caught:
        run(unlucky, n_jobs=n_jobs)

    error = pickle.loads(pickle.dumps(caught.value))
    assert f"theta={error.theta.tolist()} and seed={error.seed}" in str(error)
    with pytest.raises(KeyError) as repeated:
        unlucky(error.theta, np.random.default_rng(error.seed))
    assert str(repeated.value) in str(error)
    assert caught.value.__cause__ or "in unlucky" in error.__notes__[0]


@modes
@pytest.mark.parametrize("bad", [None, np.nan, np.inf])
def test_failures_are_dropped_from_every_array_and_counted(mode, bad):
    def returns_bad(theta, rng):
        return np.where(theta[..., :1] > 1, bad, rng.normal(theta))

    theta = run(**mode).theta
    failed = np.flatnonzero(theta[:, 0] > 1)

    with pytest.warns(UserWarning, match=f"{len(failed)} of 30 .* biases"):
        sims = run(fragile if bad is None else returns_bad, on_error="record", **mode)

    assert [failure.index for failure in sims.failures] == [*failed]
    assert_array_equal([failure.theta for failure in sims.failures], theta[failed])
    assert_array_equal(sims.theta, np.delete(theta, failed, axis=0))
    assert len(sims.data) == len(sims.draws) == len(sims)


@pytest.mark.parametrize("bad", [None, [], np.full((9, 2), np.nan)])
def test_a_failed_fit_is_recorded_as_the_samplers(bad):
    whole = run()

    with pytest.warns(UserWarning, match="in the sampler"):
        sims = run(
            sampler=lambda data, rng: bad if data[0] > 1 else sampler(data, rng),
            on_error="record",
        )

    assert_array_equal(sims.draws, whole.draws[whole.data[:, 0] <= 1])


def test_a_run_in_which_all_fail_raises():
    with pytest.raises(SimulationError, match=r"All 30 .* ZeroDivisionError"):
        run(lambda theta, rng: 1 / 0, on_error="record")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_simulations": 0}, "n_simulations must be"),
        ({"on_error": "skip"}, "on_error must be"),
        ({"simulator": lambda theta: theta}, r"simulator\(theta, rng\)"),
        ({"sampler": lambda data: data}, r"sampler\(data, rng\)"),
        ({"parameter_names": ["a"]}, "each of the 2 parameters"),
        ({"parameter_names": ["b", "a"]}, "would mislabel"),
        ({"proposal": norm()}, "the proposal has 1"),
        ({"proposal": {"a": norm(), "c": norm()}}, "the prior's parameters"),
        ({"simulator": lambda t, rng: t[0], "vectorized": True}, "one row for each"),
        ({"simulator": lambda t, rng: "done"}, "simulator's output"),
        ({"sampler": lambda x, rng: np.ones((2, 9))}, "must hold 2 parameter"),
        ({"sampler": lambda x, rng: np.ones((4, 9, 2))}, "Join chains"),
        ({"sampler": lambda x, rng: {"a": np.ones(9)}}, r"\['b'\] cannot be found"),
    ],
)
def test_a_mistake_stops_the_run_even_if_failures_are_recorded(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(**{"on_error": "record", **options})


def test_the_progress_bar_can_be_turned_off(capsys):
    run(progress=True)
    assert "30/30" in capsys.readouterr().err
    run(progress=False)
    assert capsys.readouterr() == ("", "")
