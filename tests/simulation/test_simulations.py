from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from skcalib import Simulations
from skcalib._core.storage import write_archive
from skcalib.simulation import Failure
from tests.simulation.models import assert_same, fragile, run

WIDE = [norm(0, 2), norm(0, 2)]


def test_simulations_made_elsewhere_are_added_by_name():
    ours, theirs = run(), run(random_state=1)
    outside = Simulations(
        pd.DataFrame(theirs.theta[:, ::-1], columns=["b", "a"]),
        theirs.data.tolist(),
        {"a": theirs.draws[..., 0], "b": theirs.draws[..., 1]},
    )

    joined = ours + outside

    assert_same(joined[:30], ours)
    assert_same(joined[np.arange(60) >= 30], theirs)


def test_joining_keeps_weights_and_ratios_beside_their_draws():
    def longer(data, rng):
        return rng.normal(size=(18, 2))

    weighted = run(sampler=longer, proposal=WIDE, random_state=1)

    with pytest.warns(UserWarning, match="thinned to 9"):
        joined = run() + weighted

    assert_allclose(joined.sample_weight, [1] * 30 + [*weighted.sample_weight])
    members = np.hstack([joined.theta[:, None], joined.draws])[30:]
    expected = np.sum(norm.logpdf(members, 0, 2) - norm.logpdf(members), axis=2)
    assert_allclose(joined.log_ratio, [*np.zeros((30, 10)), *expected], atol=1e-12)


def test_a_table_with_ratios_alone_is_not_joined_as_if_from_the_prior():
    first, second = run(proposal=WIDE), run(proposal=WIDE, random_state=1)
    expected = (first + second).sample_weight
    second.sample_weight = None

    assert_allclose((first + second).sample_weight, expected)


def test_joining_runs_of_one_seed_warns():
    with pytest.warns(UserWarning, match="20 simulations repeat"):
        run() + run(n_simulations=20)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"sampler": None}, "all the tables must have draws"),
        ({"parameter_names": ["a", "c"]}, "same parameters"),
        ({"simulator": lambda theta, rng: theta[:1]}, "one shape"),
    ],
)
def test_tables_of_other_models_are_not_joined(other, message):
    with pytest.raises(ValueError, match=message):
        run() + run(random_state=1, **other)


def test_failed_rows_made_elsewhere_raise_or_are_dropped_together():
    whole = run(n_simulations=200, proposal=WIDE)
    data, draws = whole.data.copy(), whole.draws.copy()
    data[17:22, 0], draws[22:27, 3] = np.inf, np.nan
    options = {"sample_weight": whole.sample_weight, "log_ratio": whole.log_ratio}

    with pytest.raises(ValueError, match="data of simulation 17"):
        Simulations(whole.theta, data)
    with pytest.warns(UserWarning, match=r"10 of 200 .* biases"):
        sims = Simulations(whole.theta, data, draws, on_error="record", **options)

    assert [failure.index for failure in sims.failures] == [*range(17, 27)]
    for name in ("theta", "data", "draws", *options):
        expected = np.delete(getattr(whole, name), range(17, 27), axis=0)
        assert_array_equal(getattr(sims, name), expected)


def test_a_dict_of_data_is_stored_as_simulate_stores_it():
    ours = run(lambda theta, rng: {"y": theta, "total": theta.sum()}, None)

    sims = Simulations(ours.theta, {"y": ours.theta, "total": ours.theta.sum(axis=1)})
    rows = [{"y": theta, "total": theta.sum()} for theta in ours.theta]
    rows[1] = dict(reversed(rows[1].items()))

    assert_array_equal(sims.data, ours.data)
    assert_array_equal(Simulations(ours.theta, rows).data, ours.data)


def test_unequal_numbers_of_rows_are_refused():
    with pytest.raises(ValueError, match="one row for each of the 3"):
        Simulations([1, 2, 3], data=[1, 2])


@pytest.mark.filterwarnings("ignore:.*simulations failed")
@pytest.mark.parametrize(
    "make",
    [
        lambda: run(fragile, proposal=WIDE, on_error="record"),
        lambda: run(lambda theta, rng: theta > 0, None, parameter_names=["θ", "lp__"]),
        lambda: Simulations(np.float32([1, 2]), draws=np.float32([[1], [2]])),
        lambda: run()[:0],
    ],
)
def test_a_saved_table_loads_as_it_was(tmp_path, make):
    sims = make()

    sims.save(tmp_path / "new" / "sims")

    assert_same(Simulations.load(str(tmp_path / "new" / "sims")), sims)


def test_version_1_opens_for_ever():
    folder = Path(__file__).parent / "files"

    sims = Simulations.load(folder / "version-1.skcalib")
    ragged = Simulations.load(folder / "version-1-ragged.skcalib")

    assert sims.parameter_names == ["mu", "β[0]"]
    assert_array_equal(sims.theta, [[0.5, -1.0], [1.5, 2.0]], strict=True)
    assert_array_equal(sims.data, np.int16([[1, 2, 3], [4, 5, 6]]), strict=True)
    draws = np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    assert_array_equal(sims.draws, draws, strict=True)
    assert_array_equal(sims.sample_weight, [0.5, 1.5])
    assert_array_equal(sims.log_ratio, [[0.25, 0, -np.inf], [-0.75, 1, 2]])
    assert sims.failures == [
        Failure(1, (9.0, -9.0), 2**63 - 1, "simulator", "ValueError: diverged"),
        Failure(3, (8.0, 0.0), None, "sampler", "NaN or infinity in the draws"),
    ]
    assert [row.tolist() for row in ragged.data] == [[1.0], [2.0, 3.0]]
    assert ragged.draws is ragged.sample_weight is ragged.log_ratio is None


def test_ragged_data_survive_saving(tmp_path):
    Simulations([0, 1, 2], [np.ones((2, 1)), np.ones((2, 2)), 3]).save(tmp_path / "f")

    sims = Simulations.load(tmp_path / "f")

    assert [row.shape for row in sims.data] == [(2, 1), (2, 2), ()]


@pytest.mark.parametrize(
    "columns", [{}, {"theta": np.ones((2, 2))}, {"theta": np.ones((2, 1)), "data": 3}]
)
def test_a_file_whose_arrays_do_not_fit_is_reported_as_damaged(tmp_path, columns):
    content = {"parameter_names": ["a"], "failures": [], **columns}
    write_archive(tmp_path / "f", "Simulations", content)

    with pytest.raises(ValueError, match="damaged"):
        Simulations.load(tmp_path / "f")
