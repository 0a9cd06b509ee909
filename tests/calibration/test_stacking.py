import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binom, norm
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from skcalib import EnergyScorer, ScoringRuleCalibrator, StackingCalibrator, compare
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._stacking.kernel_score import kernel_losses
from skcalib.calibration._stacking.weights import LogScore, stacking_weights
from tests.posteriors import autoregressive

pytestmark = pytest.mark.filterwarnings("ignore:A fault remains")
MASSES = [0.3, 0.7, 0]
NAMES = ["a", "b"]


def two_modes(n_sims, n_params=2, lengths=(12, 12, 12), left=0.3):
    """Return a method for each mode and a useless one, y, and their log densities."""
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(n_sims, 1, n_params))
    centre[..., 0] = 1 + np.abs(centre[..., 0])
    mirror = centre * np.r_[-1, np.ones(n_params - 1)]
    is_left = rng.permutation(n_sims)[:, None] < left * n_sims
    y = rng.normal(np.where(is_left, mirror[:, 0], centre[:, 0]), 0.2)
    laws = {"left": (mirror, 0.2), "right": (centre, 0.2), "wide": (0, 2)}
    X = {
        key: rng.normal(*law, (n_sims, n, n_params))
        for (key, law), n in zip(laws.items(), lengths, strict=True)
    }
    log_prob = {
        k: norm.logpdf(y[:, None], *v).sum(axis=(1, 2)) for k, v in laws.items()
    }
    return X, y, log_prob


def fit(X, y, **params):
    return StackingCalibrator(random_state=0).fit(X, y, **params)


def rank(X, y, **params):
    return compare(X, y, random_state=0, **params)


def gap(first, second, y):
    """Return the mean loss of the second over the first, in standard errors."""
    losses = kernel_losses([first, second], y, np.random.default_rng(0))
    gaps = losses[:, 1, 1] - losses[:, 0, 0]
    return gaps.mean() / gaps.std() * np.sqrt(len(y))


def dataset(draws, rows=slice(None), names=NAMES):
    variables = {n: (("sim", "draw"), draws[..., NAMES.index(n)]) for n in names}
    return xr.Dataset(variables, {"sim": np.arange(len(draws))}).isel(sim=rows)


def table(y):
    return pd.DataFrame(y, columns=NAMES).rename_axis("sim")


X, Y, LOG_PROB = two_modes(60)
ARRAY = np.stack(list(X.values()), axis=1)


@pytest.fixture(scope="module")
def stack():
    return fit(X, table(Y))


@pytest.mark.parametrize("n_params", [1, 10, pytest.param(50, marks=pytest.mark.slow)])
@pytest.mark.parametrize("densities", [False, True])
def test_weights_are_the_masses_of_the_modes(n_params, densities):
    X, y, log_prob = two_modes(600, n_params, (30, 60, 20))
    stack = fit(X, y, log_prob_true=log_prob if densities else None)

    assert_allclose(stack.weights_, MASSES, atol=0.05)
    assert stack.report_.gain > 5 * stack.report_.stderr
    assert "the best single method." in str(stack.report_)


@pytest.mark.parametrize("densities", [False, True])
def test_importance_weights_restore_the_masses(densities):
    X, y, log_prob = two_modes(600, left=0.6)
    weight = np.where(y[:, 0] < 0, 0.3 / 0.6, 0.7 / 0.4)
    weight[0], y[0], log_prob["left"][0] = 0, 1e9, np.inf
    log_prob = log_prob if densities else None
    stack = fit(X, y, sample_weight=weight, log_prob_true=log_prob)
    assert_allclose(stack.weights_, MASSES, atol=0.05)


def test_log_weights_have_their_closed_form_on_disjoint_supports():
    log_prob = np.where(np.eye(3)[[0] * 3 + [1] * 7], -900.0, -np.inf)
    expected = (np.array([3, 7, 0]) + 1 / 3) / 11
    assert_allclose(LogScore(log_prob).best_weights(np.ones(10)), expected, atol=1e-6)


