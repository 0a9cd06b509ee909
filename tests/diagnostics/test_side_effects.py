"""One fault, or none, in draws whose structure can pass for another fault."""

import numpy as np
import pytest

from skcalib import SBCValidator, diagnose
from skcalib._core.draws.thinning import find_thinning


def from_one_table(n_draws):
    """Return exact ABC draws for a binomial count; equal counts get equal draws."""
    rng = np.random.default_rng(0)
    table, y = rng.random(50_000), rng.random(400)
    simulated, counts = rng.binomial(20, table), rng.binomial(20, y)
    return np.array([table[simulated == x][:n_draws] for x in counts])[..., None], y


def test_copies_of_a_fit_are_no_evidence_of_autocorrelation():
    X, y = from_one_table(500)
    assert find_thinning(X, "auto").step.max() == 1
    assert SBCValidator(random_state=0).fit(X, y).pvalue_ > 0.001


def test_many_copies_of_few_draws_are_named():
    X, y = from_one_table(30)
    with pytest.warns(UserWarning, match="has the same draws as"):
        SBCValidator(random_state=0).fit(X, y)


def test_an_exact_relation_does_not_add_a_finding():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(300, 4))
    X = (y + rng.normal(size=y.shape))[:, None] / 2 + rng.normal(size=(300, 50, 4)) / 2
    X, y = (v - v.mean(axis=-1, keepdims=True) for v in (X, y))
    assert [f.kind for f in diagnose(X, y, random_state=0).findings] == ["too_narrow"]


@pytest.mark.parametrize(("factor", "kind"), [(0.6, "too_narrow"), (1.4, "too_wide")])
def test_a_wrong_width_of_a_logarithm_is_not_taken_for_modes(factor, kind):
    rng = np.random.default_rng(0)
    logs = 2 * rng.normal(size=400)
    mean = (logs + 2 * rng.normal(size=400))[:, None] / 2
    X = np.exp(mean + factor * 2**0.5 * rng.normal(size=(400, 100)))
    first = diagnose(X, np.exp(logs), random_state=0).findings[0]
    assert first.kind == kind
    assert "ScoringRuleCalibrator" in first.advice
