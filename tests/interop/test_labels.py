"""Shuffle the labels of every axis, in every container, for every entry point.

The result must be that of the clean input, or an error that names the cause.
"""

import re
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_score

import skcalib
from skcalib import metrics, surrogates
from skcalib.inference import RejectionABC
from skcalib.tasks import Task
from tests.interop.helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"sim": 24, "chain": 2, "draw": 6, "i": 2, "j": 2, "k": 3}
SIMS = np.array([f"run{i}" for i in range(SIZES["sim"])])
NAMES = ["mu", "w[0,0]", "w[0,1]", "w[1,0]", "w[1,1]"]
STAN = ["mu", "w.1.1", "w.1.2", "w.2.1", "w.2.2"]
FEATURES = ["p", "q", "r"]
_rng = np.random.default_rng(0)
# Each column has a scale of its own, so that any swap shows.
THETA = _rng.normal(size=(24, 5)) * [1, 2, 4, 8, 16]
DATA = THETA[:, :3] + _rng.normal(size=(24, 3))
DRAWS = THETA[:, None] + 2 + _rng.normal(size=(24, 12, 5)) * [1, 2, 4, 8, 16]
WEIGHT = _rng.uniform(0.9, 1, size=24)
LOG_PROB, LOG_PROB_TRUE = _rng.normal(size=(24, 12)), _rng.normal(size=24)
CAUSE = re.compile("label|order|names|index")


class Shuffler:
    """Permutes the chosen axes, each time anew; labels move with their values."""

    def __init__(self, axes=(), seed=0):
        self.axes, self.rng = axes, np.random.default_rng(seed)

    def __call__(self, axis, n):
        if axis not in self.axes:
            return np.arange(n)
        order = self.rng.permutation(n)
        return order[::-1] if np.all(np.diff(order) > 0) else order

    def items(self, items, axis):
        return [items[i] for i in self(axis, len(items))]

    def dict(self, columns):
        return dict(self.items(list(columns.items()), "name"))

    def table(self, columns, axis, library=pd):
        rows = self(axis, len(next(iter(columns.values()))))
        return library.DataFrame(self.dict({k: v[rows] for k, v in columns.items()}))

    def xarray(self, held):
        kinds = {"sim": "sim", "chain": "draw", "draw": "draw"}
        held = held.isel(
            {d: self(kinds.get(d, "name"), n) for d, n in held.sizes.items()}
        )
        dims = self.items(list(held.dims), "dims")
        # Which is a matrix's row is a label only if the truth has dimensions too.
        rest = iter(["i", "j"])
        held = held.transpose(*(next(rest) if d in ("i", "j") else d for d in dims))
        if isinstance(held, xr.Dataset):
            held = held[self.items(list(held.data_vars), "name")]
        return held


def columns(values, names):
    return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))


def variables(values):
    return {
        "mu": values[..., 0],
        "w": values[..., 1:].reshape(*values.shape[:-1], 2, 2),
    }


def coords(*dims):
    return {d: SIMS if d == "sim" else np.arange(SIZES[d]) for d in dims}


def dataset(values, *dims):
    parts = variables(values.reshape(*(SIZES[d] for d in dims), 5))
    held = {"mu": (dims, parts["mu"]), "w": ((*dims, "i", "j"), parts["w"])}
    return xr.Dataset(held, coords(*dims, "i", "j"))


def data_array(values, names, *dims):
    values = values.reshape(*(SIZES[d] for d in dims), len(names))
    return xr.DataArray(values, coords(*dims) | {"param": names}, (*dims, "param"))


def stan(fit, **more):
    counters = {"chain__": np.repeat([1, 2], 6), "draw__": np.arange(12)}
    more = {key: np.repeat(value, 12) for key, value in more.items()}
    return columns(fit, STAN) | counters | {"lp__": LOG_PROB[0]} | more


