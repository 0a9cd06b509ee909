import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from skcalib.metrics import C2STScorer, c2st
from tests.metrics.samples import chain, metropolis, normal
from tests.posteriors import autoregressive, gaussian

# It finds any row that leaks from one fold into another.
NEAREST = KNeighborsClassifier(1)
BOTH = pytest.mark.parametrize("classifier", ["auto", NEAREST], ids=["auto", "nearest"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_first_column(sample):
    return sample[np.argsort(sample[:, 0])]


def by_density(sample):
    return sample[np.argsort(np.sum(sample**2, axis=1))]


def by_sign(sample):
    return sample[np.argsort(sample[:, 0] > 0, kind="stable")]


PITFALLS = {
    "repeated": lambda rng: (np.repeat(normal(rng, 100), 5, axis=0), normal(rng, 500)),
    "tiled": lambda rng: (np.tile(normal(rng, 100), (5, 1)), normal(rng, 500)),
    "autocorrelated": lambda rng: (chain(rng, 2000, 0.95, 5), normal(rng, 2000, 5)),
    "metropolis": lambda rng: (metropolis(rng, 2000), normal(rng, 1000)),
    "sorted": lambda rng: (by_first_column(normal(rng, 500)), normal(rng, 500)),
    "sorted by density": lambda rng: (
        by_density(normal(rng, 500, 3)),
        normal(rng, 500, 3),
    ),
    "sorted chain": lambda rng: (by_sign(chain(rng, 2000, 0.5)), normal(rng, 2000)),
    "itself": lambda rng: (normal(rng, 500),) * 2,
    "overlapping": lambda rng: ((pool := normal(rng, 600))[:500], pool[100:]),
    "unequal sizes": lambda rng: (normal(rng, 900), normal(rng, 100)),
}


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("kind", PITFALLS)
def test_samples_of_one_law_score_one_half(kind, classifier, rng):
    accuracy = c2st(*PITFALLS[kind](rng), classifier=classifier, random_state=0)

    assert accuracy == pytest.approx(0.5, abs=0.09)


@pytest.mark.parametrize("kind", ["repeated", "autocorrelated", "metropolis", "itself"])
def test_those_samples_leak_without_groups(kind, rng):
    samples = PITFALLS[kind](rng)

    accuracy = c2st(*samples, classifier=NEAREST, groups=None, random_state=0)

    assert abs(accuracy - 0.5) > 0.12


@pytest.mark.parametrize("kind", ["repeated", "autocorrelated", "sorted"])
def test_grouping_does_not_hide_a_shift(kind, rng):
    draws, reference = PITFALLS[kind](rng)
    draws[:, 0] += 2

    accuracy = c2st(draws, reference, random_state=0)

    assert accuracy == pytest.approx(stats.norm.cdf(1), abs=0.08)


def test_given_groups_keep_near_copies_together(rng):
    labels = rng.permutation(np.repeat(np.arange(100), 5))
    draws = normal(rng, 100)[labels] + 1e-3 * normal(rng, 500)
    reference = normal(rng, 500)

    def accuracy(groups):
        return c2st(draws, reference, classifier=NEAREST, groups=groups, random_state=0)

    assert accuracy("auto") > 0.75
    assert accuracy((labels, None)) == pytest.approx(0.5, abs=0.08)
    assert accuracy(np.r_[labels, 100:600]) == accuracy((labels, None))


@BOTH
def test_constant_samples(classifier):
    ones = np.ones((50, 2))

    assert c2st(ones, 0 * ones, classifier=classifier, random_state=0) == 1
    assert c2st(ones, ones, classifier=classifier, random_state=0) == 0.5


def test_a_constant_column_changes_nothing(rng):
    samples = normal(rng, 150) + 1, normal(rng, 150)
    padded = [np.c_[sample, np.full(150, 3.0)] for sample in samples]

    assert c2st(*padded, random_state=0) == c2st(*samples, random_state=0)


def test_discrete_laws_differ_by_their_frequencies(rng):
    draws, reference = rng.random(600) < 0.8, rng.random(600) < 0.2

    assert c2st(draws, reference, random_state=0) == pytest.approx(0.8, abs=0.05)


def test_a_lost_mode_shows_in_a_reference_arranged_by_mode(rng):
    reference = normal(rng, 600) + np.repeat([[0, 0], [20, 0]], 300, axis=0)

    accuracy = c2st(normal(rng, 600), reference, random_state=0)

    assert accuracy == pytest.approx(0.75, abs=0.05)


def test_a_sample_worth_few_draws_gives_a_warning(rng):
    with pytest.warns(UserWarning, match="about 8 independent draws"):
        c2st(rng.choice(normal(rng, 8), 400), normal(rng, 100), classifier=NEAREST)
    with pytest.warns(UserWarning, match="independent draws"):
        c2st(chain(rng, 100, 0.999), normal(rng, 100), classifier=NEAREST)


@settings(max_examples=2)
@given(st.integers(0, 999))
def test_accuracy_does_not_depend_on_units_and_leaves_inputs_alone(seed):
    rng = np.random.default_rng(seed)
    samples = normal(rng, 300) + 0.7, normal(rng, 300)
    moved = [(sample * [1e6, 1] + [0, 1e4]).astype(np.float32) for sample in samples]
    for sample in (*samples, *moved):
        sample.flags.writeable = False

    expected = c2st(*samples, random_state=seed)

    assert c2st(*moved, random_state=seed) == pytest.approx(expected, abs=0.025)


@pytest.mark.slow
def test_accuracy_does_not_depend_on_n_jobs(rng):
    samples = normal(rng, 300) + 0.5, normal(rng, 300)

    assert c2st(*samples, n_jobs=2, random_state=0) == c2st(*samples, random_state=0)


@pytest.mark.parametrize(
    "classifier",
    [
        SVC(),
        GaussianNB(),
        make_pipeline(RandomForestClassifier(5, min_samples_leaf=10)),
    ],
)
def test_any_classifier_works_and_is_seeded(classifier, rng):
    samples = normal(rng, 200) + np.array([2, 0]), normal(rng, 200)

    first, again = (c2st(*samples, classifier=classifier, random_state=0) for _ in "ab")

    assert first == again == pytest.approx(stats.norm.cdf(1), abs=0.07)


@pytest.mark.slow
def test_sbibm_is_the_published_protocol(rng):
    draws = (5 + 2 * normal(rng, 90, 1)).astype(np.float32)
    reference = (4 + normal(rng, 60, 1)).astype(np.float32)
    points = (np.vstack([reference, draws]) - reference.mean()) / reference.std(ddof=1)
    network = MLPClassifier((10, 10), max_iter=10_000, random_state=1)
    folds = KFold(5, shuffle=True, random_state=1)

    expected = cross_val_score(network, points, np.arange(150) >= 60, cv=folds).mean()

    assert c2st(draws, reference, classifier="sbibm") == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shift", "scale", "best", "tolerance"),
    [(0, 1, 0.5, 0.012), (0.15, 1, 0.594, 0.015), (0, 1.15, 0.621, 0.015)],
)
def test_default_is_near_the_best_possible(shift, scale, best, tolerance, rng):
    draws, reference = rng.normal(size=(2, 10_000, 10))

    accuracy = c2st(shift + scale * draws, reference, random_state=0)

    assert accuracy == pytest.approx(best, abs=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.5, 1.0])