def test_a_mixtures_loss_is_that_of_its_draws():
    rng = np.random.default_rng(0)
    left, right = (rng.normal(mode, size=(1500, 24, 1)) for mode in (-1, 1))
    mixed = rng.normal(rng.choice([-1, 1], (1500, 24, 1), p=[0.3, 0.7]))
    losses = kernel_losses([left, right, mixed], rng.normal(size=(1500, 1)), rng)
    w = np.array([0.3, 0.7, 0])
    gaps = w @ losses @ w - losses[:, 2, 2]
    assert abs(gaps.mean()) < 4 * gaps.std() / np.sqrt(1500)


@pytest.mark.parametrize("n_params", [1, 3])
def test_few_draws_and_chains_are_not_held_against_a_method(n_params):
    rng = np.random.default_rng(0)
    y, many = rng.normal(size=(1000, n_params)), rng.normal(size=(1000, 60, n_params))
    assert abs(gap(many, rng.normal(size=(1000, 6, n_params)), y)) < 4
    assert abs(gap(many, autoregressive(rng, (1000, 100, n_params), 0.8), y)) < 4


def test_the_score_sees_a_ridge_and_one_scale_among_many():
    rng = np.random.default_rng(0)
    y, exact, other = (3 * rng.normal(size=(300, n, 10)) for n in (1, 100, 100))

    def ridge(z, width):
        return z - (1 - width) * z.mean(axis=-1, keepdims=True)

    assert gap(exact, other * np.r_[0.3, np.ones(9)], y[:, 0]) > 4
    assert gap(ridge(exact, 0.02), ridge(other, 0.1), ridge(y[:, 0], 0.02)) > 4


def test_constants_counts_and_collapsed_methods_do_not_spoil_the_weights():
    rng = np.random.default_rng(0)
    values = np.dstack([rng.poisson(0.5, (300, 41)), np.full((300, 41), 0.1)])
    y, exact = values[:, 0], values[:, 1:]
    point = np.broadcast_to([1, 0.1], exact.shape)
    assert stacking_weights([point, exact, exact * 1e9], y, np.ones(300), rng)[1] > 0.9


def test_a_mixture_that_gains_nothing_is_held_back():
    rng = np.random.default_rng(0)
    y, exact = rng.normal(size=(200, 1)), rng.normal(size=(200, 20, 1))
    log_prob = np.column_stack([norm.logpdf(y, 50), norm.logpdf(y)])
    X = {"off": exact + 50, "exact": exact}
    stack = fit(X, y, log_prob_true=log_prob)

    assert_array_equal(stack.weights_, [0, 1])
    assert "used alone" in str(stack.report_)
    assert_array_equal(stack.transform(X), exact)


def test_a_fault_that_no_mixture_mends_is_reported():
    with pytest.warns(CorrectionWarning, match="intervals hold the truth"):
        fit({"left": X["left"], "again": X["left"] - 0.1}, Y)


def test_densities_that_contradict_the_draws_are_doubted():
    X, y, log_prob = two_modes(200)
    log_prob["wide"] += 1000
    assert "normalised" in str(fit(X, y, log_prob_true=log_prob).report_)


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [((50, 50, 50), 50), ((20, 400, 400), 20), ((300, 400, 300), 400)],
)
def test_draws_do_not_repeat_and_pick_their_methods_independently(lengths, expected):
    stack = fit(X, Y)
    stack.weights_ = np.array(MASSES)
    new = two_modes(200, lengths=lengths)[0]
    new["left"] -= 100
    mixed = stack.transform(new)

    assert mixed.shape == (200, expected, 2)
    assert np.diff(np.sort(mixed[..., 1]), axis=1).all()
    counts, law = np.sum(mixed[..., 0] < -50, axis=1), binom(expected, 0.3)
    assert abs(counts.mean() - law.mean()) < 4 * law.std() / np.sqrt(200)
    assert counts.std() == pytest.approx(law.std(), rel=0.25)
    assert_array_equal(stack.transform({k: v[7] for k, v in new.items()}), mixed[7])


def test_units_do_not_matter(stack):
    units = np.array([1e-30, 1e20])
    scaled = fit(ARRAY * units, Y * units)
    assert_allclose(scaled.weights_, stack.weights_, atol=1e-5)
    assert_allclose(scaled.transform(ARRAY * units) / units, stack.transform(X))


