import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skcalib import LocalC2ST
from tests.posteriors import autoregressive, gaussian
from tests.rates import assert_level, repeat


def at_first(draws, theta, data, classifier="auto", seed=0, thin="auto", **metadata):
    """Fit on all simulations but the first, and test there."""
    check = LocalC2ST(classifier=classifier, thin=thin, random_state=seed)
    metadata = {name: value[1:] for name, value in metadata.items()}
    check.fit(draws[1:], theta[1:], data=data[1:], **metadata)
    return check.test(draws[0], data[0])


def coins(rng):
    members = rng.integers(2, size=(100, 10, 2))
    return members[:, 1:], members[:, 0], rng.integers(3, size=100)


def from_proposal(rng, n_sims=100, scale=1.0):
    """Draw theta from N(1, 0.7^2), while the posterior is that of a N(0, 1) prior."""
    theta = rng.normal(1, 0.7, size=(n_sims, 1))
    data = rng.normal(theta)
    theta[0] = data[0] = 0  # Observe where the proposal moves the posterior by 1 sd.
    draws = rng.normal(data[:, None] / 2, scale * 0.5**0.5, size=(n_sims, 60, 1))
    members = np.hstack([theta, draws[..., 0]])
    return draws, theta, data, members**2 / 2 - ((members - 1) / 0.7) ** 2 / 2


NULLS = {
    "exact": lambda rng: at_first(*gaussian(rng, 100, 25), seed=rng),
    "one draw": lambda rng: at_first(*gaussian(rng, 100, 1), seed=rng),
    "ties": lambda rng: at_first(*coins(rng), seed=rng),
    "overfitting classifier": lambda rng: at_first(
        *gaussian(rng, 100, 9), DecisionTreeClassifier(), rng
    ),
    "proposal": lambda rng: at_first(
        *(sims := from_proposal(rng))[:3], seed=rng, log_ratio=sims[3]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "exact",
        *(
            pytest.param(case, marks=pytest.mark.exhaustive)
            for case in NULLS
            if case != "exact"
        ),
    ],
)
def test_false_alarms_are_at_the_stated_rate(case):
    assert_level(repeat(NULLS[case], 70))


@pytest.mark.slow
def test_it_rejects_only_in_the_faulty_region():
    draws, theta, data = gaussian(0, 1100, 30)
    draws[data[:, 0] > 1, :, 0] += 1
    data = np.hstack([data, np.random.default_rng(1).normal(size=(1100, 15))])
    check = LocalC2ST(random_state=0).fit(draws[100:], theta[100:], data=data[100:])
    results = list(map(check.test, draws[:100], data[:100]))
    passed, place = np.array([r.passed for r in results]), data[:100, 0]
    assert np.mean(passed[place > 1.3]) < 0.1
    assert np.mean(passed[place < 0.5]) > 0.75
    worst = results[np.argmax(place)]
    assert min(worst.details, key=worst.details.get) == "location of theta[0]"


def test_biases_that_cancel_over_the_prior_are_seen_on_both_sides():
    draws, theta, data = gaussian(0, 600, 30)
    draws[..., 0] += 0.7 * np.sign(data[:, :1])
    check = LocalC2ST(random_state=0).fit(draws, theta, data=data)
    for row in np.argsort(data[:, 0])[[100, -100]]:
        assert not check.test(draws[row], data[row]).passed


def test_the_effect_approaches_the_best_classifiers_auc():
    # Between normals 2 sd apart, it is Phi(2 / sqrt(2)) = 0.921.
    result = at_first(*gaussian(0, 3000, 60, 1, shift=2))
    assert_allclose(0.5 + result.effect, 0.921, atol=0.04)


def test_wrong_dependence_with_right_marginals_is_seen():
    rng = np.random.default_rng(0)
    draws, _, data = gaussian(rng, 400, 50)
    errors = rng.multivariate_normal([0, 0], [[0.5, 0.45], [0.45, 0.5]], size=400)
    result = at_first(draws, data / 2 + errors, data)
    assert not result.passed
    assert "dependence of theta[0] and theta[1]" in str(result)


@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(),
        make_pipeline(StandardScaler(), KNeighborsClassifier(30)),
        ExtraTreesClassifier(10, min_samples_leaf=10),
    ],
    ids=["linear", "pipeline", "forest"],
)
def test_any_classifier_finds_a_narrow_posterior(classifier):
    assert not at_first(*gaussian(0, 300, 30, scale=0.4), classifier).passed


def test_a_classifier_that_learns_nothing_gives_no_evidence():
    result = at_first(*gaussian(0, scale=0.4), DummyClassifier())
    assert (result.pvalue, result.effect) == (1, 0)


def test_log_ratio_tells_a_proposal_from_a_fault():
    *sims, log_ratio = from_proposal(np.random.default_rng(0), 1500)
    assert at_first(*sims).pvalue < 1e-3
    assert at_first(*sims, log_ratio=log_ratio).pvalue > 1e-3
    *sims, log_ratio = from_proposal(np.random.default_rng(0), 1500, scale=0.4)
    assert at_first(*sims, log_ratio=log_ratio).pvalue < 1e-3
    with pytest.warns(UserWarning, match="approximate and weaker"):
        at_first(*sims, sample_weight=np.exp(-log_ratio[:, 0].clip(-1)))