def long(s, library):
    parts = [stan(fit, sim=sim) for fit, sim in zip(DRAWS, SIMS, strict=True)]
    parts = s.items(parts, "sim")
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    rows = np.concatenate([12 * i + s("draw", 12) for i in range(24)])
    return library.DataFrame(s.dict({k: v[rows] for k, v in joined.items()}))


def records(table):
    return np.rec.fromarrays(list(table.values()), names=list(table))


ONE = {
    "dict": lambda s, fit: s.dict(variables(fit)),
    "pandas": lambda s, fit: s.table(stan(fit), "draw"),
    "polars": lambda s, fit: s.table(stan(fit), "draw", pl),
    "records": lambda s, fit: records(s.dict(columns(fit, NAMES))),
    "chains": lambda s, fit: [s.table(columns(c, NAMES), "") for c in np.split(fit, 2)],
    "Dataset": lambda s, fit: s.xarray(dataset(fit, "chain", "draw")),
    "DataArray": lambda s, fit: s.xarray(data_array(fit, NAMES, "chain", "draw")),
    "DataTree": lambda s, fit: xr.DataTree.from_dict(
        {"posterior": ONE["Dataset"](s, fit)}
    ),
}
ROWS = list(zip(SIMS, DRAWS, strict=True))
FITS = {
    **{
        f"list of {kind}": lambda s, one=one: [one(s, fit) for fit in DRAWS]
        for kind, one in ONE.items()
    },
    "tables with sim": lambda s: [
        s.table(stan(fit, sim=sim), "draw") for sim, fit in s.items(ROWS, "sim")
    ],
    "Datasets with sim": lambda s: [
        ONE["Dataset"](s, fit).assign_coords(sim=sim)
        for sim, fit in s.items(ROWS, "sim")
    ],
    "dict by sim": lambda s: {
        k: ONE["dict"](s, fit) for k, fit in s.items(ROWS, "sim")
    },
    "dict": lambda s: by_row(s, variables(DRAWS)),
    "pandas": lambda s: long(s, pd),
    "polars": lambda s: long(s, pl),
    "Dataset": lambda s: s.xarray(dataset(DRAWS, "sim", "chain", "draw")),
    "DataArray": lambda s: s.xarray(data_array(DRAWS, NAMES, "sim", "chain", "draw")),
    "dict of DataArrays": lambda s: {
        key: s.xarray(v) for key, v in dataset(DRAWS, "sim", "chain", "draw").items()
    },
}


def by_row(s, table):
    rows = s("sim", 24)
    return s.dict({key: v[rows] for key, v in (table | {"sim": SIMS}).items()})


def tables(values, names):
    """Return the containers of something with one row for each simulation."""
    table = columns(values, names)

    def frame(s, library=pd):
        return s.table(table | {"sim": SIMS}, "sim", library)

    return {
        "pandas": frame,
        "index": lambda s: frame(s).set_index("sim"),
        "text index": lambda s: frame(s).set_index("sim").rename_axis(None),
        "polars": lambda s: frame(s, pl),
        "dict": lambda s: by_row(s, table),
        "records": lambda s: records(by_row(s, table)),
        "dict of Series": lambda s: s.dict(
            {k: pd.Series(v, SIMS).iloc[s("sim", 24)] for k, v in table.items()}
        ),
        "list of dicts": lambda s: [s.dict(r) for r in frame(s).to_dict("records")],
        "list of Series": lambda s: [
            row.iloc[s("name", len(names))]
            for _, row in frame(s).set_index("sim").iterrows()
        ],
        "DataArray": lambda s: s.xarray(data_array(values, names, "sim")),
        "Dataset": lambda s: s.xarray(
            data_array(values, names, "sim").to_dataset("param")
        ),
    }


