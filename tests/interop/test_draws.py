import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare, norm

from skcalib import Simulations, as_draws, simulate
from skcalib.interop._containers.sampler_output import as_posterior
from tests.trees import dataset, from_datasets, from_groups, is_old

# (sim, chain, draw, param); every value is distinct, and exact in float32.
CHAINS = np.arange(4 * 2 * 5 * 10.0).reshape(4, 2, 5, 10)
X, Y = CHAINS.reshape(4, 10, 10), -np.arange(40.0).reshape(4, 10)
NAMES = ["sigma", *(f"beta[{i}]" for i in range(3))]
NAMES += [f"w[{i},{j}]" for i in range(2) for j in range(3)]
STAN = ["sigma", *(f"beta[{i}]" for i in (1, 2, 3))]
STAN += [f"w[{i},{j}]" for i in (1, 2) for j in (1, 2, 3)]


def split(values):
    """Return the variables in the order of the truth."""
    w = values[..., 4:].reshape(*values.shape[:-1], 2, 3)
    return {"sigma": values[..., 0], "beta": values[..., 1:4], "w": w}


def fit(values):
    """Return the variables as a sampler would: sorted, with a deterministic."""
    return dict(sorted({**split(values), "mu": values[..., :2]}.items()))


def stan_table(chains, dots=False):
    table = pd.DataFrame(chains.reshape(10, 10), columns=STAN)
    table = table[sorted(STAN, key=lambda name: name[::-1])]  # Column-major.
    if dots:
        table.columns = table.columns.str.replace(r"[\[,]", ".", regex=True)
        table.columns = table.columns.str.rstrip("]")
    return table.assign(lp__=0.5, chain__=np.repeat([1, 2], 5), draw__=range(1, 11))


def long_table(index=False):
    tables = [stan_table(chains).assign(sim=i) for i, chains in enumerate(CHAINS)]
    table = pd.concat(tables).sample(frac=1, random_state=0)
    return table.set_index("sim") if index else table


def read_only(values):
    values = values.astype(np.float32)
    values.flags.writeable = False
    return values


PLAIN = {
    "array": lambda: (X, None),
    "read-only float32": lambda: (read_only(X), None),
    "integers": lambda: (X.astype(int), None),
    "nested lists": lambda: (X.tolist(), None),
    "list of arrays": lambda: (list(X), None),
    "sbi order": lambda: (X.swapaxes(0, 1), ("draw", "sim", "param")),
    "draws last": lambda: (X.swapaxes(1, 2), ("sim", "param", "draw")),
    "chains": lambda: (CHAINS, ("sim", "chain", "draw", "param")),
    "emcee order": lambda: ([*CHAINS.swapaxes(1, 2)], ("draw", "chain", "param")),
    "dict": lambda: (fit(X), None),
    "dict, draws first": lambda: (fit(X.swapaxes(0, 1)), ("draw", "sim", "param")),
    "dict of lists": lambda: ({k: list(v) for k, v in fit(X).items()}, None),
    "list of dicts": lambda: ([fit(x) for x in X], None),
    "dicts of chains": lambda: ([fit(c) for c in CHAINS], ("chain", "draw")),
    "tables": lambda: ([pd.DataFrame(x, columns=NAMES).iloc[:, ::-1] for x in X], None),
    "Stan tables": lambda: ([stan_table(c) for c in CHAINS], None),
    "Stan files": lambda: ([stan_table(c, dots=True) for c in CHAINS], None),
    "long table": lambda: (long_table(), None),
    "indexed table": lambda: (long_table(index=True), None),
}
TRUTHS = {
    "dict": lambda: split(Y),
    "list of dicts": lambda: [split(y) for y in Y],
    "table": lambda: pd.DataFrame(Y, columns=NAMES),
    "list of rows": lambda: [pd.Series(y, index=NAMES) for y in Y],
}


def check(draws, truth, **options):
    actual = as_draws(draws, truth, return_names=True, **options)
    assert_array_equal(actual[0], X)
    assert_array_equal(actual[1], Y)
    assert actual[2] == NAMES


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("container", PLAIN)
def test_the_same_draws_in_every_container_give_the_same_arrays(container, truth):
    draws, axes = PLAIN[container]()

    check(draws, TRUTHS[truth](), axes=axes)
    check(draws, Y, axes=axes, parameter_names=NAMES)