def test_a_correct_but_slow_chain_is_thinned_and_passes():
    _, theta, data = gaussian(0, 1000)
    chains = autoregressive(np.random.default_rng(1), (1000, 60, 2), 0.98)
    draws = data[:, None] / 2 + np.sqrt(0.5) * chains
    with pytest.warns(UserWarning, match="thinned"):
        result = at_first(draws, theta, data)
    assert result.pvalue > 1e-3
    assert "thinned" in str(result)
    assert at_first(draws, theta, data, thin=None).pvalue < 1e-3


def test_a_constant_parameter_leaves_the_others_tested():
    draws, theta, data = gaussian(0, 300, scale=0.4)
    draws[..., 1] = theta[:, 1] = 3.0
    result = at_first(draws, theta, data)
    assert not result.passed
    assert result.details["spread of theta[1]"] == 0


def test_the_result_depends_on_the_seed_and_not_on_units_or_jobs():
    draws, theta, data = gaussian(0, scale=0.8)
    for array in (draws, theta, data):
        array.flags.writeable = False
    expected = at_first(draws, theta, data)
    scale, shift = np.array([1e6, 1]), np.array([0, 1e4])
    rescaled = at_first(draws * scale + shift, theta * scale + shift, data * scale)
    assert_allclose(rescaled.pvalue, expected.pvalue)
    with parallel_config(backend="threading"):
        check = LocalC2ST(n_jobs=2, random_state=0).fit(
            draws[1:], theta[1:], data=data[1:]
        )
    assert check.test(draws[0], data[0]).pvalue == expected.pvalue
    assert check.test(draws[0], data[0]).pvalue == expected.pvalue


def test_columns_are_matched_by_name():
    draws, theta, data = gaussian(0)
    y, frame = (
        pd.DataFrame(theta, columns=["a", "b"]),
        pd.DataFrame(data, columns=["u", "v"]),
    )
    check = LocalC2ST(random_state=0).fit(draws, y, data=frame)
    swapped = pd.DataFrame(draws[0, :, ::-1], columns=["b", "a"])
    result = check.test(swapped, frame.iloc[0][::-1])
    assert result.details == check.test(draws[0], data[0]).details
    assert "location of a" in result.details


@pytest.fixture(scope="module")
def fitted_on_exact():
    draws, theta, data = gaussian(0, 330, 200)
    check = LocalC2ST(n_resamples=19, random_state=0)
    return check.fit(draws[30:], theta[30:], data=data[30:]), draws[:30], data[:30]


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda draws: draws + np.array([0, 1]), r"location of theta\[1\],"),
        (lambda draws: draws * 0 + np.median(draws, axis=0), r"spread of theta\[0\]"),
    ],
    ids=["shifted", "stuck"],
)
def test_a_failed_run_at_the_observation_is_not_vouched_for(
    fitted_on_exact, spoil, named
):
    check, draws, data = fitted_on_exact
    with pytest.warns(UserWarning, match=named):
        result = check.test(spoil(draws[0]), data[0])
    assert "does not speak for them" in str(result)


def test_an_observation_far_outside_is_not_vouched_for(fitted_on_exact):
    check, draws, data = fitted_on_exact
    with pytest.warns(UserWarning, match="far outside the simulations"):
        check.test(draws[0] + 25, data[0] + 50)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_draws", [1, 10, 200])
def test_a_sound_run_of_any_length_gives_no_warning(fitted_on_exact, n_draws):
    check, draws, data = fitted_on_exact
    for result in map(check.test, draws[:10, :n_draws], data):
        assert "does not speak" not in str(result)


def test_bad_input_is_named():
    draws, theta, data = gaussian(0, 40)
    with pytest.raises(ValueError, match="data=data"):
        LocalC2ST().fit(draws, theta)
    with pytest.raises(ValueError, match="swapaxes"):
        LocalC2ST().fit(draws.swapaxes(0, 1), theta, data=data)
    with pytest.raises(TypeError, match="classifier"):
        LocalC2ST(classifier=LinearRegression()).fit(draws, theta, data=data)
    with pytest.raises(ValueError, match="could never reject"):
        LocalC2ST(n_resamples=5).fit(draws, theta, data=data)
    check = LocalC2ST().fit(draws, theta, data=data)
    with pytest.raises(ValueError, match=r"test\(draws, observed\)"):
        check.test(data[0], draws[0])
    with pytest.raises(ValueError, match="one data set"):
        check.test(draws[0], data[:2])


def test_mean_field_regression_is_rejected_and_its_exact_posterior_is_not(shared):
    fits = np.load(shared / "posteriors" / "advi_regression.npz")
    theta, data = fits["theta"], fits["x"]

    def share_rejected(draws):
        check = LocalC2ST(random_state=0).fit(draws[:380], theta[:380], data=data[:380])
        return np.mean([not r.passed for r in map(check.test, draws[380:], data[380:])])

    rng = np.random.default_rng(0)
    errors = rng.multivariate_normal(np.zeros(3), fits["exact_cov"], size=(400, 200))
    assert share_rejected(fits["samples"]) >= 0.8
    assert share_rejected(fits["exact_mean"][:, None] + errors) <= 0.3
