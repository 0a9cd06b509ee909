"""Corrections keep constraints, and say so when they break one that nobody stated."""

import json
import pickle
import shutil
import warnings
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.model_selection import KFold

from skcalib import CoverageCalibrator, ScoringRuleCalibrator, calibrate
from skcalib._core.storage import read_archive
from skcalib.calibration import CorrectionWarning
from skcalib.calibration._calibrate.proposals import InflatedProposal
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._relations import learn_relations
from skcalib.interop import as_prior
from skcalib.metrics import energy_score
from skcalib.simulation import Checkpoint
from tests.calibration.helpers import coverage
from tests.constrained import CIRCLE, KINDS, angles, assert_valid, names_of, sample

pytestmark = pytest.mark.filterwarnings(
    "ignore:A fault remains", "ignore:The coverage of", "ignore:The correction moved"
)
BOTH = [ScoringRuleCalibrator, CoverageCalibrator]
FAST = {ScoringRuleCalibrator: {"family": "diagonal"}, CoverageCalibrator: {}}


def narrow(kind, n_sims=200, n_draws=40, seed=0):
    """Return draws at half their right width, and truths."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(size=(n_sims, 1, 6))
    z = centre + 0.5 * rng.normal(size=(n_sims, n_draws + 1, 6))
    return sample(kind, (z + centre)[:, 1:] / 2), sample(kind, z[:, 0])


def make(cls, **settings):
    return cls(random_state=0, **FAST[cls], **settings)


def version_of(path):
    with ZipFile(path) as archive:
        return json.loads(archive.read("skcalib.json"))["version"]


@pytest.mark.filterwarnings("error:The correction")
@pytest.mark.parametrize("cls", BOTH)
@pytest.mark.parametrize("kind", KINDS)
def test_corrected_draws_are_valid_and_cover_also_from_a_file(kind, cls, tmp_path):
    X, y = narrow(kind)
    calibrator = make(cls, constraints={"v": kind}, parameter_names=names_of(kind))
    calibrator.fit(X.astype(np.float32), y).save(tmp_path / "file")
    X, y = narrow(kind, seed=1)
    X, varies = X.astype(np.float32), np.ptp(y, axis=0) > 1e-9

    corrected = calibrator.transform(X)

    assert corrected.dtype == np.float32
    assert_valid(kind, corrected)
    assert coverage(X, y)[varies].mean() < 0.65
    assert coverage(corrected, y)[varies].mean() == pytest.approx(0.9, abs=0.07)
    loaded = cls.load(tmp_path / "file")
    assert version_of(tmp_path / "file") == 2
    assert loaded.get_params() == calibrator.get_params()
    assert_array_equal(loaded.transform(X), corrected)


def test_a_file_without_constraints_is_one_that_the_first_release_reads(tmp_path):
    X, y, _ = angles(np.random.default_rng(0), 20, 10)
    CoverageCalibrator(constraints=stats.norm()).fit(X, y).save(tmp_path / "file")
    assert version_of(tmp_path / "file") == 1
    with read_archive(tmp_path / "file", "CoverageCalibrator") as content:
        assert "constraints" not in content["settings"]


@pytest.mark.parametrize("centre", [None, 0.0])
def test_an_angle_at_half_its_width_is_doubled_also_across_the_seam(centre):
    X, y, _ = angles(np.random.default_rng(0), 1500, 40, scale=0.5, centre=centre)
    calibrator = ScoringRuleCalibrator(
        constraints=CIRCLE, bounds=CIRCLE[1:], random_state=0
    )
    corrected = calibrator.fit(X, y).transform(X)

    assert 1.8 < calibrator.matrix_.item() < 2.2
    assert np.all((corrected >= 0) & (corrected < 2 * np.pi))
    assert_allclose(stats.circstd(corrected, axis=1).mean(), 0.365, rtol=0.1)


def test_an_exact_posterior_that_fills_the_circle_is_not_widened():
    X, y, _ = angles(np.random.default_rng(0), 1500, 10, kappa=0)
    calibrator = CoverageCalibrator(constraints=CIRCLE, random_state=0).fit(X, y)
    before, _ = calibrator.report_.coverage["theta[0]"]
    assert before == pytest.approx(0.9, abs=0.025)
    assert_allclose(calibrator.transform(X), X, atol=0.02)


def test_intervals_are_of_the_parameters_themselves():
    calibrator = CoverageCalibrator(constraints="simplex", random_state=0)
    calibrator.fit(*narrow("simplex", 600))
    X, y = narrow("simplex", 2000, seed=1)
    low, high = np.moveaxis(calibrator.predict_interval(X), -1, 0)
    assert low.min() >= 0
    assert high.max() <= 1
    assert_allclose(np.mean((low <= y) & (y <= high), axis=0), 0.9, atol=0.04)


@pytest.mark.parametrize("kappa", [0, 8])
def test_an_arc_covers_across_the_seam(kappa):
    rng = np.random.default_rng(0)
    old, new = (angles(rng, 1500, 20, kappa=kappa, scale=0.5, centre=0) for _ in "ab")
    calibrator = CoverageCalibrator(constraints=CIRCLE, random_state=0).fit(*old[:2])
    low, high = calibrator.predict_interval(new[0]).T
    inside = (new[1] - low) % (2 * np.pi) <= high - low
    assert inside.mean() == pytest.approx(0.9, abs=0.035)


def direction(points):
    return np.arctan2(points[:, 1], points[:, 0])


def unit_vector(free):
    return np.hstack([np.cos(free), np.sin(free)])


def test_a_pair_of_functions_may_have_fewer_coordinates_and_is_not_saved(tmp_path):
    X, y, _ = angles(np.random.default_rng(0), 600, 30, scale=0.5, centre=0)
    X, y = (np.stack([np.cos(v), np.sin(v)], axis=-1) for v in (X, y))
    calibrator = make(ScoringRuleCalibrator, constraints=(direction, unit_vector))

    corrected = pickle.loads(pickle.dumps(calibrator.fit(X, y))).transform(X)

    assert_allclose(np.linalg.norm(corrected, axis=-1), 1)
    assert_allclose(calibrator.matrix_, np.diag([2, 1]), atol=0.25)
    with pytest.raises(TypeError, match="your own functions"):
        calibrator.save(tmp_path / "file")


@pytest.mark.parametrize("cls", BOTH)
def test_zero_shares_and_whole_numbers_stay_what_they_are(cls):
    (shares, true_shares), (days, true_days) = narrow("simplex"), narrow("ordered")
    X, y = np.dstack([shares, days * 20]), np.hstack([true_shares, true_days * 20])
    for values in (X, y):
        values[..., :3] *= values[..., :3] > 0.15
        values[..., :3] /= values[..., :3].sum(axis=-1, keepdims=True)
        values[..., 3:] = values[..., 3:].round()
    constraints = {(0, 1, 2): "simplex", (3, 4, 5): "ordered"}
    bounds = [None] * 3 + [(-40, 400)] * 3

    corrected = make(cls, constraints=constraints, bounds=bounds).fit_transform(X, y)

    assert_array_equal(corrected[..., :3] == 0, X[..., :3] == 0)
    assert_allclose(corrected[..., :3].sum(axis=-1), 1)
    assert_array_equal(corrected[..., 3:], corrected[..., 3:].round())
    assert np.all(np.diff(corrected[..., 3:], prepend=-40, append=400) > 0)
    assert np.all(coverage(corrected, y)[3:] > coverage(X, y)[3:] + 0.05)


def test_draws_that_break_a_constraint_are_refused():
    X, y = narrow("simplex", 20, 10)
    calibrator = CoverageCalibrator(constraints="simplex").fit(X, y)
    X[7, 3, 0] += 0.01
    for use in (calibrator.transform, calibrator.predict_interval):
        with pytest.raises(ValueError, match=r"sum to 1, but X has .* in row 7"):
            use(X)
    with pytest.raises(ValueError, match="sum to 1"):
        calibrator.fit(X, y)


def test_a_broken_relation_is_a_warning_also_from_a_file(tmp_path):
    X, y = narrow("simplex")
    CoverageCalibrator(bounds=[(0, 1)] * 3).fit(X, y).save(tmp_path / "file")
    with pytest.warns(CorrectionWarning, match=r"equation between theta\[0\], theta"):
        CoverageCalibrator.load(tmp_path / "file").transform(X[0])
    assert version_of(tmp_path / "file") == 1


RELATIONS = {
    "between a, b": lambda a, b, c: (a, 3 - 2 * a, c),
    "between b, c": lambda a, b, c: (a, b, np.exp(b)),
    "between a, c": lambda a, b, c: (np.cos(a), b, np.sin(a)),
    "between a, b, c": lambda a, b, c: (a, b, a * b),
    "order a <= c": lambda a, b, c: (np.minimum(a, c), b, np.maximum(a, c)),
}


@pytest.mark.parametrize("words", RELATIONS)
def test_a_relation_is_named_when_broken_and_only_then(words):
    rng, names = np.random.default_rng(0), list("abc")
    X, new = np.stack(RELATIONS[words](*rng.normal(size=(3, 2, 50, 40))), axis=-1)
    X = X.astype(np.float32)
    relations = learn_relations(X[:, 1:], X[:, 0], np.arange(50), names)
    assert relations.describe_break(X, new, names) == ""
    assert relations.describe_break(new, new * [1.2, 1.1, 1], names).endswith(words)


def test_a_matrix_that_is_no_longer_definite_is_named():
    X, y = narrow("covariance", 30)
    names, stretch = names_of("covariance"), 3 - 2 * np.eye(3).ravel()
    relations = learn_relations(X, y, np.arange(30), names)
    assert "definiteness of v" in relations.describe_break(X, X * stretch, names)


@pytest.mark.parametrize("n_sims", [3, 10, 200])
def test_no_equation_is_found_in_tight_narrow_or_heavy_tailed_values(n_sims):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n_sims, 1, 4)) + 0.01 * rng.normal(size=(n_sims, 50, 4))
    X = np.dstack([z[..., 0], 1e6 + z[..., 1], np.exp(8 * z[..., 2]), 1 / z[..., 3]])
    found = learn_relations(X[:, 1:], X[:, 0], np.arange(n_sims), list("abcd"))
    assert not found.equations


@pytest.mark.parametrize(
    "prior",
    [stats.dirichlet([2, 3, 4]), stats.invwishart(7, np.eye(2)), stats.vonmises(1)],
)
def test_weights_turn_a_proposal_on_the_free_scale_into_the_prior(prior):
    rng = np.random.default_rng(0)
    space = Space(as_prior(prior), None, None, None)
    draws = space.pool[space.pool[:, 0] > np.median(space.pool[:, 0])]
    space.centre_on(draws)
    proposal = InflatedProposal(space, draws, 4, resample=False)
    theta = proposal.sample(20_000, rng)
    weight = np.exp(-proposal.log_ratio(theta))

    quartiles = np.quantile(space.prior.sample(20_000, rng), [0.25, 0.75], axis=0)
    shares = np.average(theta[:, None] < quartiles, axis=0, weights=weight)
    assert proposal.exact
    assert np.abs(shares - [[0.25], [0.75]]).max() < 0.025


@pytest.mark.peers
@pytest.mark.parametrize("name", ["torch.LKJCholesky", "numpyro.LKJ"])
def test_the_jacobian_fits_other_libraries_densities(name):
    library, law = name.split(".")
    prior = getattr(pytest.importorskip(f"{library}.distributions"), law)(3, 2.0)
    space = Space(as_prior(prior), None, None, None)
    proposal = InflatedProposal(space, space.pool, 1, resample=False)
    theta = proposal.sample(5000, np.random.default_rng(0))
    weight = np.exp(-proposal.log_ratio(theta))
    # Each correlation is a stretched Beta(2.5, 2.5), and the first column holds two.
    squares = np.average(theta[:, [3, 6]] ** 2, axis=0, weights=weight)
    assert_allclose(squares, 1 / 6, rtol=0.06)


def counts_model(**settings):
    """Correct draws of three shares that are half as wide as they should be."""
    defaults = {
        "prior": {"w": stats.dirichlet([2, 2, 2])},
        "simulator": lambda shares, rng: rng.multinomial(60, shares),
        "sampler": lambda counts, rng: rng.dirichlet(4 * (counts + 2), 100),
        "family": "diagonal",
        "progress": False,
        "random_state": 0,
    }
    return calibrate(np.array([10, 30, 20]), **defaults | settings)


@pytest.mark.filterwarnings("error:The correction")
def test_calibrate_reads_a_simplex_from_its_prior():
    result = counts_model(n_simulations=150)
    assert_valid("simplex", result.draws)
    assert_valid("simplex", result.simulations.theta)
    assert_allclose(
        result.draws.std(0), stats.dirichlet([12, 32, 22]).var() ** 0.5, 0.3
    )


def test_calibrate_moves_a_sampler_onto_the_simplex_and_says_so():
    with pytest.warns(UserWarning, match="100% of the sampler's draws lay outside"):
        result = counts_model(
            sampler=lambda counts, rng: 1.05 * rng.dirichlet(counts + 2, 20),
            n_simulations=20,
        )
    assert_valid("simplex", result.draws)


def test_calibrate_corrects_an_angle_on_the_seam():
    result = calibrate(
        [0.0],
        stats.uniform(0, 2 * np.pi),
        lambda angle, rng: (angle + rng.vonmises(0, 8)) % (2 * np.pi),
        lambda x, rng: (x - 0.2 + rng.vonmises(0, 8, (200, 1)) / 2) % (2 * np.pi),
        calibrator=ScoringRuleCalibrator(constraints=CIRCLE),
        n_simulations=200,
        progress=False,
        random_state=0,
    )
    assert abs(stats.circmean(result.draws, np.pi, -np.pi)) < 0.1
    assert stats.circstd(result.draws) == pytest.approx(0.365, rel=0.2)
    assert result.report.coverage_after[-2, 0] == pytest.approx(0.9, abs=0.06)


def test_calibrate_refuses_a_part_of_a_constraint():
    with pytest.raises(ValueError, match="all of them or none"):
        counts_model(constraints={"w": "simplex"}, parameters=["w[0]"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_run_that_began_on_the_natural_scale_resumes_on_it(tmp_path, monkeypatch):
    def refuse(values, rng):
        pytest.fail("Finished work was done again.")

    def store(self, key, value, store=Checkpoint.__setitem__):
        if key != "free scale":  # Which the first release did not write.
            store(self, key, value)

    settings = {"n_simulations": 20, "checkpoint": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "__setitem__", store)
        first = counts_model(constraints={"w": None}, **settings)
    again = counts_model(simulator=refuse, sampler=refuse, **settings)
    assert_array_equal(again.draws, first.draws)

    shutil.rmtree(tmp_path / "run")
    first = counts_model(**settings)
    again = counts_model(simulator=refuse, sampler=refuse, **settings)
    assert_array_equal(again.draws, first.draws)
    assert again.calibrator.constraints


@pytest.mark.slow
@pytest.mark.parametrize("cls", BOTH)
def test_an_ordinal_regression_gets_valid_draws_that_cover(shared, cls):
    file = np.load(shared / "posteriors/advi_ordinal.npz")
    X, y = file["samples"][:, :100], file["theta"]
    calibrator = cls(
        bounds={"tau": (0, None)},
        constraints={"L": "corr_cholesky", "w": "simplex", "c": "ordered"},
        parameter_names=list(file["names"]),
        random_state=0,
    )
    corrected = np.empty_like(X)
    for seen, new in KFold(2).split(X):
        corrected[new] = calibrator.fit(X[seen], y[seen]).transform(X[new])

    assert_valid("corr_cholesky", corrected[..., :9])
    assert_valid("simplex", corrected[..., 12:15])
    assert_valid("ordered", corrected[..., 16:19])
    assert np.abs(coverage(corrected, y) - 0.9)[np.ptp(y, axis=0) > 0].mean() < 0.05


def with_mean_row(columns):
    """Return draws as Stan's variational output, whose first row is their mean."""
    table = {name: np.r_[values[0], values] for name, values in columns.items()}
    logs = -np.arange(len(next(iter(table.values()))), dtype=float)
    return pd.DataFrame({"lp__": 0.0, "log_p__": logs, "log_g__": logs} | table)


