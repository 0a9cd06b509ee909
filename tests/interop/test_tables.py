"""What a table holds beside its parameters, in pandas and in polars."""

import io
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import (
    CoverageCalibrator,
    MisspecificationTest,
    Simulations,
    as_draws,
    diagnose,
    metrics,
    simulate,
    surrogates,
)
from tests.posteriors import gaussian

X, Y, DATA = gaussian(0, 40, 10)
each_library = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def table(values, library=pd, **more):
    return library.DataFrame({"a": values[:, 0], "b": values[:, 1], **more})


@each_library
def test_a_saved_index_and_a_samplers_columns_are_no_parameters(library):
    def saved(values, **more):
        return library.read_csv(io.StringIO(table(values, **more).to_csv()))

    fits = [saved(fit, lp__=-1.5, stepsize__=i) for i, fit in enumerate(X)]

    draws, theta, names = as_draws(fits, saved(Y), return_names=True)

    assert names == ["a", "b"]
    assert_allclose(draws, X)
    assert_allclose(theta, Y)
    expected = metrics.wasserstein(X[0], X[1])
    assert metrics.wasserstein(fits[0], fits[1]) == pytest.approx(expected)
    assert as_draws(table(X[0]).reset_index()).shape == (10, 2)


def test_a_parameter_may_have_the_name_of_a_counter():
    names = ["draw", "index"]
    fits = [pd.DataFrame(fit, columns=names) for fit in X]

    assert_array_equal(as_draws(fits, pd.DataFrame(Y, columns=names))[0], X)


@each_library
def test_the_mean_in_stans_variational_output_is_no_draw(library):
    text = "lp__,log_p__,log_g__,mu.1\n0,0,0,302\n0,-18,-0.3,1171\n0,-19,-2.1,-754\n"
    fit = library.read_csv(io.StringIO(text))

    assert as_draws([fit], {"mu": [0.0]})[0].ravel().tolist() == [1171, -754]
    assert as_draws(fit[1:]).ravel().tolist() == [1171, -754]


def test_a_long_table_does_not_repeat_its_draws():
    dims = "chain", "draw", "k"
    values = X[:6].reshape(2, 20, 3)
    fit = xr.Dataset({"mu": (dims[:2], values[..., 0]), "b": (dims, values)})

    for long in (fit.to_dataframe(), fit.to_dataframe().reset_index()):
        draws = as_draws(long, parameter_names=["mu"])
        assert_array_equal(draws.ravel(), values[..., 0].ravel())
        with pytest.raises(ValueError, match="several rows for each draw"):
            as_draws(long)


WIDE = 3 * np.random.default_rng(0).normal(size=2000)
LOG_WEIGHT = -(WIDE**2) / 2 * (1 - 1 / 9) - 1000  # The weighted sd is 1.
WEIGHT = np.exp(LOG_WEIGHT + 1000)


@pytest.mark.parametrize(
    "fit",
    [
        pd.DataFrame({"mu": WIDE, ".log_weight": LOG_WEIGHT}),
        pl.DataFrame({"mu": WIDE, "log_weights": LOG_WEIGHT}),
        {"mu": WIDE, "log_weight": LOG_WEIGHT},
        pd.DataFrame({"mu": WIDE, "weights": WEIGHT}).set_index("weights", append=True),
    ],
)
@pytest.mark.parametrize(
    "read",
    [
        as_draws,
        lambda fit: as_draws([fit] * 2, {"mu": np.zeros(2)})[0],
        lambda fit: Simulations({"mu": np.zeros(2)}, draws=[fit] * 2).draws,
        lambda fit: (
            simulate(
                {"mu": norm()}, lambda *_: 0, lambda *_: fit, n_simulations=1
            ).draws
        ),
    ],
)
def test_carried_weights_are_used(fit, read):
    with pytest.warns(UserWarning, match="resampled"):
        assert read(fit).std() == pytest.approx(1, abs=0.1)