def test_default_finds_a_rotated_banana(spread, rng):
    draws, reference = rng.normal(size=(2, 10_000, 10))
    draws[:, 1] = spread * draws[:, 1] + 0.6 * (draws[:, 0] ** 2 - 1)
    a, b = rng.normal(size=(2, 200_000))
    ratio = stats.norm.pdf(b, 0.6 * (a**2 - 1), spread) / stats.norm.pdf(b)
    rotation = stats.ortho_group.rvs(10, random_state=rng)

    accuracy = c2st(draws @ rotation, reference @ rotation, random_state=0)

    assert accuracy == pytest.approx(1 - np.minimum(ratio, 1).mean() / 2, abs=0.03)


@pytest.mark.slow
def test_default_matches_boosted_trees_on_blurred_two_moons(shared, rng):
    both = np.load(shared / "sbibm/two_moons.npz")["reference_samples"][0]
    draws, reference = both[:5000] + 0.015 * normal(rng, 5000), both[5000:]
    trees = HistGradientBoostingClassifier(random_state=0)
    points, label = np.vstack([draws, reference]), np.arange(10_000) < 5000

    expected = cross_val_score(trees, points, label).mean()

    assert c2st(draws, reference, random_state=0) > expected - 0.015 > 0.57


@BOTH
def test_paired_rows_of_an_exact_posterior_score_one_half(classifier):
    X, y, data = gaussian(0, n_sims=400)

    accuracy = c2st(X, y, data=data, classifier=classifier, random_state=0)

    assert accuracy == pytest.approx(0.5, abs=0.06)