TRUTHS = tables(THETA, NAMES) | {"matrix": lambda s: s.xarray(dataset(THETA, "sim"))}
DATA_SETS = tables(DATA, FEATURES)
OBSERVED = {
    "dict": lambda s, x: s.dict(columns(x, FEATURES)),
    "Series": lambda s, x: pd.Series(OBSERVED["dict"](s, x)),
    "pandas": lambda s, x: s.table(columns(x[None], FEATURES), ""),
    "polars": lambda s, x: s.table(columns(x[None], FEATURES), "", pl),
    "DataArray": lambda s, x: s.xarray(data_array(x, FEATURES)),
    "Dataset": lambda s, x: xr.Dataset(OBSERVED["dict"](s, x)),
}
NUMBERS = {
    "Series": lambda s, v: pd.Series(v, SIMS).iloc[s("sim", 24)],
    "DataArray": lambda s, v: s.xarray(xr.DataArray(v, coords("sim"))),
}
AT_DRAWS = {
    "DataArray": lambda s, v: s.xarray(
        xr.DataArray(v.reshape(24, 2, 6), coords("sim", "chain", "draw"))
    ),
    "pandas": lambda s, v: pd.DataFrame(v, SIMS).iloc[s("sim", 24)],
}


def each(kinds, values):
    return {k: lambda s, make=make: make(s, values) for k, make in kinds.items()}


CONTAINERS = {
    "X": FITS,
    "y": TRUTHS,
    "data": DATA_SETS,
    "observed": each(OBSERVED, DATA[3]),
    "one": each(ONE, DRAWS[3]),
    "weight": each(NUMBERS, WEIGHT),
    "log_prob": each(AT_DRAWS, LOG_PROB),
    "log_prob_true": each(NUMBERS, LOG_PROB_TRUE),
    "output": {k: lambda s, m=make: lambda x: m(s, x) for k, make in OBSERVED.items()},
    "sample": {k: lambda s, m=make: lambda x: m(s, x) for k, make in ONE.items()},
}
CLEAN = {
    "X": FITS["Dataset"](Shuffler()),
    "y": TRUTHS["index"](Shuffler()),
    "data": DATA_SETS["index"](Shuffler()),
    "observed": DATA[3],
    "one": pd.DataFrame(DRAWS[3], columns=NAMES),
    "weight": WEIGHT,
    "log_prob": LOG_PROB,
    "log_prob_true": LOG_PROB_TRUE,
    "output": lambda x: pd.Series(x, FEATURES),
    "sample": lambda fit: fit,
}
REFERENCE = pd.DataFrame(DRAWS[5], columns=NAMES)
SEED = {"random_state": 0}
QUICK = {"n_resamples": 39, "thin": 1, **SEED}
PRIOR = {"mu": norm(), "w": norm(np.zeros((2, 2)))}


def ordered(values, names):
    """Sort the last axis by name; a truth's own order of names is free."""
    return np.asarray(values)[..., np.argsort(names)]


def in_sim_order(theta, names):
    return np.argsort(theta[:, names.index("mu")])


def as_draws(X, y):
    draws, theta, names = skcalib.as_draws(X, y, return_names=True)
    return ordered(draws, names)[in_sim_order(theta, names)]


def simulations(X, y, data, weight):
    sims = skcalib.Simulations(y, data, X, sample_weight=weight)
    sims += skcalib.Simulations(CLEAN["y"], CLEAN["data"], DRAWS, sample_weight=WEIGHT)
    names = sims.parameter_names
    parts = [
        ordered(sims.draws, names).reshape(48, -1),
        ordered(sims.data, sims.data_names),
        sims.sample_weight[:, None],
    ]
    return np.hstack(parts)[in_sim_order(sims.theta, names)]


def sbc(X, y, data, log_prob, log_prob_true):
    quantities = {
        "f": lambda theta, x: (theta["w"][:, 0, 1] - x["q"]) ** 2,
        "given": (log_prob, log_prob_true),
    }
    test = skcalib.SBCValidator(quantities=quantities, **QUICK)
    test.fit(X, y, data=data, log_prob=log_prob, log_prob_true=log_prob_true)
    return np.sort(ordered(test.ranks_, test.names_), axis=0)


def diagnose(X, y, data):
    quantity = {"f": lambda theta, x: (theta["mu"] - x["p"]) ** 2}
    report = skcalib.diagnose(X, y, data=data, quantities=quantity, **QUICK)
    return ordered(report.contraction, report.parameter_names)


