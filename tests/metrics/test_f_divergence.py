import numpy as np
import pytest
from scipy import integrate, special, stats

from skcalib.metrics import f_divergence

INTEGRANDS = {
    "total_variation": lambda p, q: abs(p - q) / 2,
    "hellinger": lambda p, q: (p**0.5 - q**0.5) ** 2 / 2,
    "jensen_shannon": lambda p, q: special.rel_entr([p, q], (p + q) / 2).mean(),
}


def estimate(q, p, kind):
    rng = np.random.default_rng(0)
    return f_divergence(
        q.rvs((8000, 1), random_state=rng),
        p.rvs((20000, 1), random_state=rng),
        log_prob=lambda theta: q.logpdf(theta) + 40,
        log_posterior=lambda theta: p.logpdf(theta) - 700,
        kind=kind,
    )


@pytest.mark.parametrize("kind", INTEGRANDS)
@pytest.mark.parametrize(
    ("q", "p"),
    [
        (stats.norm(), stats.norm()),
        (stats.norm(1, 0.5), stats.laplace()),
        (stats.uniform(0, 2), stats.uniform(1, 3)),
        (stats.uniform(0, 1), stats.uniform(2, 1)),
    ],
    ids=["exact", "smooth", "overlapping", "disjoint"],
)
def test_it_agrees_with_quadrature_whatever_the_constants(q, p, kind):
    x = np.linspace(-12, 12, 24000)
    pairs = zip(p.pdf(x), q.pdf(x), strict=True)
    exact = integrate.trapezoid([INTEGRANDS[kind](*pair) for pair in pairs], x)
    exact = exact**0.5 if kind == "hellinger" else exact
    assert estimate(q, p, kind) == pytest.approx(exact, abs=0.015)


def test_both_directions_of_kl_have_their_closed_form():
    q, p = stats.norm(0, 0.7), stats.norm()
    for kind, ratio in ("kl", 1 / 0.7), ("reverse_kl", 0.7):
        exact = (ratio**2 - 1) / 2 - np.log(ratio)
        assert estimate(q, p, kind) == pytest.approx(exact, abs=0.02)