def test_paired_chains_of_an_exact_posterior_score_one_half(rng):
    _, y, data = gaussian(1, n_sims=400)
    X = data[:, None] / 2 + np.sqrt(0.5) * autoregressive(rng, (400, 100, 2), 0.95)

    assert c2st(X, y, data=data, random_state=0) == pytest.approx(0.5, abs=0.06)


def test_paired_test_sees_a_narrow_posterior_without_the_data():
    X, y, _ = gaussian(0, n_sims=300, scale=0.5)

    assert C2STScorer().score(X, y) == pytest.approx(-0.736, abs=0.05)


def test_paired_test_needs_the_data_to_tell_the_prior(rng):
    _, y, data = gaussian(1, n_sims=400)
    X = rng.normal(size=(400, 10, 2))

    assert C2STScorer().score(X, y) > -0.56
    assert C2STScorer().score(X, y, data=data) < -0.62


def test_scorer_matches_the_columns_of_data_frames(rng):
    draws, reference = (
        pd.DataFrame(normal(rng, 100) * [1, 50], columns=["a", "b"]) for _ in "ab"
    )
    scorer = C2STScorer(classifier=LinearDiscriminantAnalysis()).fit(reference)
    arrays = draws.to_numpy(), reference.to_numpy().tolist()

    expected = c2st(*arrays, classifier=scorer.classifier, random_state=0)

    assert scorer.score(draws[["b", "a"]]) == -expected
    with pytest.raises(ValueError, match="columns"):
        scorer.score(draws.rename(columns={"a": "c"}))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"classifier": "forest"}, ValueError, "sbibm"),
        ({"classifier": LogisticRegression}, TypeError, "instance"),
        ({"classifier": Ridge()}, TypeError, "classifier"),
        ({"groups": "chains"}, ValueError, "auto"),
        ({"groups": np.arange(7)}, ValueError, r"20 \+ 20 labels"),
        ({"groups": (np.zeros(20), None)}, ValueError, "at least 2 groups"),
        ({"sample_weight": np.ones(20)}, ValueError, "resample"),
    ],
)
def test_bad_options_are_named(options, error, message, rng):
    with pytest.raises(error, match=message):
        c2st(normal(rng, 20), normal(rng, 20), **options)


def test_too_many_features_are_refused_at_once():
    X, y, _ = gaussian(0, n_sims=20)

    with pytest.raises(ValueError, match="Summarise"):
        c2st(X, y, data=np.zeros((20, 64, 64)))


def test_simulations_of_one_parameter_need_no_last_axis():
    X, y, data = gaussian(0, 30, 10, 1)
    options = {"data": data, "classifier": LogisticRegression(), "random_state": 0}

    assert c2st(X[..., 0], y[:, 0], **options) == c2st(X, y, **options)


def test_chains_are_not_taken_for_simulations(rng):
    with pytest.raises(ValueError, match="chains of one posterior"):
        c2st(rng.normal(size=(4, 50, 2)), normal(rng, 100))