def by_name(output, names):
    """Read a calibrator's output back; it has the labels or else the fitted order."""
    labelled = not isinstance(output, np.ndarray) or output.dtype.names
    draws = skcalib.as_draws(output, parameter_names=names) if labelled else output
    return np.sort(ordered(draws, names).reshape(-1, 5), axis=0)


def calibrator(kind):
    def run(X, y, weight, one):
        fitted = kind(**SEED).fit(X, y, weight)
        # The folds of the acceptance step depend on the order of the simulations.
        clean = clean_calibrator(kind)
        intervals = getattr(fitted, "_positions", np.zeros((1, 5)))
        return np.concatenate(
            [
                ordered(intervals, fitted.parameter_names_).ravel(),
                ordered(fitted._support.seen.T, fitted.parameter_names_).ravel(),
                [clean.score(X, y, weight)],
                by_name(clean.transform(one), NAMES).ravel(),
                by_name(clean.transform(X), NAMES).ravel(),
            ]
        )

    return run


@cache
def clean_calibrator(kind):
    return kind(**SEED).fit(DRAWS, CLEAN["y"])


@cache
def clean_abc():
    return RejectionABC(n_draws=9, **SEED).fit(CLEAN["data"], CLEAN["y"])


@cache
def clean_local():
    return skcalib.LocalC2ST(**QUICK).fit(DRAWS, CLEAN["y"], data=CLEAN["data"])


def local(one, observed):
    return list(clean_local().test(one, observed).details.values())


def misspecification(data, observed):
    named = (
        observed if not isinstance(observed, np.ndarray) else CLEAN["output"](observed)
    )
    details = skcalib.MisspecificationTest(**SEED).fit(data).test(named).details
    return [details[name] for name in FEATURES]


def simulator(output, **_):
    return lambda theta, rng: output(theta[:3] * [1, 2, 3] + rng.normal(size=3))


def simulate(output, sample):
    sims = skcalib.simulate(
        PRIOR,
        simulator(output),
        lambda data, rng: sample(DRAWS[3]),
        n_simulations=6,
        progress=False,
        **SEED,
    )
    data = ordered(sims.data.reshape(6, 3), sims.data_names)
    return np.append(data, sims.draws)


def predictive(output, one, observed):
    check = skcalib.PredictiveCheck(
        simulator(output), parameter_names=NAMES, n_replicates=19, **SEED
    )
    named = (
        observed if not isinstance(observed, np.ndarray) else CLEAN["output"](observed)
    )
    details = check.fit(one).test(named).details
    return [details[name] for name in FEATURES]


def algorithm(output, observed):
    named = (
        observed if not isinstance(observed, np.ndarray) else CLEAN["output"](observed)
    )
    abc = RejectionABC(n_simulations=30, n_draws=5, **SEED)
    return abc.sample_posterior(PRIOR, simulator(output), named)


def task(output, observed):
    named = (
        observed if not isinstance(observed, np.ndarray) else CLEAN["output"](observed)
    )
    model = Task(PRIOR, simulator(output), name="a", observations=[named])
    gaps = model.simulator(THETA[:4], 0) - model.observations[0]
    return np.sort(gaps.reshape(4, 3))


def calibrate(observed, sample):
    def sampler(data, rng):
        return sample(DRAWS[3] / 8 + np.r_[data, 0, 0] / [1, 2, 4, 8, 16])

    return skcalib.calibrate(
        observed,
        PRIOR,
        lambda theta, rng: pd.DataFrame(rng.normal(theta[:, :3]), columns=FEATURES),
        sampler,
        n_simulations=12,
        proposal="prior",
        vectorized=True,
        progress=False,
        **SEED,
    ).draws


def surrogate(data):
    result = surrogates.mmd_test(CLEAN["data"] + 1, data, n_resamples=39, **SEED)
    return result.effect