def test_what_may_be_weights_is_named_and_logarithms_can_be_passed():
    fit, truth = pd.DataFrame({"mu": WIDE, "weights": WEIGHT}), {"mu": np.zeros(2)}

    with pytest.warns(UserWarning, match=r"as_draws\(weights='weights'\)"):
        as_draws([fit] * 2, truth)
    with pytest.warns(UserWarning, match=r"as_draws\(weights='weights'\)"):
        metrics.wasserstein(fit, fit)
    with pytest.warns(UserWarning, match="resampled"):
        expected = as_draws([fit] * 2, truth, weights="weights")[0]
        found = as_draws([WIDE] * 2, truth, log_weights=[LOG_WEIGHT] * 2)[0]
    assert_array_equal(found, expected)


@each_library
def test_a_calibrator_takes_stans_columns_and_returns_the_table(library):
    draws, theta, names = as_draws(0.5 * X, {"b": Y}, return_names=True)
    calibrator = CoverageCalibrator(parameter_names=names).fit(draws, theta)
    fit = library.DataFrame(
        {"b[2]": X[0, :, 1], "lp__": X[1, :, 0], "b[1]": X[0, :, 0]}
    )

    corrected = calibrator.transform(fit)

    assert type(corrected) is type(fit)
    assert_array_equal(corrected[["b[1]", "b[2]"]], calibrator.transform(X[0]))
    assert_array_equal(corrected["lp__"], fit["lp__"])


@each_library
def test_an_embedding_gets_a_table_with_its_text(library):
    def embedding(frame):
        assert isinstance(frame, library.DataFrame)
        return (frame["a"].to_numpy() * (frame["g"].to_numpy() == "u"))[:, None]

    data = table(DATA, library, g=["u", "v"] * 20)
    test = MisspecificationTest(embedding=embedding, random_state=0).fit(data)

    assert not test.test({"g": "u", "b": 0, "a": 50}).passed
    assert test.test({"g": "v", "b": 0, "a": 50}).passed


@pytest.mark.parametrize("dim", ["step", "walker", "sample", "children", "dtype"])
def test_a_models_dimension_may_have_any_name(dim):
    values = X[:8].reshape(4, 2, 5, 4)
    fits = xr.Dataset(
        {"walk": (("sim", "chain", "draw", dim), values)}, {dim: [1, 2, 3, 4]}
    )
    truth = fits.isel(chain=0, draw=0)

    for draws in (fits, [fits.isel(sim=i) for i in range(4)]):
        assert_array_equal(as_draws(draws, truth)[0], values.reshape(4, 10, 4))


def test_draws_are_read_without_a_truth():
    fits = [{"b": fit[:, 1], "a": fit[:, 0]} for fit in X]

    draws, names = as_draws(fits[0], parameter_names=["a", "b"], return_names=True)

    assert names == ["a", "b"]
    assert_array_equal(draws, X[0])
    assert_array_equal(as_draws(fits), X[..., ::-1])
    assert_array_equal(
        as_draws(X[:2], axes=("chain", "draw", "param")), np.vstack(X[:2])
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.full(X.shape, "a")}, "X must hold numbers"),
        ({"X": X + 0j}, "X must hold numbers"),
        ({"X": [table(fit).assign(a="x") for fit in X]}, "simulation 0.*'a' must hold"),
        ({"X": [table(fit)[["a", "a"]] for fit in X]}, "distinct names"),
        ({"y": table(Y).assign(a=pd.array([None] * 40, "Float64"))}, "y contains NaN"),
        ({"y": table(Y, pl).with_columns(a=None)}, "y contains NaN"),
        ({"y": {"a": Y[:, 0], "b": Y[1:, 1]}}, "Cannot read y"),
        ({"data": {"a": DATA, "b": DATA[1:]}}, "Each value of data"),
        ({"data": [object()] * 40}, "data must be numbers or text"),
        ({"data": np.where(DATA > 2, np.inf, DATA)}, "data contains infinity"),
        ({"sample_weight": ["a"] * 40}, "sample_weight must hold numbers"),
    ],
)
def test_a_message_names_the_argument_and_the_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(**{"X": X, "y": table(Y)} | arguments)


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_every_metric_refuses_extreme_magnitudes(scale):
    first, second = X.reshape(2, -1, 2) * scale
    names = "c2st c2st_test kl_divergence mmd mmd_test moment_errors wasserstein"
    calls = [(getattr(metrics, name), first, second) for name in names.split()]
    calls += [
        (metrics.energy_score, X * scale, Y * scale),
        (metrics.c2st, X * scale, Y * scale),
        (metrics.kernel_stein_discrepancy, first, second),
        (metrics.median_distance, first, second[0]),
    ]
    for function, *arguments in calls:
        with pytest.raises(ValueError, match=r"too (large|small) for distances"):
            function(*arguments)


