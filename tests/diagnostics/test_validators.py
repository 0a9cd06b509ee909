"""What every validator promises."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skcalib import CoverageTest, JointCalibrationTest, SBCValidator
from tests.diagnostics.cases import exact, from_proposal
from tests.posteriors import autoregressive, gaussian
from tests.rates import assert_level

VALIDATORS = {
    "sbc": SBCValidator(),
    "central": CoverageTest(),
    "tarp": CoverageTest("tarp"),
    "joint": JointCalibrationTest(),
}


@pytest.fixture(params=VALIDATORS, scope="module")
def validator(request):
    return clone(VALIDATORS[request.param]).set_params(random_state=0)


def pvalues(name, simulate, n_repeats):
    found = []
    for rng in np.random.default_rng(0).spawn(n_repeats):
        X, y, metadata = simulate(rng)
        test = clone(VALIDATORS[name]).set_params(n_resamples=199, random_state=rng)
        found.append(test.fit(X, y, **metadata).pvalue_)
    return np.array(found)


each_name = pytest.mark.parametrize(
    "name", ["sbc", "central", "tarp", pytest.param("joint", marks=pytest.mark.slow)]
)


@each_name
@pytest.mark.parametrize(
    ("law", "n_draws"),
    [
        ("skewed", 40),
        ("coins", 19),
        *(
            pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.exhaustive])
            for case in [("normal", 9), ("bimodal", 3)]
        ),
    ],
)
def test_false_alarms(name, law, n_draws):
    def simulate(rng):
        X, y, data = exact(law, rng, n_draws=n_draws)
        return X, y, {"data": data}

    assert_level(pvalues(name, simulate, 200))


@pytest.mark.slow
@each_name
@pytest.mark.filterwarnings("ignore:With sample_weight")
@pytest.mark.parametrize("by", ["log_ratio", "sample_weight"])
def test_false_alarms_under_a_proposal(name, by):
    def simulate(rng):
        X, y, data, log_ratio = from_proposal(rng, 100)
        value = log_ratio if by == "log_ratio" else np.exp(-log_ratio[:, 0])
        return X, y, {"data": data, by: value}

    assert_level(pvalues(name, simulate, 200))


@pytest.mark.exhaustive
@pytest.mark.slow
@each_name
@pytest.mark.filterwarnings("ignore:The draws are autocorrelated")
def test_false_alarms_on_correct_chains(name):
    def simulate(rng):
        chains = autoregressive(rng, (60, 200, 1), 0.9)
        return chains, rng.normal(size=(60, 1)), {}

    assert_level(pvalues(name, simulate, 150))


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The draws are autocorrelated")
def test_the_repeats_of_a_metropolis_chain_are_no_fault():
    def simulate(rng):
        last_move = np.maximum.accumulate(
            np.arange(200) * (rng.random((300, 200)) < 0.2), 1
        )
        chains = np.take_along_axis(
            rng.normal(size=(300, 200, 2)), last_move[..., None], 1
        )
        return chains, rng.normal(size=(300, 2)), {}

    assert_level(pvalues("joint", simulate, 100))


@pytest.mark.filterwarnings("ignore:The draws are autocorrelated")
def test_draws_grouped_by_mode_are_no_fault(validator):
    rng = np.random.default_rng(0)
    mode = rng.random((300, 101, 1)) < 0.4
    mode[:, 1:] = np.sort(mode[:, 1:], axis=1)
    members = 4 * mode + rng.normal(size=(300, 101, 2))
    assert validator.fit(members[:, 1:], members[:, 0]).pvalue_ > 0.002


def test_values_widened_from_float32_still_tie(validator):
    members = np.random.default_rng(0).integers(1, 6, (300, 31, 2)) / 10
    X, y = members[:, 1:], members[:, 0]
    expected = validator.fit(X.astype("f4"), y.astype("f4")).pvalue_
    assert validator.fit(X.astype("f4").astype("f8"), y).pvalue_ == expected
    assert validator.fit(X, y.astype("f4").astype("f8")).pvalue_ == expected


def test_coarse_log_densities_do_not_give_the_truth_away():
    rng = np.random.default_rng(0)
    members = rng.normal(size=(2000, 41))
    density = (-2e6 - rng.chisquare(4, members.shape) / 2).astype("f4")
    given = {"log_prob": density[:, 1:], "log_prob_true": density[:, 0]}
    for test in CoverageTest("hpd"), JointCalibrationTest():
        test.set_params(random_state=0).fit(members[:, 1:], members[:, 0], **given)
        assert test.pvalue_ > 0.002


@pytest.mark.parametrize("name", ["tarp", "joint"])
def test_values_too_large_to_square_are_refused(name):
    X, y, _ = gaussian(0)
    with pytest.raises(ValueError, match="too large for distances"):
        clone(VALIDATORS[name]).fit(X * 1e170, y * 1e170)


def test_draws_that_miss_the_proposal_do_not_pass_in_silence(validator):
    X, y, _ = gaussian(0, n_params=1, shift=20)
    log_ratio = np.zeros((len(X), X.shape[1] + 1))
    log_ratio[:, 1:] = -np.inf
    with pytest.warns(UserWarning, match="no draw could have been the truth in 100%"):
        validator.fit(X, y, log_ratio=log_ratio)
    assert len(validator.notes_) == 1
    log_ratio[:, 1:], log_ratio[:, 1:6] = 0, np.inf
    with pytest.warns(UserWarning, match="the prior excludes 10% of the draws"):
        validator.fit(X, y, log_ratio=log_ratio)


def test_a_proposal_is_a_fault_unless_it_is_declared(validator):
    rng = np.random.default_rng(0)
    X, y, data, log_ratio = from_proposal(rng, 1000)
    strict = clone(validator).set_params(alpha=0.002)
    assert not strict.fit(X, y, data=data).passed_
    assert strict.fit(X, y, data=data, log_ratio=log_ratio).passed_
    X, y, data, log_ratio = from_proposal(rng, 1000, shift=1.2)
    assert not strict.fit(X, y, data=data, log_ratio=log_ratio).passed_


def test_weights_alone_say_that_the_test_is_weaker(validator):
    X, y, _, log_ratio = from_proposal(np.random.default_rng(0), 200)
    with pytest.warns(UserWarning, match="approximate and weaker"):
        validator.fit(X, y, sample_weight=np.exp(-log_ratio[:, 0]))
    for n_kept in (1, 2, 4):
        with pytest.warns(UserWarning, match=f"the {n_kept} of 200.*almost nothing"):
            lenient = clone(validator).set_params(alpha=0.9)
            lenient.fit(X + 5, y, sample_weight=np.arange(200) < n_kept)


@pytest.mark.parametrize("fault", [{"scale": 0.6}, {"scale": 1.8}, {"shift": 1.2}])
def test_faults_are_rejected_and_score_worse(validator, fault):
    X, y, _ = gaussian(0, 600, **fault)
    assert not validator.fit(X, y).passed_
    assert clone(validator).score(X, y) < validator.score(*gaussian(0, 600)[:2]) < 0


def test_a_wrong_chain_is_thinned_and_still_rejected(validator):
    rng = np.random.default_rng(0)
    chains = 0.5 * autoregressive(rng, (300, 600, 2), 0.9)
    with pytest.warns(UserWarning, match="thinned by"):
        validator.fit(chains, rng.normal(size=(300, 2)))
    assert validator.thin_ >= 19
    assert not validator.passed_
    assert "too few" not in validator.notes_[0]


def test_too_few_effective_draws_are_not_called_wrong(validator):
    rng = np.random.default_rng(0)
    chains = autoregressive(rng, (300, 100, 2), 0.99)
    with pytest.warns(UserWarning, match="too few effective draws"):
        validator.fit(chains, rng.normal(size=(300, 2)))
    assert validator.pvalue_ > 0.002


@settings(max_examples=4)
@given(st.integers(0, 1000), st.sampled_from([1e-6, 1e6]))
def test_units_and_workers_change_nothing(validator, seed, factor):
    X, y, data = gaussian(seed, 100, scale=0.9)
    expected = validator.fit(X, y, data=data).pvalue_
    other = clone(validator).set_params(n_jobs=2)
    assert other.fit(X, y, data=data).pvalue_ == expected
    X, y = (values * [factor, 1] + [0, 1e4] for values in (X, y))
    other.fit(X, y, data=data * [1, factor])
    assert other.pvalue_ == pytest.approx(expected, abs=0.01)
    other.fit(X.astype("f4"), y.astype("f4"), data=data)
    assert other.pvalue_ == pytest.approx(expected, abs=0.08)


def test_a_constant_parameter_is_left_out(validator):
    X, y, _ = gaussian(0, 300, n_params=3, scale=0.5)
    X[..., 1] = y[:, 1] = 0.1
    validator.fit(X.astype("f4"), pd.DataFrame(y, columns=["a", "b", "c"]))
    assert not validator.passed_
    assert np.isfinite(validator.score(X, y))
    if getattr(validator, "region", "") != "tarp":
        assert validator.notes_ == ["Reported as constant, and not tested: b."]


def test_nothing_but_constants_gives_a_pvalue_of_one(validator):
    assert validator.fit(np.ones((50, 9, 2)), np.ones((50, 2))).pvalue_ == 1


def test_draws_stuck_on_a_point_are_rejected(validator):
    _, y, data = gaussian(0)
    assert not validator.fit(np.tile(data[:, None] / 2, (1, 20, 1)), y).passed_


@pytest.mark.parametrize("shape", [(5, 1, 1), (5, 2, 3), (41, 1, 2), (9, 300, 14)])
def test_the_smallest_inputs_work(validator, shape):
    X, y, data = gaussian(0, *shape, shift=3)
    assert 0 < validator.fit(X, y, data=data).pvalue_ <= 1
    assert np.isfinite(validator.score(X[:1], y[:1], data=data[:1]))


def test_bad_settings_are_named(validator):
    X, y, _ = gaussian(0)
    with pytest.raises(ValueError, match="n_resamples=99 or more"):
        clone(validator).set_params(alpha=0.01, n_resamples=50).fit(X, y)
    with pytest.raises(ValueError, match="At least 5 simulations"):
        validator.fit(X[:3], y[:3])
    with pytest.raises(ValueError, match=r"log_ratio must have shape \(200, 51\)"):
        validator.fit(X, y, log_ratio=np.zeros((200, 50)))
    with pytest.raises(NotFittedError):
        clone(validator).plot()


@pytest.mark.filterwarnings("error", "ignore:.*deprecated")  # In an old Matplotlib.
def test_names_stay_text_in_plots(validator):
    X, y, _ = gaussian(0, n_params=3)
    named = clone(validator).set_params(parameter_names=["$a^{$", "_b", "c" * 200])
    named.fit(X, y).plot().figure_.canvas.draw()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "passes"),
    [
        ("advi_regression", False),
        ("npe_slcp_3000", False),
        ("npe_two_moons_5000", False),
        ("eight_schools_vi", False),
        ("mcmc_autocorrelated", True),
    ],
)
@pytest.mark.filterwarnings("ignore:The draws are autocorrelated")
def test_real_posteriors(validator, shared, file, passes):
    arrays = np.load(shared / "posteriors" / f"{file}.npz")
    validator.fit(arrays["samples"], arrays["theta"], data=arrays["x"])
    assert (validator.pvalue_ > 0.01) == passes
