import io
import pickle
from contextlib import redirect_stderr

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from scipy.signal import lfilter
from scipy.stats import expon, kstest, norm

from skcalib import check, simulate
from skcalib.diagnostics._sequential.spending import Boundary, plan_looks
from skcalib.simulation import SimulationError

PRIOR = {"mu": norm()}


def simulator(theta, rng):
    return rng.normal(theta, size=2)


def sampler(data, rng, scale=1.0, n_draws=39):
    precision = 1 + len(data)
    return rng.normal(data.sum() / precision, scale / precision**0.5, (n_draws, 1))


def narrow(data, rng):
    return sampler(data, rng, 0.6)


def run(sampler=sampler, simulator=simulator, **options):
    settings = {"max_simulations": 100, "progress": False, "random_state": 0}
    return check(PRIOR, simulator, sampler, **settings | options)


def test_the_looks_stop_a_share_alpha_of_all_runs():
    sizes, shares = plan_looks(1000)
    assert sizes[:3] == [12, 18, 25] and sizes[-1] == 1000 and shares[-1] == 1
    walks = np.random.default_rng(0).normal(size=(2000, 1000)).cumsum(axis=1)
    boundary = Boundary(1999)
    for size, share in zip(sizes, shares, strict=True):
        boundary.stop(walks[:, size - 1], 0.05 * share)
        assert 100 * share - 2 < np.sum(~boundary.running) <= 100 * share + 1e-9


@pytest.mark.slow
def test_p_values_of_an_exact_sampler_are_uniform():
    pvalues = [run(max_simulations=40, random_state=s).pvalue for s in range(200)]
    assert kstest(pvalues, "uniform").pvalue > 1e-3
    assert np.mean(np.less_equal(pvalues, 0.05)) < 0.11


def test_a_pass_takes_every_fit():
    report = run(alpha=0.01, max_simulations=60)
    assert report.passed and len(report.simulations) == 60
    assert "early_stop" not in [note.kind for note in report.notes]


def test_a_gross_fault_stops_the_fits_and_is_said_to_be_overstated():
    calls = []
    report = run(lambda data, rng: calls.append(0) or sampler(data, rng, 0.1))
    assert not report.passed and len(calls) == len(report.simulations) <= 25
    assert report.findings[0].parameters == ["mu"] and "too large" in report.notes[0]
    again = pickle.loads(pickle.dumps(report))
    assert str(again) == str(report) and len(again.simulations) == len(calls)


@pytest.mark.parametrize("batched", [{}, {"vectorized": True, "batch_size": 40}])
def test_the_simulations_are_the_first_of_simulate_on_any_workers(batched):
    draw = (lambda t, rng: rng.normal(t, size=(len(t), 2))) if batched else simulator
    report = run(narrow, draw, **batched)
    with parallel_config(backend="threading"):
        assert str(run(narrow, draw, n_jobs=3, **batched)) == str(report)
    sims = simulate(PRIOR, draw, narrow, n_simulations=100, random_state=0, **batched)
    assert_array_equal(report.simulations.draws, sims.draws[: len(report.simulations)])


def test_a_checkpoint_resumes_and_simulate_extends_it(tmp_path):
    calls = []

    def counted(data, rng):
        calls.append(0)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return narrow(data, rng)

    with pytest.raises(KeyboardInterrupt):
        run(counted, checkpoint=tmp_path)
    report = run(counted, checkpoint=tmp_path, random_state=None)
    assert str(report) == str(run(narrow))
    assert len(calls) == len(report.simulations) + 1
    simulate(PRIOR, simulator, counted, n_simulations=120, checkpoint=tmp_path)
    assert len(calls) == 121
    with pytest.raises(ValueError, match="another condition_on"):
        run(checkpoint=tmp_path, condition_on=[1.0])


def test_the_bar_shows_the_evidence():
    with redirect_stderr(io.StringIO()) as shown:
        run(max_simulations=30, progress=True)
    assert "30/30" in shown.getvalue() and "stops at" in shown.getvalue()


