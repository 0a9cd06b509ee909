import numpy as np
import pytest
from scipy import stats

from skcalib.benchmark import Calibrated
from skcalib.calibration import ScoringRuleCalibrator
from skcalib.inference import SMCABC, RejectionABC
from tests.benchmark.helpers import Returns, exact, run
from tests.inference.models import OBSERVED, PRIOR, assert_near_posterior, simulator


class Overconfident:
    """Too narrow and shifted."""

    random_state = None

    def sample_posterior(self, prior, simulator, observed):
        assert prior is PRIOR
        rng = np.random.default_rng(self.random_state)
        simulator(np.zeros((simulator.budget, 2)), rng)
        return rng.normal(observed / 2 + 1, 0.2, size=(500, 2))


class AmortizedOverconfident(Overconfident):
    def fit(self, data, theta):
        assert len(data) == 2000
        return self

    def transform(self, data):
        rng = np.random.default_rng(self.random_state)
        return rng.normal(data[:, None] / 2 + 1, 0.2, size=(len(data), 500, 2))


@pytest.mark.parametrize(
    ("algorithm", "n_calls"),
    [(AmortizedOverconfident(), 2300), (Overconfident(), 300 + 301 * 6)],
)
def test_a_known_fault_is_repaired_within_the_budget(algorithm, n_calls):
    both = Calibrated(
        algorithm,
        ScoringRuleCalibrator(family="diagonal"),
        n_calibration=300,
        n_simulations=2300,
        random_state=0,
    )

    draws = both.sample_posterior(PRIOR, simulator, OBSERVED)

    assert_near_posterior(draws, 0.25)
    assert both.n_simulator_calls_ == n_calls


def test_the_benchmark_counts_both_steps():
    calibrator = ScoringRuleCalibrator(family="shift")
    pairs = [Calibrated(first, calibrator) for first in (RejectionABC(), SMCABC())]

    results = run(None, pairs, 1070, n_observations=1, on_error="raise")

    assert results["algorithm"][1] == "SMCABC + ScoringRuleCalibrator"
    assert list(results["n_simulator_calls"]) == [1070, 1070]
    assert all(draws.shape == (300, 2) for draws in results.draws.values())


@pytest.mark.filterwarnings("ignore:.*(range|bounds)")
def test_the_priors_bounds_are_used_where_the_algorithm_keeps_them():
    def fitted(algorithm):
        both = Calibrated(algorithm, ScoringRuleCalibrator(), random_state=0)
        draws = both.sample_posterior([stats.uniform()] * 2, simulator, OBSERVED)
        return draws, both.calibrator_

    draws, _ = fitted(RejectionABC())
    _, calibrator = fitted(
        Returns(lambda p, s, x: exact(x, 50, np.random.default_rng(0)))
    )

    assert np.all((draws >= 0) & (draws <= 1))
    assert calibrator.bounds is None


def test_a_calibrator_that_names_data_gets_it():
    class Recentre:
        def fit(self, X, y, data):
            self.slope = np.sum(data * y) / np.sum(data**2)

        def transform(self, X, data):
            return X - X.mean(axis=1, keepdims=True) + self.slope * data[:, None]

    both = Calibrated(RejectionABC(), Recentre(), n_simulations=2000, random_state=0)

    draws = both.sample_posterior(PRIOR, simulator, [10, -10])

    np.testing.assert_allclose(draws.mean(axis=0), [5, -5], atol=0.8)


@pytest.mark.parametrize(
    ("both", "message"),
    [
        (
            Calibrated(SMCABC(), ScoringRuleCalibrator(), n_calibration=500),
            "nothing of",
        ),
        (Calibrated(SMCABC(), ScoringRuleCalibrator), "must be an instance"),
        (Calibrated(ScoringRuleCalibrator(), SMCABC()), "needs the method"),
    ],
)
def test_what_cannot_work_is_refused_before_simulating(both, message):
    with pytest.raises((ValueError, TypeError), match=message):
        both.sample_posterior(PRIOR, pytest.fail, OBSERVED)


class NarrowShares(Overconfident):
    total = 1.0

    def fit(self, data, theta):
        return self

    def transform(self, data):
        rng = np.random.default_rng(0)
        return self.total * np.array([rng.dirichlet(4 * (c + 2), 50) for c in data])


@pytest.mark.filterwarnings("ignore:A fault remains")
@pytest.mark.parametrize(("total", "kept"), [(1, {(0, 1, 2): "simplex"}), (0.9, None)])
def test_the_calibrator_gets_the_priors_constraints_if_draws_obey_them(total, kept):
    algorithm = NarrowShares()
    algorithm.total = total
    both = Calibrated(
        algorithm, ScoringRuleCalibrator(), n_simulations=400, random_state=0
    )
    both.sample_posterior(
        stats.dirichlet([2, 2, 2]),
        lambda shares, rng: rng.multinomial(20, shares),
        np.array([5, 5, 10]),
    )
    assert both.calibrator_.constraints == kept