def two_samples(one):
    return [
        metrics.wasserstein(one, REFERENCE),
        metrics.wasserstein(REFERENCE, one),
        metrics.mmd(one, REFERENCE),
        metrics.kl_divergence(one, REFERENCE, n_neighbors=1),
        *metrics.moment_errors(one, REFERENCE).mean,
        skcalib.MMDScorer().fit(one).score(REFERENCE),
        metrics.ensemble_disagreement([REFERENCE, one], metric="wasserstein").mean,
        skcalib.ReferenceScorer([0], [REFERENCE], metric="wasserstein").score([one]),
    ]


def scores(X, y, weight):
    frozen = FrozenEstimator(clean_calibrator(skcalib.CoverageCalibrator))
    return [
        metrics.energy_score(X, y).mean(),
        skcalib.EnergyScorer().score(X, y, sample_weight=weight),
        skcalib.EnergyScorer()(frozen, X, y, sample_weight=weight),
        skcalib.MMDScorer().score(X, y, sample_weight=weight),
        skcalib.CoverageTest(**QUICK).score(X, y, sample_weight=weight),
    ]


def estimator(data, y):
    sampler = skcalib.PosteriorSampler(lambda x, rng: DRAWS[0] + x[0], **SEED)
    return [
        clean_abc().score(data, y),
        skcalib.EnergyScorer()(clean_abc(), data, y),
        sampler.fit(CLEAN["data"], CLEAN["y"]).score(data, y),
        metrics.median_distance(data, CLEAN["output"](DATA[3])),
    ]


def wrapped(sample, one, data, y):
    posterior = clean_calibrator(skcalib.ScoringRuleCalibrator).wrap(
        lambda data, rng: sample(DRAWS[3] + rng.normal(size=5)),
        log_prob=lambda theta, observed: -np.abs(theta) @ np.arange(5) / 99,
        n_pilot=50,
    )
    draws = posterior.sample(0.0, 60, **SEED)
    if isinstance(draws, np.ndarray):
        draws = pd.DataFrame(draws, columns=NAMES)
    return [
        posterior.log_prob(draws, 0.0).mean(),
        posterior.log_prob(one, 0.0).mean(),
        skcalib.LogProbScorer()(posterior, data, y),
    ]


def corner(one):
    shown = {"parameters": ["w[1,0]", "mu"], "parameter_names": NAMES}
    display = skcalib.plot_corner(one, REFERENCE, **shown)
    pyplot.close(display.figure_)
    return [curve.x[[0, -1]] for curve in display.marginals["before"]]


ENTRY_POINTS = {
    function.__name__: function
    for function in (
        *(as_draws, simulations, sbc, diagnose, local, misspecification, simulate),
        *(predictive, algorithm, task, calibrate, surrogate, two_samples, scores),
        estimator,
    )
} | {
    kind.__name__: calibrator(kind)
    for kind in (skcalib.CoverageCalibrator, skcalib.ScoringRuleCalibrator)
}
ENTRY_POINTS |= {"wrapped": wrapped, "corner": corner}


def arguments(entry):
    code = ENTRY_POINTS[entry].__code__
    return code.co_varnames[: code.co_argcount]


def run(entry, **changed):
    return ENTRY_POINTS[entry](**{a: CLEAN[a] for a in arguments(entry)} | changed)


@cache
def expected(entry):
    return run(entry)


def cases():
    """Every combination; the everyday run and CI take even samples of them."""
    count = 0
    for entry in ENTRY_POINTS:
        for argument in arguments(entry):
            for kind in CONTAINERS[argument]:
                if kind == "chains" and entry.endswith("Calibrator"):
                    continue  # To transform, a list of tables is a list of fits.
                count += 1
                quick = count % (3 if entry == "as_draws" else 17) == 0
                marks = [pytest.mark.slow, *[pytest.mark.exhaustive] * (count % 4 > 0)]
                yield pytest.param(entry, argument, kind, marks=[] if quick else marks)