def test_the_row_of_means_obeys_the_constraints():
    def parameters(angle, z):
        r = np.tanh(z)
        return np.stack([angle, r * 0 + 1, r * 0, r, np.sqrt(1 - r**2), z], axis=-1)

    rng = np.random.default_rng(0)
    names = ["phi", "L.1.1", "L.1.2", "L.2.1", "L.2.2", "z"]
    constraints = {"phi": ("periodic", -np.pi, np.pi), "L": "corr_cholesky"}
    X, y = (
        parameters(rng.vonmises(3.05, kappa, size), rng.normal(size=size))
        for kappa, size in [(32, (60, 50)), (8, 60)]
    )
    X[..., 5], y[:, 5] = rng.normal(size=(60, 50)), rng.normal(size=60)
    calibrator = ScoringRuleCalibrator(
        family="diagonal",
        constraints=constraints,
        parameter_names=names,
        random_state=0,
    ).fit(X, y)
    fits = [with_mean_row(dict(zip(names, fit.T, strict=True))) for fit in X[:2]]
    long = pd.concat([fit.assign(sim=i) for i, fit in enumerate(fits)])

    for table in calibrator.transform(fits[0]), calibrator.transform(long)[51:]:
        mean, draws = table.iloc[0], table.iloc[1:]
        assert np.ptp(draws["phi"]) > 6  # They lie across the seam.
        assert_allclose(mean["phi"], np.angle(np.exp(1j * draws["phi"]).mean()))
        assert_allclose(mean["L.2.1"] ** 2 + mean["L.2.2"] ** 2, 1)
        assert_allclose(mean["z"], draws["z"].mean())


