"""What goes into ``transform`` comes out, with the values that arrays would get."""

import pickle
import warnings
from collections import OrderedDict
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skcalib import CoverageCalibrator, ScoringRuleCalibrator, as_draws, calibrate
from tests.interop.helpers import assert_same
from tests.trees import from_datasets

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["mu", "b[0]", "b[1]"]
_rng = np.random.default_rng(0)
Y = _rng.normal(size=(100, 3)) * [1, 3, 9]
X = Y[:, None] + [1, 3, 9] * (
    1 + _rng.normal(size=(100, 1, 3)) + 0.5 * _rng.normal(size=(100, 20, 3))
)
EXTRA = _rng.normal(size=20)
each_kind = pytest.mark.parametrize("kind", [ScoringRuleCalibrator, CoverageCalibrator])


@cache
def fitted(kind=ScoringRuleCalibrator, names=tuple(NAMES)):
    bounds = [(None, None)] * 3
    return kind(parameter_names=names, bounds=bounds, random_state=0).fit(X, Y)


def as_dict(fit, **more):
    return {"b": fit[..., 1:], **more, "mu": fit[..., 0]}


def stan(fit, library=pd, **more):
    columns = {"lp__": EXTRA[: len(fit)], "b.2": fit[:, 2], "b.1": fit[:, 1]}
    return library.DataFrame(columns | {"mu": fit[:, 0]} | more)


def dataset(fit, **more):
    fit, dims = fit.reshape(2, 10, 3), ("chain", "draw")
    held = {
        "b": ((*dims, "site"), fit[..., 1:], {"units": "m"}),
        "mu": (dims, fit[..., 0]),
    }
    held |= {name: (dims, values.reshape(2, 10)) for name, values in more.items()}
    coords = {"chain": [3, 4], "draw": np.arange(100, 110), "site": ["north", "east"]}
    return xr.Dataset(held, coords, {"library": "a sampler"})


def groups(fit):
    stats = dataset(X[9], diverging=EXTRA > 1)[["diverging"]]
    return {"posterior": dataset(fit), "prior": dataset(X[8]), "sample_stats": stats}


def tree(**groups):
    return xr.DataTree.from_dict(groups)


