"""Data that are labelled, ragged, hold text or have gaps."""

import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.stats import norm

from skcalib import (
    MisspecificationTest,
    PosteriorSampler,
    PredictiveCheck,
    SBCValidator,
    ScoringRuleCalibrator,
    Simulations,
    diagnose,
    simulate,
)

RUN = {"progress": False, "random_state": 0}
KINDS = ["gaps", "mask", "text", "dates", "ragged", "dict", "tables", "long", "Dataset"]


def telling_data(kind, sign, rng):
    """Return data of which only the awkward part tells the sign of the parameter."""
    n = len(sign)
    noise, lengths = rng.normal(size=(n, 3)), np.where(sign, 5, 3)
    hidden = np.column_stack([sign, np.zeros((n, 2), bool)])
    rows = [rng.normal(size=length) for length in lengths]
    return {
        "gaps": lambda: np.where(hidden, np.nan, noise),
        "mask": lambda: list(np.ma.masked_array(noise, hidden)),
        "text": lambda: pd.DataFrame({"x": noise[:, 0], "g": np.where(sign, "u", "v")}),
        "dates": lambda: pd.DataFrame(
            {"t": pd.to_datetime(lengths, unit="D", utc=True)}
        ),
        "ragged": lambda: rows,
        "dict": lambda: {"x": noise, "events": rows},
        "tables": lambda: [pd.DataFrame({"x": row, "g": "u"}) for row in rows],
        "long": lambda: pd.DataFrame(
            {"sim": np.repeat(range(n), lengths), "x": np.concatenate(rows)}
        ),
        "Dataset": lambda: xr.Dataset(
            {"x": (("sim", "k"), noise), "g": ("sim", np.where(sign, "u", "v"))}
        ),
    }[kind]()


def sign_model(kind, seed, n_sims=100):
    """Return exact draws, draws that ignore the data, the truths and the data."""
    rng = np.random.default_rng(seed)
    theta, prior = rng.normal(size=(n_sims, 1)), rng.normal(size=(n_sims, 30, 1))
    data = telling_data(kind, theta[:, 0] > 0, rng)
    return np.abs(prior) * np.sign(theta)[:, None], prior, theta, data


@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data_are_information(kind):
    exact, prior, theta, data = sign_model(kind, 0)
    options = {"data": data, "n_resamples": 999, "random_state": 0}

    assert diagnose(prior, theta, **options).pvalue < 0.005
    assert diagnose(exact, theta, **options).pvalue > 0.001


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["gaps", "text", "dict"])
def test_a_conditional_map_learns_from_awkward_data_and_is_saved(kind, tmp_path):
    _, prior, theta, data = sign_model(kind, 0)
    calibrator = ScoringRuleCalibrator(family="conditional", random_state=0)
    calibrator.fit(prior, theta, data=data).save(tmp_path / "file")
    _, prior, theta, data = sign_model(kind, 1)

    corrected = ScoringRuleCalibrator.load(tmp_path / "file").transform(
        prior, data=data
    )

    assert np.mean(np.sign(corrected.mean(axis=1)) == np.sign(theta)) > 0.9
    assert_array_equal(corrected, calibrator.transform(prior, data=data))


@pytest.mark.parametrize(
    ("kind", "usual", "odd"),
    [
        ("gaps", [np.nan, 0, 0], [0, np.nan, np.nan]),
        ("text", {"g": "u", "x": 0}, {"g": "w", "x": 0}),
        ("ragged", [0.5, -1, 0.2], np.linspace(-1, 1, 40)),
        (
            "dict",
            {"events": [0.5, -1, 0.2], "x": np.zeros(3)},
            {"events": [9.5, 8, 9.2, 9], "x": np.zeros(3)},
        ),
        (
            "tables",
            pd.DataFrame({"g": "u", "x": [0.5, -1, 0.2]}),
            pd.DataFrame({"g": "w", "x": [0.5, -1, 0.2]}),
        ),
    ],
)
def test_an_awkward_observation_is_compared_like_the_simulations(kind, usual, odd):
    test = MisspecificationTest(random_state=0).fit(sign_model(kind, 0)[3])

    assert test.test(usual).passed
    assert not test.test(odd).passed
    assert len(test.test([usual, odd]).pvalues) == 2


def awkward_simulator(theta, rng):
    output = {
        "x": theta[0],
        "gap": np.nan if theta[0] > 0 else 1,
        "g": "uv"[int(theta[0] > 0)],
    }
    return output if theta[0] < 0.5 else dict(reversed(output.items()))


