import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from skcalib.metrics import c2st, c2st_test
from tests.metrics.samples import ONE_LAW, normal
from tests.posteriors import autoregressive, gaussian
from tests.rates import assert_level

pytestmark = pytest.mark.filterwarnings("ignore:With sample_weight")


def pvalue(draws, reference, seed, classifier=None, **options):
    classifier = classifier or GaussianNB()
    return c2st_test(
        draws,
        reference,
        classifier=classifier,
        n_resamples=49,
        random_state=seed,
        **options,
    ).pvalue


def exact(seed):
    X, y, data = gaussian(seed, n_sims=60, n_draws=20)
    return X, y, {"data": data}


def chains(seed):
    _, y, data = gaussian(seed, n_sims=60)
    noise = autoregressive(np.random.default_rng([seed, 1]), (60, 40, 2), 0.9)
    return data[:, None] / 2 + np.sqrt(0.5) * noise, y, {"data": data}


def repeats(seed):
    X, y, data = gaussian(seed, n_sims=60, n_draws=5)
    return np.tile(X, (1, 6, 1)), y, {"data": data}


def weighted(seed):
    """Truths come from a wider proposal; the draws are exact for the prior."""
    rng = np.random.default_rng(seed)
    y = 1.5 * normal(rng, 150, 1)
    data = y + normal(rng, 150, 1)
    X = data[:, None] / 2 + np.sqrt(0.5) * rng.normal(size=(150, 20, 1))
    weight = np.exp(-(y[:, 0] ** 2) / 2 * (1 - 1.5**-2))
    return X, y, {"data": data, "sample_weight": weight}


@pytest.fixture
def pvalue_only(monkeypatch):
    """Skip the accuracy, which takes half the time and plays no part in a p-value."""
    monkeypatch.setattr(
        "skcalib.metrics._c2st.accuracy._accuracy", lambda *_: (0.5, 0.0)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*so autocorrelated")
@pytest.mark.parametrize("kind", ONE_LAW)
def test_false_alarms_on_two_samples(kind, pvalue_only):
    pvalues = [
        pvalue(*ONE_LAW[kind](np.random.default_rng(seed)), seed) for seed in range(100)
    ]

    assert_level(np.array(pvalues), conservative=kind != "independent")


@pytest.mark.slow
@pytest.mark.parametrize("simulations", [exact, chains, repeats, weighted])
def test_false_alarms_on_simulations(simulations, pvalue_only):
    cases = map(simulations, range(100))

    pvalues = [pvalue(X, y, seed, **more) for seed, (X, y, more) in enumerate(cases)]

    assert_level(np.array(pvalues), conservative=simulations is not exact)


def test_a_proposal_narrower_than_the_prior_raises_no_false_alarms(pvalue_only):
    def experiment(rng):
        y = rng.normal(1, 0.5, size=200)
        data = rng.normal(y)
        X = rng.normal(data[:, None, None] / 2, 0.5**0.5, size=(200, 4, 1))
        with pytest.warns(UserWarning, match="approximate and weaker"):
            return pvalue(
                X, y, rng, data=data, sample_weight=np.exp(1.5 * y**2 - 4 * y)
            )

    pvalues = [experiment(rng) for rng in np.random.default_rng(0).spawn(30)]

    assert_level(np.array(pvalues), conservative=True)


def test_false_alarms_of_the_default_classifier(pvalue_only):
    samples = np.random.default_rng(0).normal(size=(100, 2, 20, 2))

    pvalues = [pvalue(*pair, seed, "auto") for seed, pair in enumerate(samples)]

    assert_level(np.array(pvalues))


def test_copies_do_not_fool_a_classifier_that_memorises():
    samples = [ONE_LAW["repeated"](np.random.default_rng(seed)) for seed in range(10)]
    nearest = KNeighborsClassifier(1)

    assert min(pvalue(*pair, 0, nearest) for pair in samples) > 1e-4
    assert pvalue(*samples[0], 0, nearest, groups=None) < 1e-4


@pytest.mark.parametrize("kind", ONE_LAW)
def test_a_shift_is_detected(kind):
    draws, reference = ONE_LAW[kind](np.random.default_rng(0))

    assert pvalue(draws + 2, reference, 0) < 0.01


@pytest.mark.parametrize("simulations", [exact, chains, repeats, weighted])
def test_a_biased_posterior_is_detected(simulations):
    X, y, more = simulations(0)

    assert pvalue(X + 2, y, 0, **more) < 0.01


def test_identical_rows_give_a_pvalue_of_one():
    result = c2st_test(np.ones((4, 2)), np.ones((4, 2)), random_state=0)

    assert (result.accuracy, result.pvalue) == (0.5, 1.0)


def test_separate_samples_give_a_tiny_pvalue_but_not_zero():
    result = c2st_test(np.ones((100, 2)), np.zeros((100, 2)), random_state=0)

    assert result.accuracy == 1
    assert 0 < result.pvalue < 1e-6


def test_accuracy_is_that_of_c2st_with_a_binomial_error():
    draws, reference = np.random.default_rng(0).normal(size=(2, 500, 2))
    options = {"classifier": GaussianNB(), "random_state": 3}

    accuracy, stderr, _ = c2st_test(draws + 1, reference, **options)

    assert accuracy == c2st(draws + 1, reference, **options)
    assert stderr == pytest.approx(np.sqrt(accuracy * (1 - accuracy) / 1000), rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_resamples": 5}, "19"), ({"groups": (np.arange(40) % 4, None)}, "10 groups")],
)
def test_too_few_resamples_or_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        c2st_test(*np.random.default_rng(0).normal(size=(2, 40)), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("advi_regression", True),
        ("npe_slcp_3000", True),
        ("mcmc_autocorrelated", False),
    ],
)
def test_verdicts_on_real_posteriors(name, wrong, shared):
    file = np.load(shared / f"posteriors/{name}.npz")

    result = c2st_test(file["samples"], file["theta"], data=file["x"], random_state=0)

    assert (result.pvalue < 0.01) == wrong


def test_the_verdict_follows_alpha_and_the_result_still_unpacks():
    first, second = np.random.default_rng(0).normal(size=(2, 200, 1))
    accuracy, _, pvalue = result = c2st_test(first + 0.6, second, random_state=0)
    assert (result.accuracy, result.passed) == (accuracy, False)
    strict = c2st_test(first + 0.6, second, alpha=pvalue / 2, random_state=0)
    assert strict.passed
    assert c2st_test(first + 0.6, second, n_resamples="auto", random_state=0) == result


@pytest.mark.filterwarnings("error")
def test_rows_grouped_by_distant_modes_are_no_chain():
    rng = np.random.default_rng(0)
    modes = np.repeat([[-50.0, -50.0], [50.0, 50.0]], 300, axis=0)
    grouped = modes + 2 * rng.normal(size=modes.shape)
    reference = rng.permutation(modes) + rng.normal(size=modes.shape)
    assert c2st_test(grouped, reference, random_state=0).pvalue < 0.01