@pytest.mark.parametrize(("entry", "argument", "kind"), list(cases()))
def test_shuffled_labels_give_the_clean_result_or_a_cause(entry, argument, kind):
    make = CONTAINERS[argument][kind]
    changed = {}
    if argument == "X" and kind.startswith("list of"):
        changed["y"] = CLEAN["y"].reset_index(drop=True)
    if "log_prob" in arguments(entry) and argument in ("X", "y"):
        # What has no labels cannot follow a shuffle.
        changed["log_prob"] = AT_DRAWS["DataArray"](Shuffler(), LOG_PROB)
        changed["log_prob_true"] = NUMBERS["Series"](Shuffler(), LOG_PROB_TRUE)
    if "weight" in arguments(entry) and argument == "y":
        changed["weight"] = NUMBERS["Series"](Shuffler(), WEIGHT)
    changed = {key: value for key, value in changed.items() if key in arguments(entry)}

    every = ("name", "dims", "draw", "sim")
    for axes in [(), every[:1], every[:2], every[:3], every]:
        try:
            found = run(entry, **changed, **{argument: make(Shuffler(axes))})
        except ValueError as error:
            # Names can always be matched, so refusing everything does not pass.
            if axes in ((), ("name",)) or not CAUSE.search(str(error)):
                error.add_note(f"Shuffled: {axes}")
                raise
        else:
            assert_allclose(found, expected(entry), 1e-6, 1e-9, err_msg=str(axes))


@pytest.mark.parametrize(
    ("argument", "kind"), [(a, kind) for a in ("one", "X") for kind in CONTAINERS[a]]
)
def test_transform_returns_the_shuffled_container_with_new_values(
    argument, kind, monkeypatch
):
    if kind == "chains":
        pytest.skip("To transform, a list of tables is a list of fits.")
    fitted = clean_calibrator(skcalib.ScoringRuleCalibrator)
    corrected = fitted.transform(DRAWS)
    assert np.all(corrected != DRAWS)

    def make(draws):
        monkeypatch.setitem(globals(), "DRAWS", draws)
        monkeypatch.setitem(globals(), "ROWS", list(zip(SIMS, draws, strict=True)))
        s = Shuffler(["name", "dims", "draw", "sim"])
        return ONE[kind](s, draws[3]) if argument == "one" else FITS[kind](s)

    given, untouched, wanted = make(DRAWS.copy()), make(DRAWS.copy()), make(corrected)

    assert_same(fitted.transform(given), wanted)
    assert_same(given, untouched)


def test_the_dimensions_of_a_matrix_are_matched_if_both_sides_name_them(tmp_path):
    X, y = CLEAN["X"], dataset(THETA, "sim")
    turned = X.transpose(..., "j", "i")

    assert_allclose(skcalib.as_draws(turned, y)[0], DRAWS)
    skcalib.CoverageCalibrator(**SEED).fit(X, y).save(tmp_path / "file")
    fitted = skcalib.CoverageCalibrator.load(tmp_path / "file")
    one = [fitted.transform(x.isel(sim=0)) for x in (X, turned)]
    xr.testing.assert_equal(one[0].transpose(..., "j", "i"), one[1])
    with pytest.raises(ValueError, match="another order than the first fit's"):
        skcalib.as_draws([X.isel(sim=0), turned.isel(sim=1)], variables(THETA[:2]))


SITES = {"i": ["north", "east"], "j": ["red", "blue"]}
WORDS = [f"w[{i},{j}]" for i in SITES["i"] for j in SITES["j"]]
MATRIX = dataset(DRAWS, "sim", "chain", "draw")[["w"]]
BARE = {"w": variables(THETA)["w"]}
# The fits and the truth, of which only one has labels for the matrix.
ONE_SIDED = {
    "dict truth": (MATRIX.assign_coords(SITES), BARE),
    "Stan truth": (
        MATRIX.assign_coords(SITES),
        pd.DataFrame(THETA, columns=STAN)[STAN[1:]],
    ),
    "Dataset truth": (MATRIX.assign_coords(SITES), dataset(THETA, "sim")[["w"]]),
    "years": (MATRIX.assign_coords(i=[2020, 2010], j=[0.5, 0.1]), BARE),
    "only dimensions": (MATRIX, BARE),
    "dict fits": (
        {"w": variables(DRAWS)["w"]},
        dataset(THETA, "sim")[["w"]].assign_coords(SITES),
    ),
}