def test_every_form_of_the_methods_gives_one_result(stack):
    turned = dict(reversed(X.items()))
    rows = [{key: v[i] for key, v in turned.items()} for i in range(60)]
    labelled = xr.concat([dataset(v) for v in turned.values()], "method")
    expected = stack.score(X, Y)
    for form in (ARRAY, turned, rows, labelled.assign_coords(method=list(turned))):
        assert stack.score(form, table(Y)) == expected
        assert EnergyScorer()(stack, form, table(Y)[["b", "a"]]) == expected
    assert_array_equal(stack.transform(rows), stack.transform(X))


def test_labels_of_rows_parameters_and_densities_are_matched():
    back = slice(None, None, -1)
    mixed = X | {"right": dataset(X["right"], back, ["b", "a"])}
    frame = pd.DataFrame(LOG_PROB).rename_axis("sim").iloc[back, back]
    assert_array_equal(fit(mixed, table(Y)).weights_, fit(X, Y).weights_)
    expected = fit(X, Y, log_prob_true=LOG_PROB).weights_
    for log_prob in (frame, dict(frame.items())):
        assert_allclose(fit(mixed, table(Y), log_prob_true=log_prob).weights_, expected)
    with pytest.raises(ValueError, match="as_draws first"):
        StackingCalibrator().fit_transform(mixed, table(Y))


def test_methods_must_agree_where_the_truth_has_no_labels(stack):
    orders = {"left": NAMES, "right": NAMES[::-1], "wide": NAMES}
    frames = {
        key: [pd.DataFrame(v, columns=NAMES)[orders[key]] for v in X[key]] for key in X
    }
    with pytest.warns(UserWarning, match="y has no names"):
        assert_array_equal(fit(frames, Y).weights_, stack.weights_)
    with pytest.raises(ValueError, match="in one order"):
        fit(X, Y).transform({key: fits[0] for key, fits in frames.items()})
    crossed = {key: dataset(v) for key, v in X.items()}
    crossed["wide"] = dataset(X["wide"], slice(None, None, -1))
    with pytest.raises(ValueError, match="another order"):
        stack.transform(crossed)
    with pytest.raises(ValueError, match="another order"):
        fit(crossed, dict(zip(NAMES, Y.T, strict=True)))


def test_the_result_has_the_container_of_its_input(stack):
    one = {key: pd.DataFrame(v[3], columns=NAMES) for key, v in X.items()}
    one["left"] = one["left"][["b", "a"]]
    expected = stack.transform(X)
    assert list(stack.transform(one)) == ["b", "a"]
    assert_array_equal(stack.transform(one)[NAMES], expected[3])
    many = stack.transform({key: dataset(v) for key, v in X.items()})
    assert_array_equal(many.b, expected[..., 1])
    ragged = stack.transform({key: [v[0], v[1, :7]] for key, v in X.items()})
    assert [len(draws) for draws in ragged] == [12, 7]


def test_one_parameter_may_drop_its_axis():
    flat = {key: v[..., 0] for key, v in X.items()}
    stack = fit(flat, Y[:, 0])
    mixed = stack.transform(flat)
    assert_array_equal(mixed, stack.transform(ARRAY[..., :1])[..., 0])
    assert_array_equal(mixed[2], stack.transform({k: v[2] for k, v in flat.items()}))
    with pytest.raises(ValueError, match=r"X\[\.\.\., None\]"):
        stack.transform({key: v[:, :5] for key, v in flat.items()})


def test_copies_give_the_same_draws(stack, tmp_path):
    stack.save(tmp_path / "stack")
    loaded = StackingCalibrator.load(tmp_path / "stack")
    ARRAY.flags.writeable = False
    one = {key: pd.DataFrame(v[0], columns=NAMES)[["b", "a"]] for key, v in X.items()}
    for copy in (
        loaded,
        pickle.loads(pickle.dumps(stack)),
        clone(stack).fit(X, table(Y)),
    ):
        assert_array_equal(copy.transform(ARRAY), stack.transform(X))
        assert copy.transform(one).equals(stack.transform(one))
        assert copy.report_ == stack.report_


def test_cross_validation_and_pipelines():
    stack = StackingCalibrator(random_state=0)
    options = {"cv": 2, "error_score": "raise"}
    params = {"log_prob_true": pd.DataFrame(LOG_PROB).to_numpy()}
    scores = cross_val_score(stack, ARRAY, Y, params=params, **options)
    rows = [{key: v[i] for key, v in X.items()} for i in range(60)]
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(stack, rows, Y, params=params, **options)
    assert_allclose(routed, scores)
    pipeline = make_pipeline(
        stack, ScoringRuleCalibrator(family="shift", random_state=0)
    )
    assert pipeline.fit(X, Y).transform(X).shape == (60, 12, 2)