FORMS = {
    "dict": lambda fit: OrderedDict(as_dict(fit, diverging=EXTRA > 1)),
    "mixed precision": lambda fit: as_dict(fit) | {"mu": np.float32(fit[:, 0])},
    "dict of pandas": lambda fit: {
        "mu": pd.Series(fit[:, 0], name="m"),
        "b": pd.DataFrame(fit[:, 1:]),
    },
    "index": lambda fit: stan(fit).set_index(np.arange(20)[::-1] // 2),
    "levels": lambda fit: pd.DataFrame(
        fit, columns=pd.MultiIndex.from_tuples([("mu", ""), ("b", 0), ("b", 1)])
    ),
    "lazy": lambda fit: stan(fit, pl).lazy(),
    "extract": lambda fit: dataset(fit).stack(sample=("chain", "draw")),
    "tree": lambda fit: tree(**groups(fit)),
    "node": lambda fit: tree(**groups(fit))["posterior"],
    "tuple": lambda fit: (stan(fit), stan(fit)),
}


@each_kind
@pytest.mark.parametrize("form", FORMS)
def test_a_container_keeps_its_form_and_bookkeeping_needs_no_warning(kind, form):
    make, calibrator = FORMS[form], fitted(kind)
    fit = np.float32(X[0]).astype(float)
    corrected = calibrator.transform(fit)

    assert np.abs(corrected - fit).mean() > 1
    assert_same(calibrator.transform(make(fit)), make(corrected))


@pytest.mark.parametrize(
    ("make", "stale"),
    [
        (lambda fit: as_dict(fit, gap=EXTRA), "gap"),
        (lambda fit: stan(fit, **{"rep.1": EXTRA, "rep.2": EXTRA}), "rep"),
        (lambda fit: stan(fit, pl, gap=EXTRA), "gap"),
        (lambda fit: dataset(fit, gap=EXTRA, mu_log__=EXTRA), "gap, mu_log__"),
        (
            lambda fit: tree(**groups(fit), log_likelihood=dataset(X[7])),
            "log_likelihood",
        ),
        (lambda fit: as_dict(np.c_[fit, EXTRA]), "part of b"),
        (
            lambda fit: xr.DataArray(
                np.c_[EXTRA, fit], {"param": ["gap", *NAMES]}, ("draw", "param")
            ),
            "gap",
        ),
    ],
)
def test_other_variables_are_kept_and_named_as_stale(make, stale):
    with pytest.warns(UserWarning, match=f"as it came: {stale}\\. .* stale") as said:
        corrected = fitted().transform(make(X[0]))

    assert_same(corrected, make(fitted().transform(X[0])))
    assert [warning.filename for warning in said] == [__file__]


@pytest.mark.peers
@pytest.mark.newest
def test_inference_data_keeps_its_groups():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = from_datasets(**groups(X[0]), warmup_posterior=dataset(X[5]))
    given.attrs = {"run": 1}

    corrected = fitted().transform(given)

    assert (type(corrected), corrected.attrs) == (type(given), {"run": 1})
    assert list(corrected) == list(given)
    for group in {*given} - {"posterior"}:
        assert_same(corrected[group], given[group])
    assert_allclose(corrected["posterior"]["b"], dataset(fitted().transform(X[0]))["b"])
    assert_array_equal(given["posterior"]["b"], dataset(X[0])["b"])


@pytest.mark.parametrize("library", [pd, pl])
def test_the_mean_row_of_stan_is_no_draw_and_follows_the_draws(library):
    def make(fit):
        marks = np.r_[0, EXTRA[1:]]
        rows = np.vstack([fit.mean(axis=0), fit])
        return stan(rows, library, log_p__=marks, log_g__=marks)

    assert_same(fitted().transform(make(X[0, 1:])), make(fitted().transform(X[0, 1:])))


def test_a_lazy_frame_is_collected_once():
    rng = np.random.default_rng(0)
    shuffled = (
        stan(X[0], pl).lazy().map_batches(lambda frame: frame[rng.permutation(20)])
    )

    corrected = fitted().transform(shuffled).collect()

    wanted = stan(fitted().transform(X[0]), pl)
    assert_same(corrected.sort("lp__"), wanted.sort("lp__"))


def test_every_row_that_repeats_a_draw_is_corrected_alike():
    calibrator = ScoringRuleCalibrator(random_state=0).fit(X[..., :1], {"mu": Y[:, 0]})
    wanted = np.c_[calibrator.transform(X[0, :, :1]), X[0, :, 1:]]

    with pytest.warns(UserWarning, match="came: b"):
        corrected = calibrator.transform(dataset(X[0]).to_dataframe())

    assert_same(corrected, dataset(wanted).to_dataframe())


@each_kind
@pytest.mark.parametrize("make", [as_dict, stan, np.array])
def test_fits_of_unequal_length_keep_every_draw(kind, make):
    fits = [X[0], X[1, :7], X[2]]

    corrected = fitted(kind).transform(make(fit) for fit in fits)

    assert_same(corrected, [make(fitted(kind).transform(fit)) for fit in fits])


def test_whole_numbers_keep_their_type():
    counts, truth = np.int32(X[..., 2]), np.int32(Y[:, 2])
    calibrator = ScoringRuleCalibrator(bounds=(None, None), random_state=0)
    calibrator.fit({"n": counts}, {"n": truth})

    corrected = calibrator.transform({"n": counts[0]})

    wanted = calibrator.transform(counts[0, :, None])[:, 0]
    assert_same(corrected, {"n": np.int32(wanted)})


def test_a_table_of_one_parameter_is_read_as_in_fit():
    def wide(draws, library):
        columns = {f"draw {j}": column for j, column in enumerate(draws.T)}
        return library.DataFrame({"sim": np.arange(100)} | columns)

    calibrator = ScoringRuleCalibrator(bounds=(None, None), random_state=0)
    calibrator.fit(X[..., 0], {"mu": Y[:, 0]})
    corrected = calibrator.transform(X[..., 0])

    for make in (
        lambda draws: wide(draws, pd),
        lambda draws: wide(draws, pl),
        lambda draws: xr.DataArray(draws, dims=("run", "member")),
        lambda draws: pd.DataFrame({"lp__": EXTRA, "mu": draws[0]}),
    ):
        assert_same(calibrator.transform(make(X[..., 0])), make(corrected))
    calibrator = CoverageCalibrator(bounds=(None, None), random_state=0).fit(
        X[..., 0], Y[:, 0]
    )
    labelled = xr.DataArray(X[..., 0], dims=("sim", "draw"))
    assert calibrator.predict_interval(labelled).shape == (100, 2)


def test_a_list_that_the_first_release_stacked_still_gives_an_array():
    tables = [pd.DataFrame(fit, columns=NAMES) for fit in X[:3]]
    arrays = [xr.DataArray(t, dims=("draw", "param")) for t in tables]

    for calibrator in (fitted(), fitted(names=None)):
        wanted = calibrator.transform(X[:3])
        for fits in (tables, arrays, [pd.DataFrame(fit) for fit in X[:3]]):
            assert_same(calibrator.transform(fits), wanted)
        rows = [row for _, row in tables[0].iterrows()]
        assert_same(calibrator.transform(rows), wanted[0])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (as_dict(X[0], log_weights=EXTRA), "weighted by 'log_weights'"),
        ([stan(X[0], log_weight=EXTRA)] * 2, "weighted by 'log_weight'"),
        (stan(X[0]).set_index("mu"), "reset_index"),
        (as_dict(np.ma.masked_greater(X[0], X[0].mean())), "NaN"),
        (as_dict(X[0]) | {"mu": ["a"] * 20}, r"X\['mu'\] must hold numbers"),
        ([as_dict(X[0]), as_dict(X[1, :5] * np.nan)], "In simulation 1"),
        ({"mu": X[0, :, 0]}, r"\['b'\] cannot be found"),
        (tree(prior=dataset(X[0])), "'posterior' group"),
    ],
)
def test_what_cannot_come_back_is_refused_with_the_cause(given, cause):
    with pytest.raises(ValueError, match=cause):
        fitted().transform(given)