def test_a_high_power_of_a_distance_stays_in_range():
    expected = metrics.wasserstein(X[0], X[1], p=6)
    for scale in (1e100, 1e-100):
        found = metrics.wasserstein(X[0] * scale, X[1] * scale, p=6)
        assert found / scale == pytest.approx(expected)


def test_arrow_tables_and_lazy_frames_are_tables():
    pa = pytest.importorskip("pyarrow")
    fits = [pa.table({"b": fit[:, 1], "a": fit[:, 0]}) for fit in X]

    assert_array_equal(as_draws(fits, table(Y, pl).lazy())[0], X)


@pytest.mark.peers
def test_short_floats_are_read():
    import jax.numpy as jnp
    import torch

    for short in (torch.tensor(X).bfloat16(), jnp.asarray(X, jnp.bfloat16)):
        assert_allclose(as_draws(short, Y)[0], X, rtol=0.01)
        assert diagnose(short, Y, data=short[:, 0], n_resamples=19).pvalue > 0


def test_containers_that_do_not_name_their_axes_go_by_position():
    bare, named = (
        xr.DataArray(X, dims=("u", "v", "w")),
        {"b": X[..., 1], "a": X[..., 0]},
    )
    calibrator = CoverageCalibrator(parameter_names=["a", "b"]).fit(0.5 * X, Y)

    for draws in (bare, named):
        corrected = as_draws(calibrator.transform(draws), table(Y))[0]
        assert_array_equal(corrected, calibrator.transform(X))
        assert_array_equal(
            metrics.energy_score(draws, table(Y)), metrics.energy_score(X, Y)
        )
    assert metrics.wasserstein(table(X[0])["a"], table(X[0][:, ::-1])["b"]) == 0


@each_library
def test_intervals_follow_the_columns_of_a_table(library):
    calibrator = CoverageCalibrator().fit(X, table(Y))

    intervals = calibrator.predict_interval(table(X[0], library)[["b", "a"]])

    assert_array_equal(intervals, calibrator.predict_interval(X[0])[::-1])


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_dict("list"),
        lambda frame: {name: frame[name].to_numpy() for name in frame},
        lambda frame: frame.to_records(index=False),
    ],
)
def test_the_columns_of_a_table_keep_their_bookkeeping_in_other_containers(convert):
    def stan(fit):
        marks = np.arange(len(fit) + 1)
        frame = table(np.vstack([fit.mean(axis=0), fit]))
        frame = frame.assign(
            log_p__=-marks, log_g__=-marks, draw=marks, diverging=False
        )
        return frame[::-1]

    joined = pd.concat([stan(fit).assign(sim=i) for i, fit in enumerate(X)])
    prior = {"a": norm(), "b": norm()}
    sims = simulate(
        prior, lambda t, _: t, lambda *_: convert(stan(X[0])), n_simulations=2
    )
    calibrator = CoverageCalibrator(random_state=0).fit(0.5 * X, table(Y))

    assert_array_equal(as_draws(convert(stan(X[0]))), X[0])
    assert_array_equal(as_draws([convert(stan(fit)) for fit in X], table(Y))[0], X)
    assert_array_equal(as_draws(convert(joined), table(Y))[0], X)
    assert_array_equal(sims.draws[0], X[0])
    corrected = pd.DataFrame(calibrator.transform(convert(stan(X[0]))))
    assert_allclose(
        corrected.astype(float), stan(calibrator.transform(X[0])).astype(float)
    )