def corrected_by(kind):
    def fit(X, y, path):
        kind(**SEED).fit(X, y).save(path)
        fitted = kind.load(path)

        def use(new):
            same = {d: np.sort(new[d]) for d in "ij"}
            both = fitted.transform(new), fitted.transform(new.isel(sim=3))
            return [
                *(x.w.sel(same).transpose(..., "i", "j").values for x in both),
                fitted.score(new, y),
                skcalib.EnergyScorer()(fitted, new, y),
            ]

        return use

    return fit


def locally_tested(X, y, path):
    fitted = skcalib.LocalC2ST(**QUICK).fit(X, y, data=DATA)
    return lambda new: list(fitted.test(new.isel(sim=3), DATA[3]).details.values())


def sampled(X, y, path):
    held = [X if isinstance(X, xr.Dataset) else MATRIX.assign_coords(SITES)]
    fitted = skcalib.PosteriorSampler(lambda x, rng: held[-1].isel(sim=int(x[0])))
    fitted.fit_transform(np.arange(24)[:, None], y)
    return lambda new: [held.append(new) or fitted.transform([[3], [4]])]


FITTED = {
    "CoverageCalibrator": corrected_by(skcalib.CoverageCalibrator),
    "ScoringRuleCalibrator": corrected_by(skcalib.ScoringRuleCalibrator),
    "LocalC2ST": locally_tested,
    "PosteriorSampler": sampled,
}


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        pytest.param(e, k, marks=[] if quick else [pytest.mark.slow])
        for e in FITTED
        for k in ONE_SIDED
        for quick in [k == "dict truth" or e == "CoverageCalibrator"]
    ],
)
def test_labels_on_one_side_of_a_fit_bind_later_input(entry, kind, tmp_path):
    X, y = ONE_SIDED[kind]
    use = FITTED[entry](X, y, tmp_path / "file")
    new = MATRIX.assign_coords(SITES) if isinstance(X, dict) else X
    clean, flipped = use(new), new.isel(i=[1, 0])

    for shuffled in (flipped, flipped.transpose(..., "j", "i")):
        for found, wanted in zip(use(shuffled), clean, strict=True):
            assert_allclose(found, wanted, 1e-6, 1e-9)


def test_adopted_labels_match_tables_and_refuse_other_labels():
    X, y = ONE_SIDED["dict truth"]
    fitted = skcalib.CoverageCalibrator(**SEED).fit(X, y)
    wanted = fitted.transform(DRAWS[3, :, 1:])

    table = pd.DataFrame(DRAWS[3, :, 1:], columns=WORDS)
    assert_allclose(fitted.transform(table[WORDS[::-1]])[WORDS], wanted)
    with pytest.raises(ValueError, match="cannot be matched with those of the first"):
        fitted.transform(X.assign_coords(i=["east", "west"]))


@pytest.mark.parametrize("names", [WORDS, STAN[1:]])
def test_an_unnamed_truth_adopts_the_columns_of_one_variable(names):
    fits = [pd.DataFrame(fit[:, 1:], columns=names) for fit in DRAWS]
    fitted = skcalib.CoverageCalibrator(**SEED).fit(fits, THETA[:, 1:])
    wanted, turned = fitted.transform(DRAWS[3, :, 1:]), fits[3][names[::-1]]

    assert_allclose(fitted.transform(turned)[names], wanted)
    assert_allclose(fitted.transform([turned, turned])[1][names], wanted)


