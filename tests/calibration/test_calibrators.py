"""What every calibrator promises, whatever its map."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib import CoverageCalibrator, EnergyScorer, ScoringRuleCalibrator
from tests.calibration.helpers import coverage, gain
from tests.posteriors import autoregressive, gaussian

X, Y, DATA = gaussian(0, 150, 20, shift=1.0, scale=0.7)
FREE = [None, None]


@pytest.fixture(scope="module", params=[ScoringRuleCalibrator, CoverageCalibrator])
def make(request):
    return partial(request.param, random_state=0)


@parametrize_with_checks(
    [
        ScoringRuleCalibrator(),
        ScoringRuleCalibrator(family="conditional"),
        CoverageCalibrator(),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": (
            "These are importance weights: doubling one adds no evidence, as repeating "
            "its row would, and so leaves the correction more shrunk."
        ),
        "check_fit2d_predict1d": "A 1-D array is one posterior of the one parameter.",
    },
)
@pytest.mark.filterwarnings("ignore:The correction moved")
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@settings(max_examples=6)
@given(factor=st.floats(-6, 6), offset=st.floats(-1e4, 1e4), bounded=st.booleans())
def test_the_correction_does_not_depend_on_units(make, factor, offset, bounded):
    unit, origin = np.array([10**factor, 1]), np.array([0, offset])
    box = np.array([[-8, -8], [8, np.inf]]) * (1 if bounded else np.inf)
    expected = make(bounds=box.T).fit_transform(X, Y)
    calibrator = make(bounds=(box * unit + origin).T)
    found = calibrator.fit_transform(X * unit + origin, Y * unit + origin)
    assert_allclose((found - origin) / unit, expected, atol=2e-3)


def test_float32_in_awkward_units_gives_the_same_correction(make):
    x, y = (np.float32(values * [1e6, 1] + [0, 1e4]) for values in (X, Y))
    found = make(bounds=FREE).fit_transform(x, y)
    expected = make(bounds=FREE).fit_transform(X, Y)
    assert found.dtype == np.float32
    # Rounding to 0.001 makes a few ties, which are broken at random.
    assert np.abs((found - [0, 1e4]) / [1e6, 1] - expected).mean() < 0.005


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e12), (np.float64, 1e30)])
def test_floats_too_large_for_fractions_are_not_taken_for_counts(make, dtype, unit):
    found = make(bounds=FREE).fit_transform(dtype(X * unit), dtype(Y * unit))
    assert_allclose(found / unit, make(bounds=FREE).fit_transform(X, Y), atol=1e-3)


@settings(max_examples=2)
@given(seed=st.integers(0, 1000))
def test_results_do_not_depend_on_n_jobs_and_inputs_are_untouched(make, seed):
    x, y, _ = gaussian(seed, 300, 500, shift=1.0)
    x.flags.writeable = y.flags.writeable = False
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    one, two = (make(bounds=[(-9, 9), None], n_jobs=n).fit(x, y) for n in (1, 2))
    assert_array_equal(one.transform(x), two.transform(x))
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_a_memory_map_and_lists_give_the_same_result(make, tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = make(bounds=FREE).fit_transform(X, Y)
    for x in (np.load(tmp_path / "x.npy", mmap_mode="r"), X.tolist()):
        assert_array_equal(make(bounds=FREE).fit_transform(x, Y.tolist()), expected)


def test_one_posterior_keeps_its_form_and_may_have_more_draws(make):
    calibrator = make(bounds=FREE).fit(X, Y)
    assert_allclose(calibrator.transform(X[3]), calibrator.transform(X)[3])
    many = np.random.default_rng(0).normal(1, 0.7, size=(5000, 2)) * np.sqrt(0.5)
    corrected = calibrator.transform(many)
    assert_allclose(corrected.mean(axis=0), 0, atol=0.25)
    assert_allclose(corrected.std(axis=0), np.sqrt(0.5), rtol=0.3)


def test_a_data_frame_stays_one_and_is_matched_by_name(make):
    x, y = X * [1, 100], pd.DataFrame(Y * [1, 100], columns=["a", "b"])
    calibrator = make(bounds={"b": (-900, 900), "a": None}).fit(x, y)
    frame = pd.DataFrame(x[0], columns=["a", "b"], index=range(5, 25))

    corrected = calibrator.transform(frame[["b", "a"]])

    assert list(corrected.columns) == ["b", "a"]
    assert corrected.index.equals(frame.index)
    assert_allclose(corrected[["a", "b"]], calibrator.transform(x[0]))
    assert calibrator.score(x, y[["b", "a"]]) == calibrator.score(x, y)
    with pytest.raises(ValueError, match=r"must be \['a', 'b'\]"):
        calibrator.transform(frame.rename(columns={"b": "c"}))


def test_labels_that_contradict_the_positions_are_matched_or_refused(make):
    y = pd.DataFrame(Y, columns=["a", "b"])
    fits = [pd.DataFrame(x, columns=["a", "b"]) for x in X]
    swapped = [table[["b", "a"]] for table in fits]
    calibrator = make(bounds=FREE).fit(fits, y)
    expected = calibrator.transform(X)

    assert_allclose(
        [fit[["a", "b"]] for fit in calibrator.transform(swapped)], expected
    )
    assert_allclose(make(bounds=FREE).fit(swapped, y).transform(X), expected)
    assert calibrator.score(swapped, y) == pytest.approx(calibrator.score(X, Y))
    for call in (
        lambda: make().fit([*fits[:-1], swapped[-1]], Y),
        lambda: make(parameter_names=["b", "a"]).fit(X, y),
    ):
        with pytest.raises(ValueError, match=r"must (come in|follow) the order"):
            call()


def test_score_matches_labels_to_names_that_were_given_as_an_argument(make):
    calibrator = make(bounds=FREE, parameter_names=["a", "b"]).fit(X, Y)
    for y in (pd.DataFrame(Y[:, ::-1], columns=["b", "a"]), pd.DataFrame(Y)):
        assert calibrator.score(X, y) == pytest.approx(calibrator.score(X, Y))


@pytest.mark.parametrize(
    ("bounds", "listed"),
    [
        (pd.Series({"w[1]": (-8, 8), "w[0]": (-9, None)}), [(-9, None), (-8, 8)]),
        ({"w": (-9, 9)}, [(-9, 9), (-9, 9)]),
        ({"w[1]": None, "w": (-9, 9)}, [(-9, 9), None]),
        ((-9, None), [(-9, None)]),
    ],
)
def test_bounds_in_other_forms_mean_the_same(make, bounds, listed, tmp_path):
    x, y = X[..., : len(listed)], Y[:, : len(listed)]
    names = dict.fromkeys(["w[0]", "w[1]"][: len(listed)]).keys()
    calibrator = make(bounds=bounds, parameter_names=names).fit(x, y)
    calibrator.save(tmp_path / "file")
    again = calibrator.load(tmp_path / "file").fit(x, y)
    for fitted in (calibrator, again):
        assert_array_equal(fitted.transform(x), make(bounds=listed).fit_transform(x, y))


def test_two_axes_with_one_truth_are_one_parameter(make):
    flat = make(bounds=[None]).fit(X[..., 0], Y[:, 0])
    expected = make(bounds=[None]).fit_transform(X[..., :1], Y[:, :1])[..., 0]
    assert_allclose(flat.transform(X[..., 0]), expected)
    assert_allclose(flat.transform(X[4, :, 0]), expected[4])
    assert flat.transform(X[:, :9, :1]).shape == (150, 9, 1)
    with pytest.raises(ValueError, match=r"X\[\.\.\., None\]"):
        flat.transform(X[:, :9, 0])


@pytest.mark.filterwarnings("error")
def test_a_constant_parameter_stays_and_the_others_are_corrected(make):
    x, y = (np.insert(values, 1, 3.0, axis=-1) for values in (X, Y))
    corrected = make(bounds=[None, (0, 3), None]).fit_transform(x, y)
    assert_array_equal(corrected[..., 1], 3.0)
    assert_allclose(coverage(corrected, y)[[0, 2]], 0.9, atol=0.07)
    assert_array_equal(make().fit_transform(x[..., 1:2], y[:, 1:2]), 3.0)


def test_counts_stay_whole_and_inside_their_bounds(make):
    rng = np.random.default_rng(0)
    chance = rng.uniform(size=(600, 1, 1))
    x, y = rng.binomial(10, chance**1.5, (600, 30, 1)), rng.binomial(10, chance[:, 0])
    corrected = make(bounds=[(0, 10)]).fit(x[:300], y[:300]).transform(x[300:])
    assert set(np.unique(corrected)) == set(range(11))
    assert gain(corrected, x[300:], y[300:]) > 0.1


def test_a_slow_but_correct_chain_comes_to_no_harm(make):
    rng = np.random.default_rng(0)
    x, y = autoregressive(rng, (900, 300, 1), 0.9), rng.normal(size=(900, 1))
    corrected = make(bounds=[None]).fit(x[:400], y[:400]).transform(x[400:])
    assert gain(corrected, x[400:], y[400:]) > -0.015


@pytest.mark.parametrize("wild", [1e4, 1e12])
def test_one_wild_draw_does_not_spoil_the_other_rows(make, wild):
    found = make(bounds=FREE).fit(with_value(X, (3, 0, 0), wild), Y).transform(X)
    assert np.abs(found - make(bounds=FREE).fit_transform(X, Y)).mean() < 0.04


def uniform_and_narrow(dtype=float):
    rng = np.random.default_rng(0)
    x = rng.uniform(-0.1, 0.1, size=(300, 1, 1)) * 0.4
    x = x + rng.uniform(-0.06, 0.06, size=(300, 40, 1))
    return x.astype(dtype), rng.uniform(-0.1, 0.1, size=(300, 1)).astype(dtype)


@pytest.mark.filterwarnings("error", "ignore:A fault remains")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_draw_leaves_the_bounds_even_if_some_lie_on_them(make, dtype):
    x, y = uniform_and_narrow(dtype)
    x[0, :3], y[1] = -0.1, 0.1
    corrected = make(bounds=[(-0.1, 0.1)]).fit_transform(x, y)
    assert np.abs(corrected[1:].astype(float)).max() < 0.1
    assert np.abs(corrected[0]).max() <= dtype(0.1)
    assert coverage(corrected, y) > coverage(x, y) + 0.15


def test_without_bounds_a_warning_tells_of_draws_that_leave_the_range(make):
    x, y = uniform_and_narrow()
    calibrator = make(parameter_names=["rho"]).fit(x, y)
    with pytest.warns(UserWarning, match=r"draws of rho outside .* bounds="):
        calibrator.transform(x)


@pytest.mark.filterwarnings("error")
def test_widening_an_unbounded_parameter_gives_no_warning(make):
    make().fit_transform(*gaussian(0, 1000, 20, scale=0.5)[:2])


def test_weights_turn_simulations_from_a_proposal_into_those_from_the_prior(make):
    rng = np.random.default_rng(0)
    y = rng.normal(0.7, 1.2, size=(3000, 1))
    x = rng.normal((y + rng.normal(size=y.shape))[:, None] / 2, 0.5**0.5, (3000, 20, 1))
    weight = np.exp(((y[:, 0] - 0.7) / 1.2) ** 2 / 2 - y[:, 0] ** 2 / 2)

    def moved(sample_weight):
        calibrator = make(bounds=[None]).fit(x, y, sample_weight)
        return np.mean(calibrator.transform(x) - x)

    assert moved(None) > 0.25
    assert moved(weight) == pytest.approx(0, abs=0.06)
    assert moved(1e-200 * weight) == pytest.approx(moved(weight), abs=1e-6)


def test_rows_of_zero_weight_do_not_count(make):
    x, y = np.concatenate([X, X + 9]), np.concatenate([Y, Y])
    weighted = make(bounds=FREE).fit(x, y, np.repeat([1, 0], 150))
    assert_allclose(weighted.transform(X), make(bounds=FREE).fit_transform(X, Y))


def test_score_is_that_of_the_energy_scorer_on_the_corrected_draws(make):
    calibrator, weight = make(bounds=[(-9, 9), None]).fit(X, Y), np.arange(150)
    expected = EnergyScorer().score(calibrator.transform(X), Y, sample_weight=weight)
    assert calibrator.score(X, Y, weight) == pytest.approx(expected)


def with_value(array, where, value):
    array = array.copy()
    array[where] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (with_value(X, (17, 2, 1), np.nan), Y, {}, "NaN .* simulation 17"),
        (X, with_value(Y, 4, np.inf), {}, "y contains .* simulation 4"),
        (X.swapaxes(0, 1), Y, {}, r"\(20, 150, 2\) and \(150, 2\).*swapaxes\(0, 1\)"),
        (X, Y[:-1], {}, "same n_sims"),
        (X[:1], Y[:1], {}, "At least 2 simulations"),
        (X[:, :1], Y, {}, "more draws"),
        (with_value(X, (8, 0, 1), 50), Y, {"bounds": [None, (-9, 9)]}, "50 in row 8"),
        (X, Y, {"bounds": [(0, None), None]}, r"y has theta\[0\]"),
        (X, Y, {"bounds": (0, 1)}, "pair"),
        (X, Y, {"bounds": {"tau": (0, 1)}}, r"bounds names \['tau'\]"),
        (X, Y, {"parameter_names": ["a"]}, "one name for each"),
    ],
)
def test_bad_input_to_fit_is_named(make, x, y, options, message):
    calibrator = make(**options)
    with pytest.raises(ValueError, match=message):
        calibrator.fit(x, y)
    with pytest.raises(NotFittedError):
        calibrator.transform(X)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[..., :1], "fit saw 2 parameters"),
        (X[0].T, r"swapaxes\(-2, -1\)"),
        (X[0, 0], "fit saw 2 parameters"),
        (X[0, :1], "at least 2 draws"),
        (with_value(X[0], 3, np.nan), "draw 3"),
        (X + 20, "outside its bounds"),
    ],
)
def test_bad_input_to_transform_is_named(make, x, message):
    with pytest.raises(ValueError, match=message):
        make(bounds=[(-9, 9), None]).fit(X, Y).transform(x)


def test_a_fit_that_fails_leaves_the_last_one_whole():
    calibrator = ScoringRuleCalibrator(family="conditional", bounds=FREE).fit(X, Y)
    expected = calibrator.transform(X)
    with pytest.raises(ValueError, match="data must have one row"):
        calibrator.fit(X[:, :9] + 5, Y, data=DATA[:9])
    assert_array_equal(calibrator.transform(X), expected)


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_over_a_pipeline_picks_the_better_family(routing):
    x, y, _ = gaussian(0, 150, 20, shift=1.0, scale=0.3)
    pipeline = make_pipeline(
        ScoringRuleCalibrator(bounds=FREE, random_state=0), EnergyScorer()
    )
    grid = {"scoringrulecalibrator__family": ["shift", "diagonal"]}
    with config_context(enable_metadata_routing=routing, transform_output="pandas"):
        search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(x, y)
    assert search.best_index_ == 1


def test_routing_carries_weights_to_fit_and_score(make):
    weight, calibrator = np.exp(Y[:, 0]), make(bounds=FREE)
    with config_context(enable_metadata_routing=True):
        found = cross_val_score(
            calibrator,
            X,
            Y,
            cv=2,
            params={"sample_weight": weight},
            error_score="raise",
        )
    expected = [
        calibrator.fit(X[a], Y[a], weight[a]).score(X[b], Y[b], weight[b])
        for a, b in KFold(2).split(X)
    ]
    assert_allclose(found, expected)