def labelled_containers():
    import jax.numpy as jnp
    import torch

    tensor = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    return arviz_containers() | {
        "tensor": (tensor.swapaxes(0, 1), ("draw", "sim", "param")),
        "list of tensors": (list(tensor), None),
        "dict of tensors": (fit(tensor), None),
        "JAX": ([fit(jnp.array(x)) for x in X], None),
    }


def arviz_containers():
    import arviz as az
    import xarray as xr

    fits = [from_groups(posterior=fit(chains)) for chains in CHAINS]
    sets = [dataset(idata, "posterior") for idata in fits]
    trees = [idata.to_datatree() for idata in fits] if is_old(az) else fits
    joined = xr.concat(sets, "sim")
    shuffle = {"rng": 1} if is_old(az) else {"num_samples": 10, "random_seed": 1}
    flatten = [] if is_old(az) else [az.dataset_to_dataarray, az.dataset_to_dataframe]
    return {f.__name__: ([f(held) for held in sets], None) for f in flatten} | {
        "InferenceData": (fits, None),
        "DataTree": (trees, None),
        "node": ([tree["posterior"] for tree in trees], None),
        "dict of DataArrays": ([dict(az.extract(idata)) for idata in fits], None),
        "Dataset": (sets, None),
        "extract": ([az.extract(idata, **shuffle) for idata in fits], None),
        "stacked": ([s.to_stacked_array("p", ["chain", "draw"]) for s in sets], None),
        "one Dataset": (joined, None),
        "transposed": (joined.transpose("draw", ..., "sim", "chain"), None),
        "one InferenceData": (from_datasets(posterior=joined), None),
        "one DataTree": (xr.DataTree.from_dict({"posterior": joined}), None),
        "DataArray": (
            xr.DataArray(X, dims=("sim", "draw", "param"), coords={"param": NAMES}),
            None,
        ),
        "no dims": (xr.DataArray(X.swapaxes(0, 1)), ("draw", "sim", "param")),
        "bare DataArray": (xr.DataArray(X, dims=("sim", "draw", "param")), None),
    }


@pytest.mark.peers
@pytest.mark.parametrize(
    "containers",
    [labelled_containers, pytest.param(arviz_containers, marks=pytest.mark.newest)],
)
def test_the_containers_of_other_libraries_give_the_same_arrays(containers):
    prior = from_groups(prior=split(Y[None]))
    held = dataset(prior, "prior")
    truths = [
        *(make() for make in TRUTHS.values()),
        prior,
        prior.prior,
        [held.isel(draw=[i]) for i in range(4)],
        [held.isel(chain=0, draw=i) for i in range(4)],
    ]
    if containers is labelled_containers:
        import torch

        truths.append(split(torch.tensor(Y)))
    for name, (draws, axes) in containers().items():
        for i, truth in enumerate(truths):
            try:
                check(draws, truth, axes=axes)
            except Exception as error:
                error.add_note(f"With {name} and truth {i}")
                raise


@pytest.mark.peers
def test_a_sampler_may_return_any_labelled_container():
    prior = {"sigma": norm(), "beta": norm(np.zeros(3)), "w": norm(np.zeros((2, 3)))}
    for name, (fits, _) in labelled_containers().items():
        if isinstance(fits, list):
            sims = simulate(
                prior,
                lambda theta, rng: 0,
                lambda data, rng, fits=fits: fits[0],
                n_simulations=1,
                progress=False,
            )
            assert_array_equal(sims.draws[0], X[0], err_msg=name)