def test_fit_transform_keeps_the_labels_that_pair_the_simulations():
    fits = {f"run{i}": as_dict(X[i]) for i in reversed(range(100))}
    truth = as_dict(Y, sim=[f"run{i}" for i in range(100)])
    calibrator = CoverageCalibrator(bounds=[(None, None)] * 3, random_state=0)

    corrected = calibrator.fit_transform(fits, truth)

    wanted = calibrator.transform(as_draws(fits, truth)[0])
    assert_array_equal(as_draws(corrected, truth)[0], wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"parameters": "b"},
        pytest.param(
            {"family": "conditional", "proposal": "prior"}, marks=pytest.mark.slow
        ),
    ],
)
def test_the_result_of_calibrate_goes_back_into_the_fit(options):
    def sampler(data, rng):
        return rng.normal(np.add(data, [0, 1, 1]), 0.5, size=(20, 3))

    observed = np.array([0.3, 0.0, 1.0])
    fit = sampler(observed, np.random.default_rng(0))
    assert fit[:, 0].min() < 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = calibrate(
            observed,
            {"mu": stats.uniform(0, 3), "b": stats.norm([0, 0], 3)},
            lambda theta, rng: rng.normal(theta, 0.5),
            sampler,
            n_simulations=60,
            observed_draws=stan(fit),
            progress=False,
            random_state=0,
            **options,
        )
        result = pickle.loads(pickle.dumps(result))

    assert np.all(result.draws[:, 1:] != fit[:, 1:])
    for make in (np.array, as_dict, stan, FORMS["tree"]):
        with pytest.warns(UserWarning, match="outside the prior's support"):
            assert_same(result.transform(make(fit)), make(result.draws))
    for truth in (stan(fit[:1], pl), xr.DataArray(fit[0, ::-1], {"p": NAMES[::-1]})):
        assert_array_equal(result.plot(truth=truth).truth[-2:], fit[0, 1:])
    posterior = result.to_xarray()
    assert posterior["b"].dims == ("chain", "draw", "b_dim_0")
    assert_array_equal(as_draws(posterior, parameter_names=NAMES), result.draws)
    with pytest.raises(ValueError, match="must be one fit"):
        result.transform(as_dict(fit.reshape(2, 10, 3)))