def test_an_order_that_unrelated_parameters_would_keep_is_no_relation():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 21, 2))
    apart = points + np.array([0, 7])
    apart[0, 1], apart[1, 1] = [4, 9], [-1, 3.9]  # The ranges overlap.
    ordered = np.sort(points)

    for values, orders in [(apart, ()), (ordered, ((0, 1),))]:
        assert np.all(values[..., 0] <= values[..., 1])
        found = learn_relations(values[:, 1:], values[:, 0], np.arange(200), ["a", "b"])
        assert found.orders == orders


def test_better_logs_of_small_shares_do_not_spoil_the_large_ones():
    rng = np.random.default_rng(0)
    y = rng.dirichlet(np.full(12, 0.2), 400)
    alpha = 0.2 + rng.multinomial(100, y)[:, None]
    # Log-normal in place of gamma variables, as in a mean-field fit.
    X = alpha * np.exp(rng.normal(size=(400, 60, 12)) / alpha**0.5 - 0.5 / alpha)
    X /= X.sum(axis=2, keepdims=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fitted = ScoringRuleCalibrator(constraints="simplex", random_state=0)
        corrected = fitted.fit(X[:200], y[:200]).transform(X[200:])
    before, after = (np.mean(energy_score(v, y[200:])) for v in (X[200:], corrected))
    assert after < 1.02 * before