@pytest.mark.peers
def test_xarray_labels_are_matched_and_what_is_unclear_is_refused():
    import xarray as xr

    coords = {"run": [7, 8, 9, 10], "school": ["x", "y", "z"]}
    draws = xr.Dataset({"beta": (("run", "draw", "school"), X[..., :3])}, coords)
    truth = xr.Dataset({"beta": (("run", "school"), Y[:, :3])}, coords)
    shuffled = draws.isel(run=[2, 0, 3, 1], school=[1, 2, 0])

    actual, _, names = as_draws(shuffled, truth, sim_dim="run", return_names=True)

    assert_array_equal(actual, X[..., :3])
    assert names == ["beta[x]", "beta[y]", "beta[z]"]
    scalars = truth.isel(school=0, drop=True)
    for labelled in (scalars, scalars.to_dataframe()):  # Only "run" can be the sims.
        actual, _ = as_draws(shuffled.sel(school="x", drop=True), labelled)
        assert_array_equal(actual, X[..., :1])
    weights = (shuffled["beta"].sel(school="x", drop=True) % 200 == 0).T
    with pytest.warns(UserWarning, match="resampled"):
        actual, _ = as_draws(shuffled, truth, sim_dim="run", weights=weights + 1e-99)
    assert_array_equal(actual[::2], X[::2, :1, :3])
    with pytest.raises(ValueError, match='weights="weight"'):
        as_draws(shuffled, truth, sim_dim="run", weights=np.ones((4, 10)))
    with pytest.raises(ValueError, match="sim_dim="):
        as_draws(draws.isel(run=[0, 1, 2]), {"beta": Y[:3, :3]})
    with pytest.raises(ValueError, match="called 'draw'"):
        as_draws(draws.rename(draw="iteration"), truth, sim_dim="run")
    with pytest.raises(ValueError, match="same simulations"):
        as_draws(draws.assign_coords(run=[1, 8, 9, 10]), truth, sim_dim="run")
    broadcast = xr.Dataset(
        {"s": ("draw", X[0, :, 0]), "b": (("draw", "k"), X[0, :, 1:4])}
    ).to_array()
    with pytest.raises(ValueError, match="'s' has shape"):
        as_draws([broadcast], {"s": Y[:1, 0], "b": Y[:1, 1:4]})


def test_the_truth_sets_the_order_and_names_pick_from_it():
    truth = {"obs": np.zeros((4, 7)), **split(Y)}

    draws, theta, names = as_draws(
        fit(X), truth, parameter_names=["beta", "sigma"], return_names=True
    )

    assert names == [*NAMES[1:4], "sigma"]
    assert_array_equal(draws, X[..., [1, 2, 3, 0]])
    assert_array_equal(theta, Y[:, [1, 2, 3, 0]])
    with pytest.raises(ValueError, match="count from 0 or from 1"):
        as_draws(fit(X), truth, parameter_names=["beta[2]"])
    with pytest.raises(ValueError, match=r"\['obs'\] cannot.*parameter_names=\['sig"):
        as_draws(fit(X), truth)


def test_a_shuffled_truth_is_matched_to_a_long_table_only_by_a_named_index():
    truth = pd.DataFrame(Y, columns=NAMES).iloc[[2, 0, 3, 1]]

    with pytest.raises(ValueError, match=r"rename_axis\('sim'\)"):
        as_draws(long_table(), truth)
    assert_array_equal(
        as_draws(long_table(), truth.rename_axis("sim"))[0], X[truth.index]
    )


@pytest.mark.parametrize(
    "container",
    [
        lambda table: table,
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        lambda table: [row for _, row in table.iterrows()],
        lambda table: table.set_index("sim")["sigma"],
        lambda table: dict(table.set_index("sim")),
    ],
)
def test_labels_pair_the_simulations_in_every_container_of_the_truth(container):
    rows, draws = [2, 0, 3, 1], long_table()
    draws["sim"] = "run" + draws["sim"].astype(str)
    table = pd.DataFrame({"sim": [f"run{i}" for i in rows], "sigma": Y[rows, 0]})

    actual, _ = as_draws(draws, container(table), parameter_names=["sigma"])

    assert_array_equal(actual, X[rows, :, :1])
    assert_array_equal(Simulations(table, draws=draws).draws, actual)


def test_chains_without_a_label_are_not_interleaved():
    check(
        [
            stan_table(c).drop(columns="chain__").assign(draw__=[*range(5)] * 2)
            for c in CHAINS
        ],
        split(Y),
    )