@pytest.mark.parametrize(
    ("draws", "params", "message"),
    [
        (X["left"], {}, "n_methods"),
        ({"left": X["left"]}, {}, "at least 2 methods"),
        (X | {"wide": X["wide"][1:]}, {}, "In method 'wide'.*same n_sims"),
        (X | {"wide": X["wide"][:, :3]}, {}, "more draws"),
        (dataset(X["left"]), {}, "labelled Dataset"),
        (X, {"log_prob_true": {"left": Y[:, 0]}}, "must hold the methods"),
        (X, {"log_prob_true": table(Y)}, "must hold the methods"),
        (X, {"log_prob_true": np.full((60, 3), -np.inf)}, "for every method"),
        (X, {"sample_weight": np.arange(60) < 2}, "positive sample_weight"),
    ],
)
@pytest.mark.parametrize("call", [fit, rank])
def test_bad_input_is_named(call, draws, params, message):
    with pytest.raises(ValueError, match=message):
        call(draws, Y, **params)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (X | {"other": X["left"]}, "must hold the methods"),
        (ARRAY[0], "For one posterior"),
        (ARRAY[:, :2], "second axis"),
        (X | {"wide": X["wide"][0]}, "same simulations"),
        (X | {"wide": X["wide"] * np.nan}, "'wide'.*NaN"),
        (X | {"wide": X["wide"][..., :1]}, "n_draws, 2"),
    ],
)
def test_transform_names_bad_input(stack, draws, message):
    with pytest.raises(ValueError, match=message):
        stack.transform(draws)


def test_compare_ranks_by_the_log_score_with_its_closed_form():
    rng = np.random.default_rng(0)
    y, shifts = rng.normal(size=400), {"<far>": 1.0, "exact": 0.0}
    X = {key: rng.normal(shift, size=(400, 20)) for key, shift in shifts.items()}
    log_prob = {key: norm.logpdf(y, shift) for key, shift in shifts.items()}
    result = rank(X, y, log_prob_true=log_prob, alpha=0.005)
    frame = result.to_frame()

    assert result.ranking == list(frame.index) == ["exact", "<far>"]
    far = frame.loc["<far>"]
    assert far["difference"] == pytest.approx(y.mean() - 0.5)
    assert far["stderr"] == pytest.approx(y.std(ddof=1) / 20)
    assert (far["worse"], far["passed"], far["finding"]) == (True, False, "bias")
    assert "'exact' is clearly the best" in str(result)
    assert "<far>" not in result._repr_html_()


def test_compare_puts_a_density_of_zero_last():
    log_prob = {"left": np.r_[-np.inf, np.ones(59)], "wide": np.zeros(60)}
    result = rank({key: X[key] for key in log_prob}, Y, log_prob_true=log_prob)
    assert (result.best, result.worse.tolist()) == ("wide", [False, True])


@pytest.mark.slow
def test_compare_seldom_separates_equal_methods(monkeypatch):
    # Each method's own report takes most of the time, and has no part in the ranking.
    monkeypatch.setattr(
        "skcalib.calibration._stacking.comparison.diagnose", lambda *_, **__: None
    )
    separated = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        X = {n: rng.normal(size=(100, n, 2)) for n in (8, 30, 200)}
        separated += rank(X, rng.normal(size=(100, 2)), alpha=0.1).worse.any()
    assert separated <= binom(150, 0.1).isf(1e-3)


def test_parameter_names_rename_every_method():
    labelled = {key: dataset(v) for key, v in X.items()}
    reports = rank(labelled, table(Y), parameter_names=["u", "v"]).reports
    assert all(report.parameter_names == ["u", "v"] for report in reports.values())
    stack = StackingCalibrator(parameter_names=["u", "v"], random_state=0)
    assert stack.fit(X, table(Y)).score(X, table(Y)) == stack.score(X, Y)


def test_heavy_importance_weights_are_reported():
    weight = np.arange(1, 61) ** -1.5
    assert "heavy tail" in str(rank(X, Y, sample_weight=weight))