def test_a_parameter_called_chain_does_not_sort_the_draws():
    fit = pd.DataFrame({"chain": [2, 0, 1, 0]})

    assert as_draws(fit, parameter_names=["chain"]).ravel().tolist() == [2, 0, 1, 0]


def test_named_tuples_are_matched_by_their_fields():
    Turned = namedtuple("Turned", "b a")
    fits, truth = [Turned(*fit.T[::-1]) for fit in X], [Turned(*t) for t in Y[:, ::-1]]
    rows = [Turned(*row) for row in X[0, :, ::-1]]
    prior = {"a": norm(), "b": norm()}
    calibrator = CoverageCalibrator(random_state=0).fit(0.5 * X, table(Y))
    check = MisspecificationTest(random_state=0).fit(table(Y * [1, 100]))

    assert_array_equal(as_draws(fits, table(Y))[0], X)
    assert_allclose(
        metrics.energy_score([table(fit) for fit in X], truth),
        metrics.energy_score(fits, table(Y)),
    )
    assert metrics.wasserstein(rows, table(X[0])) == 0
    assert metrics.wasserstein(rows, X[0, :, ::-1]) == 0
    sims = simulate(prior, lambda t, _: t, lambda *_: fits[0], n_simulations=2)
    assert_array_equal(sims.draws[0], X[0])
    assert_array_equal(
        calibrator.transform(fits[0]).a, calibrator.transform(X[0])[:, 0]
    )
    assert type(calibrator.transform(list(table(X[0]).itertuples(False)))) is np.ndarray
    assert check.test(Turned(90, 0)).effect == check.test([0, 90]).effect
    assert Simulations(Y, truth).data_names == ["b", "a"]


def test_weights_are_named_wherever_they_lie():
    fit = xr.Dataset({"a": ("draw", X[0, :, 0]), "b": ("draw", X[0, :, 1])})
    logs = "draw", X[1, :, 0]
    stats = xr.Dataset({"log_weight": logs})

    for name, draws in [
        ("weights", table(X[0]).assign(weights=1.0)),
        ("logW", table(X[0]).assign(logW=0.0)),
        ("log_weight", fit.assign_coords(log_weight=logs)),
        (
            "log_weight",
            xr.DataTree.from_dict({"posterior": fit, "sample_stats": stats}),
        ),
    ]:
        with pytest.warns(UserWarning, match=f"'{name}', which was not used"):
            as_draws(draws)
    with pytest.warns(UserWarning, match="sample_weight="):
        as_draws(X, table(Y).assign(log_weight=0.0))
    with pytest.warns(UserWarning, match="resampled"):
        chains = [[table(fit).assign(log_weight=0.0)] for fit in X]
        as_draws(chains, table(Y), axes=("chain", "draw", "param"))


def test_a_score_in_a_table_is_matched_to_the_parameters():
    def test(columns):
        def score(data, theta):
            return table(data - theta + [1, 0])[columns]

        return surrogates.score_mean_test(score, X[:, 0], table(Y), gradient=True)

    assert test(["b", "a"]).details == test(["a", "b"]).details


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: diagnose(3, table(Y)), "X must be"),
        (lambda: diagnose(pd.DataFrame(), table(Y)), "no columns"),
        (lambda: diagnose(X, [table(Y)[:0]] * len(Y)), "Cannot read y.* no rows"),
        (lambda: as_draws([[[1, 2], [3]]] * 3), "one shape"),
        (lambda: as_draws({"layer": {"w": X[0]}, "b": X[0]}), "'layer' holds a dict"),
        (lambda: CoverageCalibrator().fit(X, Y).score(1e200 * X, 1e200 * Y), "large"),
    ],
)
def test_odd_input_is_refused_with_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