@pytest.mark.filterwarnings("ignore:The weighted draws")
def test_weights_stay_with_draws_that_their_labels_reorder():
    table = long_table().assign(weight=lambda table: table["draw__"] % 2)
    fits = [fit for _, fit in table.groupby("sim")]
    weights = [fit["weight"] for fit in fits]

    for draws in (table, fits):
        assert_array_equal(as_draws(draws, split(Y), weights="weight")[0], X[:, ::2])
        with pytest.raises(ValueError, match='weights="weight"'):
            as_draws(draws, split(Y), weights=weights)
    in_order = table.sort_values(["sim", "draw__"])
    weights = in_order["weight"].to_numpy().reshape(4, 10)
    assert_array_equal(as_draws(in_order, split(Y), weights=weights)[0], X[:, ::2])


@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_a_sampler_may_return_a_dict_of_vectors_and_matrices(dtype):
    order = [9, 2, 0, 1, 3, 4, 5, 6, 7, 8]

    for _ in range(2):  # The second call finds its columns in a cache.
        draws = as_posterior(fit(X[0].astype(dtype)), [NAMES[j] for j in order])
        assert_array_equal(draws, X[0][:, order])
    with pytest.raises(ValueError, match="same number"):
        as_posterior({**fit(X[0]), "sigma": X[0, :5, 0]}, NAMES)


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_names_keep_the_spelling_and_the_order_of_the_truth(container):
    names = ["b.2", "s", "v [m, s]", "b.1", "s.1"]
    truth = container(dict(zip(names, Y.T, strict=False)))
    fits = [pd.DataFrame(x[:, :5], columns=names).sort_index(axis=1) for x in X]

    draws, theta, actual = as_draws(iter(fits), truth, return_names=True)

    assert actual == names
    assert_array_equal(draws, X[..., :5])
    assert_array_equal(theta, Y[:, :5])


def test_index_levels_put_the_draws_of_a_table_in_order():
    tables = {i: pd.DataFrame(x, columns=NAMES) for i, x in enumerate(X)}
    table = pd.concat(tables, names=["sim", "draw"]).sample(frac=1, random_state=0)

    check(table, split(Y))


def test_a_single_parameter_needs_no_last_axis():
    for draws in (X[..., 0], {"a": X[..., 0]}, {"a": X[..., :1]}):
        for truth in (Y[:, 0], {"a": Y[:, :1]}, pd.Series(Y[:, 0], name="a")):
            actual, theta = as_draws(draws, truth)
            assert_array_equal(actual, X[..., :1])
            assert_array_equal(theta, Y[:, :1])


def test_numbered_columns_are_ordered_by_number_and_not_as_text():
    values = np.arange(24.0).reshape(2, 12)
    table = pd.DataFrame(values, columns=[f"b[{j}]" for j in range(1, 13)])

    draws, _ = as_draws([table.sort_index(axis=1)], {"b": np.zeros((1, 12))})

    assert_array_equal(draws[0], values)


def test_an_array_in_the_right_order_is_not_copied():
    assert np.shares_memory(as_draws(X, Y)[0], X)


@pytest.mark.parametrize("wrap", [list, lambda fits: {"a": fits}])
def test_ragged_fits_are_thinned_evenly_with_a_warning(wrap):
    fits = [np.arange(99.0), np.arange(199.0)] * 2

    with pytest.warns(UserWarning, match="from 99 to 199 draws.*thinned to 99"):
        draws, _ = as_draws(wrap(fits), {"a": np.zeros(4)})

    assert_array_equal(draws[..., 0], [np.arange(99), np.arange(99) * 2] * 2)


def test_resampled_importance_draws_rank_the_truth_uniformly():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=2000)
    data, draws = rng.normal(theta), rng.normal(0, 2, size=(2000, 1000))
    weights = np.exp(-((draws - data[:, None] / 2) ** 2) + draws**2 / 8)

    with pytest.warns(UserWarning, match="resampled to 19"):
        resampled, truth = as_draws(draws, theta, weights=weights, n_draws=19)

    ranks = np.sum(resampled < truth[:, None], axis=1).ravel()
    assert chisquare(np.bincount(ranks, minlength=20)).pvalue > 1e-4