def test_an_unnamed_truth_adopts_the_labels_of_a_vector():
    X = xr.Dataset({"b": (("sim", "draw", "k"), DRAWS[..., :3])}, {"k": FEATURES})
    fitted = skcalib.CoverageCalibrator(**SEED).fit(X, THETA[:, :3])
    wanted, turned = fitted.transform(DRAWS[..., :3]), X.isel(k=[2, 0, 1])

    assert_allclose(fitted.transform(turned).b.sortby("k"), wanted)
    assert_allclose(fitted.transform(turned.b.isel(sim=3)).sortby("k"), wanted[3])
    assert fitted.score(turned, THETA[:, :3]) == fitted.score(X, THETA[:, :3])


def test_intervals_follow_the_order_of_any_container():
    fitted = skcalib.CoverageCalibrator(**SEED).fit(DRAWS, CLEAN["y"])
    wanted = fitted.predict_interval(DRAWS[3])[[4, 3, 2, 1, 0]]
    table = columns(DRAWS[3, :, ::-1], NAMES[::-1])
    turned = dataset(DRAWS[3], "chain", "draw")[["w", "mu"]].isel(i=[1, 0], j=[1, 0])

    assert_allclose(fitted.predict_interval(pl.DataFrame(table)), wanted)
    for X in (table, turned, [pl.DataFrame(table)], [pd.DataFrame(table)]):
        with pytest.warns(UserWarning, match=r"follow the order of X, w\[1,1\]"):
            assert_allclose(np.squeeze(fitted.predict_interval(X)), wanted)
    with pytest.raises(ValueError, match="in different orders"):
        fitted.predict_interval([pd.DataFrame(table), CLEAN["one"]])


def test_folds_take_a_list_of_fits_and_a_table_of_truths():
    fitted, fits = skcalib.CoverageCalibrator(**SEED), FITS["list of dict"](Shuffler())
    scores = cross_val_score(fitted, fits, CLEAN["y"], cv=2, error_score="raise")
    assert_allclose(scores, cross_val_score(fitted, DRAWS, THETA, cv=2))


def test_a_numbered_index_in_another_order_is_refused():
    y, data = (pd.DataFrame(columns(*p)) for p in [(THETA, NAMES), (DATA, FEATURES)])
    shuffled = data.sample(frac=1, random_state=0)

    for call in (
        lambda: skcalib.diagnose(DRAWS, y, data=shuffled),
        lambda: skcalib.diagnose(DRAWS, y, sample_weight=shuffled["p"] ** 2),
        lambda: skcalib.Simulations(y, shuffled),
        lambda: RejectionABC().fit(shuffled, y),
    ):
        with pytest.raises(ValueError, match=r"rename_axis\('sim'\)"):
            call()


def test_what_has_no_labels_is_refused_where_it_could_follow_either_order():
    s = Shuffler(["sim"])
    with pytest.raises(ValueError, match="could follow either"):
        skcalib.diagnose(DRAWS, CLEAN["y"], data=DATA_SETS["index"](s))
    for axis in ("sim", "draw"):
        X = FITS["Dataset"](Shuffler([axis]))
        with pytest.raises(ValueError, match="log_prob cannot follow"):
            skcalib.diagnose(X, CLEAN["y"], log_prob=LOG_PROB, log_prob_true=WEIGHT)
    rows = [pd.Series(fit[:, 0], name=sim) for sim, fit in s.items(ROWS, "sim")]
    with pytest.raises(ValueError, match="as_draws first"):
        skcalib.CoverageCalibrator().fit_transform(rows, CLEAN["y"][["mu"]])


def test_an_unnamed_truth_takes_the_order_of_tables_that_agree():
    fits = [pd.DataFrame(fit, columns=list("edcba")) for fit in DRAWS]

    with pytest.warns(UserWarning, match="y has no names"):
        scores = metrics.energy_score(fits, THETA)
    assert_allclose(scores, metrics.energy_score(DRAWS, THETA))
    with pytest.raises(ValueError, match="must come in the order"):
        metrics.energy_score([*fits[1:], fits[0].iloc[:, ::-1]], THETA)