@pytest.mark.parametrize("vectorized_sampler", [False, True])
def test_gaps_text_and_names_survive_a_checkpoint_a_file_and_a_join(
    vectorized_sampler, tmp_path
):
    def run(simulator, n_jobs=None):
        return simulate(
            norm(),
            simulator,
            lambda data, rng: rng.normal(size=(len(data), 5, 1))[
                ... if vectorized_sampler else 0
            ],
            n_simulations=20,
            vectorized_sampler=vectorized_sampler,
            checkpoint=tmp_path / "run",
            **RUN,
        )

    first = run(awkward_simulator)
    resumed = run(lambda theta, rng: pytest.fail("It was simulated again."))
    resumed.save(tmp_path / "file")
    loaded = pickle.loads(pickle.dumps(Simulations.load(tmp_path / "file")))
    other = pd.DataFrame({"gap": [np.nan], "x": [7.0], "g": ["v"]})
    sims = loaded + Simulations([[7.0]], other, np.zeros((1, 5, 1)))

    assert not first.failures
    assert_array_equal(resumed.draws, first.draws)
    data, theta = dict(zip(sims.data_names, sims.data.T, strict=True)), sims.theta[:, 0]
    assert_array_equal(data["x"].astype(float), theta)
    assert_array_equal(np.isnan(data["gap"].astype(float)), theta > 0)
    assert_array_equal(data["g"], np.where(theta > 0, "v", "u"))
    sampler = PosteriorSampler(lambda x, rng: rng.normal(size=(5, 1)), random_state=0)
    assert_array_equal(sampler.transform(first.data), sampler.transform(loaded.data))


def test_counts_are_matched_by_category_and_a_lost_one_is_refused():
    def counts(theta, rng):
        return pd.Series([3] * int(theta[0]) + [7] * 2).value_counts()

    sims = simulate(lambda rng: rng.choice([1, 5]), counts, n_simulations=20, **RUN)

    assert_array_equal(sims.data[:, sims.data_names.index("3")], sims.theta[:, 0])
    with pytest.raises(ValueError, match=r"labels of the data of simulation.*reindex"):
        simulate(lambda rng: rng.choice([0, 5]), counts, n_simulations=20, **RUN)


def test_labels_are_matched_at_any_depth():
    def data_set(order):
        grid = xr.DataArray([[1, 2], [3, 4]], {"u": ["a", "b"], "v": [10, 20]})
        grid = grid.T.isel(u=[1, 0], v=[1, 0]) if order < 0 else grid
        row = pd.Series({"p": 5, "q": 6})[::order]
        inner = dict([("grid", grid), ("rows", [row, row + 2])][::order])
        return dict([("inner", inner), ("last", 9)][::order])

    sims = Simulations([0.0, 1.0], [data_set(1), data_set(-1)])

    assert_array_equal(sims.data, [range(1, 10)] * 2)


def test_a_predictive_check_takes_ragged_replicates():
    def events(theta, rng):
        return rng.normal(size=rng.poisson(theta[0]))

    for statistics in (None, len):
        check = PredictiveCheck(
            events, statistics=statistics, n_replicates=99, random_state=0
        )
        check.fit(np.full((9, 1), 8.0))
        assert not check.test(np.linspace(-2, 2, 40)).passed
        assert check.test(np.linspace(-1.5, 1.5, 8)).passed


def test_quantities_may_be_named_vectors_or_computed_values():
    rng = np.random.default_rng(0)
    truth = {"s": rng.normal(size=30), "b": rng.normal(size=(30, 2))}
    draws = {"b": rng.normal(size=(30, 19, 2)), "s": rng.normal(size=(30, 19))}
    data = {"n": [[0] * (1 + i % 2) for i in range(30)], "y": rng.normal(size=(30, 2))}
    at_draws = norm.logpdf(data["y"][:, None], draws["b"])
    at_truth = norm.logpdf(data["y"], truth["b"])
    groups = [xr.Dataset({"y": (("draw", "obs"), values)}) for values in at_draws]
    quantities = {
        "f": lambda theta, data: norm.logpdf(data["y"], theta["b"]),
        "given": (at_draws, at_truth),
        "group": (groups, {"y": at_truth}),
    }

    test = SBCValidator(quantities=quantities, thin=1).fit(draws, truth, data=data)

    assert test.names_[3:] == [
        *("f[0]", "f[1]", "given[0]", "given[1]", "group(y[0])", "group(y[1])")
    ]
    assert_allclose(
        test.ranks_[:, 3:], np.tile((at_draws < at_truth[:, None]).sum(1), 3)
    )
    with pytest.raises(KeyError, match="theta has no 'c'"):
        SBCValidator(quantities=lambda theta, _: theta["c"]).fit(draws, truth)
    with pytest.raises(ValueError, match="Sum what differs in length"):
        SBCValidator(quantities=lambda t, x: np.outer(t["s"], x["n"])).fit(
            draws, truth, data=data
        )


def test_computed_values_are_thinned_with_their_draws():
    rng = np.random.default_rng(0)
    draws, theta = rng.normal(size=(30, 40, 1)), rng.normal(size=(30, 1))

    test = SBCValidator(quantities=(np.exp(draws), np.exp(theta)), thin=4)

    assert_array_equal(*test.fit(draws, theta).ranks_.T)


def test_a_named_tuple_from_a_simulator_is_matched_by_its_fields():
    Simulated, Observed = namedtuple("Simulated", "a b"), namedtuple("Observed", "b a")

    def simulator(theta, rng):
        return Simulated(*rng.normal([[0], [100]], size=(2, 3)))

    sims = simulate(stats.norm(), simulator, n_simulations=60, random_state=0)
    assert sims.data.shape == (60, 2, 3)
    rows = [simulator(None, np.random.default_rng(seed)) for seed in range(60)]
    check = MisspecificationTest(random_state=0).fit(rows)
    a, b = simulator(None, np.random.default_rng(99))
    assert check.test(Observed(b, a)).effect == check.test(Simulated(a, b)).effect