@pytest.mark.filterwarnings("ignore:The weighted draws")
def test_weights_follow_the_axes_and_set_the_number_of_draws():
    weights = np.tile([0, 3.0], (4, 5))

    draws, _ = as_draws(
        X.swapaxes(0, 1), Y, axes=("draw", "sim", "param"), weights=weights.T
    )

    assert_array_equal(draws, X[:, 1::2])
    assert_array_equal(as_draws(list(X), Y, weights=list(weights))[0], draws)


def with_nan():
    draws = X.copy()
    draws[2, 1] = np.nan
    return draws


@pytest.mark.parametrize(
    ("draws", "truth", "options", "message"),
    [
        (X.swapaxes(0, 1), Y, {}, "4 simulations, but the draws have 10.*axes="),
        (X[:, :7].swapaxes(1, 2), Y, {}, "must hold 10 parameter.*axes="),
        (CHAINS, Y, {}, "axes="),
        ([fit(c) for c in CHAINS], split(Y), {}, "In simulation 0.*axes="),
        (X, Y, {"axes": ("draw", "draw", "param")}, "distinct names"),
        (X, Y, {"axes": ("draw", "param")}, "must be a list"),
        (fit(X), Y, {}, "parameter_names="),
        ({"sigma": X[..., 0]}, split(Y), {}, r"\['beta', 'w'\] cannot be found"),
        ({"b": X[..., :2]}, {"b": Y[:, :3]}, {}, r"shape \(3,\).*shape \(2,\)"),
        ({"w": fit(X)["w"].swapaxes(2, 3)}, {"w": split(Y)["w"]}, {}, "'w' has"),
        (stan_table(CHAINS[0]), split(Y), {}, "sim_dim="),
        (with_nan(), Y, {"n_draws": 2}, "NaN or infinity in simulation 2"),
        (np.ma.masked_invalid(with_nan()), Y, {}, "simulation 2"),
        ([*X[:3], None], Y, {}, "simulation 3.*None"),
        (X, Y, {"n_draws": 11}, "at least 11"),
        (X, Y, {"weights": -np.ones((4, 10))}, "log weights"),
        (X, Y, {"weights": np.ones((4, 9))}, "one number for each draw"),
        ([], [], {}, "empty"),
        (X, {"a": 0.3}, {}, "one row for each simulation"),
        (X, {"note": ["good"] * 4}, {}, "'note' must hold numbers"),
    ],
)
def test_what_is_unclear_gets_a_message_that_says_what_to_pass(
    draws, truth, options, message
):
    with pytest.raises(ValueError, match=message):
        as_draws(draws, truth, **options)


def test_a_table_of_simulations_reads_the_same_containers():
    sims = Simulations(split(Y), draws=[stan_table(chains) for chains in CHAINS])

    assert_array_equal(sims.draws, X)
    assert sims.parameter_names == NAMES


@pytest.mark.peers
def test_no_other_library_is_imported():
    code = (
        "import sys, skcalib; skcalib.as_draws({'a': [[1, 2]]}, {'a': [0]});"
        "sys.exit(bool({'torch', 'xarray', 'arviz', 'jax'} & {*sys.modules}))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_data_arrays_without_a_name_are_matched_by_their_coordinates():
    xr = pytest.importorskip("xarray")
    values = np.random.default_rng(0).normal(size=(4, 6, 3, 3))
    coords = {"lat": [0, 1, 2], "lon": [0.0, 2.0, 4.0]}
    X = xr.DataArray(values, coords, ("sim", "draw", "lat", "lon"))
    y = X.isel(draw=0)

    for moved in (X.isel(lat=[2, 1, 0]), X.transpose(..., "lon", "lat")):
        for draws, truth in [(moved, y), (list(moved), list(y))]:
            assert np.array_equal(as_draws(draws, truth)[0], values.reshape(4, 6, 9))
    with pytest.raises(ValueError, match="Label them alike"):
        as_draws(X.assign_coords(lon=[0.5, 1.5, 2.5]), y)