def test_failures_are_left_out_and_reported():
    def fragile(data, rng):
        return sampler(data, rng) * (np.nan if rng.random() < 0.7 else 1)

    with pytest.warns(UserWarning, match="of 100 simulations failed"):
        report = run(fragile, on_error="record", alpha=0.01)
    assert report.passed and report.notes[0].kind == "failures"
    assert len(report.simulations) + len(report.simulations.failures) == 100
    with pytest.raises(SimulationError, match="All 20"):
        run(lambda data, rng: None, on_error="record", max_simulations=20)


@pytest.mark.filterwarnings("ignore:.*unequal|.*length")
def test_fits_that_get_shorter_or_slower_still_pass():
    calls = []

    def changing(data, rng):
        calls.append(0)
        rho = 0.0 if len(calls) < 13 else 0.8
        noise = rng.normal(size=150 if len(calls) < 26 else 120)
        noise[1:] *= np.sqrt(1 - rho**2)
        return data.sum() / 3 + lfilter([1], [1, -rho], noise) / 3**0.5

    assert run(changing, alpha=0.01).passed


def test_a_draw_outside_the_prior_stops_the_run():
    report = check(
        {"rate": expon()},
        lambda theta, rng: rng.normal(theta),
        lambda data, rng: rng.normal(1, 1, 39),
        random_state=0,
    )
    assert not report.passed and len(report.simulations) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"nu": (0, 1)}}, "nu"),
        ({"constraints": {"mu": "simplex"}}, "at least 2"),
        ({"tolerance": 5}, "tolerance"),
        ({"thin": "no"}, "thin"),
        ({"combine": max}, "pass both"),
        ({"max_simulations": 3}, "max_simulations"),
    ],
)
def test_wrong_settings_cost_no_fit(options, message):
    with pytest.raises(ValueError, match=message):
        run(lambda data, rng: 1 / 0, **options)


def test_a_tolerance_stops_on_its_own_answer():
    fine = run(lambda d, rng: sampler(d, rng, 0.8), tolerance=0.25, max_simulations=900)
    assert fine.acceptable is True and len(fine.simulations) < 900
    bad = run(lambda d, rng: sampler(d, rng, 0.3), tolerance=0.05)
    assert bad.acceptable is False and not bad.passed and bad.findings


def test_conditioning_takes_truths_from_the_posterior_and_fits_both():
    observed = np.full(8, 3.0)
    report = run(condition_on=observed, alpha=0.01)
    sims = report.simulations
    assert report.passed and report.notes[0].kind == "conditioned"
    assert kstest(sims.theta[:, 0], norm(24 / 9, 1 / 3).cdf).pvalue > 1e-3
    assert sims.draws.std(axis=1).mean() == pytest.approx(11**-0.5, rel=0.07)


def test_conditioning_finds_a_fault_that_the_prior_seldom_reaches():
    def far_off(data, rng):
        return sampler(data, rng, 0.4 if data.mean() > 4.5 else 1)

    assert not run(far_off, condition_on=[7.0] * 4).passed


def test_labelled_data_are_joined_by_name():
    def table(theta, rng):
        return pd.DataFrame({"x": simulator(theta, rng), "unused": 0.0})

    observed = pd.DataFrame({"unused": [0.0], "x": [2.0]})
    options = {"max_simulations": 12, "condition_on": observed}
    sims = run(lambda d, rng: sampler(d["x"], rng), table, **options).simulations
    plain = run(max_simulations=12, condition_on=[2.0]).simulations
    assert_array_equal(sims.draws, plain.draws)


def test_conditioning_refuses_what_it_cannot_use():
    with pytest.raises(SimulationError, match="pass combine="):
        run(condition_on=np.ones((2, 3)))
    with pytest.raises(ValueError, match="same draws twice"):
        run(lambda data, _: sampler(data, np.random.default_rng(0)), condition_on=[1.0])
    with pytest.raises(ValueError, match="fewer than 5 independent"):
        run(lambda data, rng: np.full(50, rng.normal()), condition_on=[1.0])
