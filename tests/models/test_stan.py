"""Three programs serve every test, since each takes many seconds to compile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import dirichlet, expon, norm

from skcalib import calibrate, check, from_stan, simulate
from tests.models.conjugate import Y, assert_fits, assert_laws, assert_posterior
from tests.models.threads import overlap

pytestmark = pytest.mark.peers

GROUPS = """
data { int N; real noise; real mixing; matrix[N, 2] y; }
parameters { row_vector[2] mu; }
transformed parameters { row_vector[2] center = mu + mixing * reverse(mu); }
model {
  mu ~ normal(0, 2);
  for (i in 1:N) y[i] ~ normal(center, noise);
}
generated quantities {
  vector[N] log_lik;
  for (i in 1:N) log_lik[i] = normal_lpdf(y[i] | center, noise);
}
"""
GENERATOR = """
data { int N; real mixing; }
generated quantities {
  row_vector[2] mu = to_row_vector(normal_rng([0, 0], 2));
  matrix[N, 2] y;
  for (i in 1:N) y[i] = to_row_vector(normal_rng(mu + mixing * reverse(mu), 1));
}
"""
CONSTRAINED = """
data { real top; array[2] int<lower=0> k; }
parameters {
  real<lower=0> rate;  // simplex[3] rate;
  array[2] simplex[3] w;
  real<lower=-1e1, upper=top> a, b;
  real<upper=a + 5> c;
}
model { k ~ poisson(rate); target += w[1, 2] + 10 * w[2, 1] + a; }
"""
DATA = {"N": 3, "noise": 1.0, "mixing": 0.0, "y": Y}


def simulator(theta, rng):
    return {"y": rng.normal(theta, size=Y.shape)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stan")
    for name, code in (("fit", GROUPS), ("draw", GENERATOR), ("other", CONSTRAINED)):
        (folder / f"{name}.stan").write_text(code)
    return lambda name: folder / f"{name}.stan"


def from_python(path, **options):
    prior = {"mu": norm(0, [2, 2])}
    return from_stan(
        path("fit"), data=DATA, prior=prior, simulator=simulator, **options
    )


def from_program(path, method="nuts", **data):
    return from_stan(
        path("fit"), data=DATA | data, generator=path("draw"), method=method
    )


def test_the_generator_gives_the_prior_and_the_data(path):
    model = from_program(path)
    assert model.parameter_names == ["mu[0]", "mu[1]"]
    assert_laws(model)
    with pytest.raises(ValueError, match="give from_stan a simulator="):
        check(model, condition_on=model.observed)


def test_each_method_finds_the_exact_posterior(path):
    assert_fits(from_python(path))
    assert_fits(from_python(path, method="laplace"))
    assert_fits(
        from_python(
            path, method="vi", grad_samples=200, elbo_samples=2000, tol_rel_obj=1e-3
        )
    )
    model = from_python(path, method="pathfinder", draws=2000)
    assert_posterior(model, model.sample(random_state=0), Y)


def test_a_model_passes_and_a_wrong_noise_is_found(path):
    model = from_program(path)
    report = check(model, max_simulations=50, alpha=0.01, random_state=0)
    assert report.passed
    assert {"divergences", "bfmi"} <= report.simulations.sampler_stats.keys()
    other = simulate(model, n_simulations=4, n_jobs=2, random_state=0)
    assert_array_equal(other.draws, report.simulations.draws[:4])
    report = check(from_program(path, noise=0.3), random_state=0)
    assert not report.passed and len(report.simulations) <= 25


def test_a_conditioned_fit_sees_both_data_sets(path):
    model = from_python(path)
    options = {"condition_on": model.observed, "max_simulations": 8, "random_state": 0}
    with pytest.raises(ValueError, match="needs combine="):
        check(model, **options)
    sims = check(
        model, combine=lambda a, b: {"N": 6, "y": np.r_[a["y"], b["y"]]}, **options
    ).simulations
    assert_posterior(model, sims.draws[3], Y, sims.data[3].reshape(Y.shape))


def test_vi_is_rejected_and_corrected(path):
    model = from_program(path, "vi", mixing=1.0, y=np.ones((3, 2)))
    assert not check(model, random_state=0).passed
    fixed = calibrate(model, random_state=0).posterior
    assert_allclose(fixed["mu"].std(axis=0), (2 + 0.5 / 12.25) ** 0.5, rtol=0.4)


def test_the_declarations_give_bounds_and_constraints(path):
    def prior(rng):
        values = {"b": rng.random(), "w": dirichlet([1] * 3).rvs(2, rng)}
        return values | {
            "rate": expon.rvs(random_state=rng),
            "a": rng.random(),
            "c": 0.5,
        }

    def make(prior):
        return from_stan(
            path("other"),
            data={"top": 2},
            prior=prior,
            simulator=lambda theta, rng: {"k": rng.poisson(1, 2)},
        )

    model = make(prior)
    assert model.observed is None and "bound of c is" in model._caveats[0]
    assert model.bounds[[0, 7, 8]].tolist() == [[-10, 2], [0, np.inf], [-10, 2]]
    rows = [tuple(f"w[{i},{j}]" for j in range(3)) for i in range(2)]
    assert model.constraints == dict.fromkeys(rows, "simplex")
    theta = model.prior.sample(4, np.random.default_rng(0))
    _, _, w12, _, w21, _, _, rate, a, _ = theta.T
    expected = 3 * np.log(rate) - 2 * rate + w12 + 10 * w21 + a
    assert np.ptp(model.log_likelihood(theta, {"k": [1, 2]}) - expected) < 1e-8
    with pytest.raises(ValueError, match="'rate' is drawn outside its declared"):
        make(lambda rng: prior(rng) | {"rate": rng.normal()})
    with pytest.raises(ValueError, match="'rate' has no prior"):
        make({"a": norm()})


def test_threads_that_overlap_leave_the_logger_on():
    from cmdstanpy.utils import get_logger

    from skcalib.models._stan.program import scratch

    overlap(scratch)
    assert not get_logger().disabled
