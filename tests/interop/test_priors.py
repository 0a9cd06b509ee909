import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from skcalib.interop._priors import as_prior

INF = np.inf
MEANS = np.array([0.0, 5.0, 10.0])


def normal(theta):
    return stats.norm.logpdf(theta, MEANS).sum(axis=1)


def check(prior, mean, log_prob, bounds):
    """Compare with a closed form, also where n equals the number of parameters."""
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    prior, mean = pickle.loads(pickle.dumps(as_prior(prior))), np.atleast_1d(mean)
    for n in (1, len(mean), 2000):
        theta = prior.sample(n, np.random.default_rng(0))
        assert theta.shape == (n, len(mean))
        assert_array_equal(theta, prior.sample(n, np.random.default_rng(0)))
        assert_allclose(prior.log_prob(theta), log_prob(theta), atol=1e-4)
    assert_allclose(theta.mean(axis=0), mean, atol=0.15)
    assert not np.array_equal(theta, prior.sample(n, np.random.default_rng(1)))
    assert_array_equal(prior.bounds, np.broadcast_to(bounds, (len(mean), 2)))
    if np.isfinite(prior.bounds[0, 0]):
        theta[0, 0] = prior.bounds[0, 0] - 1
        assert_array_equal(np.isneginf(prior.log_prob(theta[:2])), [True, False])
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


def flat(value):
    return lambda theta: np.full(len(theta), np.log(value))


@pytest.mark.parametrize(
    ("prior", "mean", "log_prob", "bounds"),
    [
        (stats.uniform(1, 2), 2, flat(1 / 2), [1, 3]),
        (stats.Uniform(a=1, b=3), 2, flat(1 / 2), [1, 3]),
        (stats.randint(0, 4), 1.5, flat(1 / 4), [0, 3]),
        (stats.norm(MEANS), MEANS, normal, [-INF, INF]),
        (stats.Normal(mu=MEANS), MEANS, normal, [-INF, INF]),
        (stats.multivariate_normal(MEANS), MEANS, normal, [-INF, INF]),
        ([stats.norm(), stats.Normal(mu=MEANS[1:])], MEANS, normal, [-INF, INF]),
        (
            {"a": stats.multivariate_normal(0), "b": stats.norm(MEANS[1:])},
            MEANS,
            normal,
            [-INF, INF],
        ),
        (stats.beta([1, 1], 1), [0.5, 0.5], flat(1), [0, 1]),
        (stats.dirichlet([1, 1, 1]), [1 / 3] * 3, flat(2), [0, 1]),
        (
            stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=2)]),
            1,
            flat(1 / 2),
            [0, 2],
        ),
        (2 * stats.Uniform(a=0, b=1) + 1, 2, flat(1 / 2), [1, 3]),
    ],
)
def test_scipy_priors_match_their_closed_forms(prior, mean, log_prob, bounds):
    check(prior, mean, log_prob, bounds)


@pytest.mark.peers
def test_torch_priors_match_their_closed_forms_and_leave_its_generator_alone():
    import torch
    from sbi.utils import BoxUniform, MultipleIndependent
    from torch import distributions as d

    before, means, one = torch.get_rng_state(), torch.tensor(MEANS), torch.ones(1)
    check(d.Normal(means, 1), MEANS, normal, [-INF, INF])
    check(d.Independent(d.Normal(means, 1), 1), MEANS, normal, [-INF, INF])
    check(d.MultivariateNormal(means.float(), torch.eye(3)), MEANS, normal, [-INF, INF])
    check(d.Uniform(1.0, 3.0), 2, flat(1 / 2), [1, 3])
    check(d.Categorical(torch.ones(4)), 1.5, flat(1 / 4), [0, 3])
    check(BoxUniform(torch.ones(2), torch.full([2], 3.0)), [2, 2], flat(1 / 4), [1, 3])
    both = MultipleIndependent([d.Uniform(one, 3 * one), d.Beta(one, one)])
    check(both, [2, 0.5], flat(1 / 2), [[1, 3], [0, 1]])
    check([d.Uniform(1.0, 3.0), stats.uniform(1, 2)], [2, 2], flat(1 / 4), [1, 3])
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.peers
def test_numpyro_priors_match_their_closed_forms():
    from numpyro import distributions as d

    check(d.Normal(MEANS).to_event(1), MEANS, normal, [-INF, INF])
    check(d.Uniform(1.0, 3.0), 2, flat(1 / 2), [1, 3])


def test_a_new_style_normal_keeps_its_parameters_in_a_copy():
    law = stats.truncate(stats.Normal(mu=5, sigma=2), 4, 6)

    for twin in (deepcopy(law), pickle.loads(pickle.dumps(law))):
        assert twin.median() == pytest.approx(5)
        assert twin.logpdf(4.5) == law.logpdf(4.5)


def test_a_dict_names_the_elements_of_its_variables():
    prior = {"s": stats.expon(), "w": stats.norm(np.zeros((1, 2))), "f": lambda rng: 1}

    assert as_prior(prior).names == ["s", "w[0,0]", "w[0,1]", "f"]
    assert as_prior(list(prior.values())).names is None


def test_a_function_may_return_named_parameters_and_has_no_density():
    def hierarchical(rng):
        scale = rng.exponential()
        return {"scale": scale, "effect": np.array([scale, -scale])}

    prior = as_prior(hierarchical)
    theta = prior.sample(5, np.random.default_rng(0))

    assert prior.names == ["scale", "effect[0]", "effect[1]"]
    scale = np.random.default_rng(0).exponential(size=(5, 1))
    assert_array_equal(theta, scale * [1, 1, -1])
    with pytest.raises(TypeError, match="has none"):
        prior.log_prob(theta)


@pytest.mark.parametrize(
    ("theta", "names"),
    [
        ({"m[0]": 0, "s.1": 1, "m[1]": 2}, ["m[0]", "s.1", "m[1]"]),
        ({"c": np.zeros(1), "b": 1.0, "a": np.int64(2)}, ["c", "b", "a"]),
        (pd.Series([0, 1, 2], index=["c", "b", "a"]), ["c", "b", "a"]),
        (pd.Series([0, 1, 2]), None),
        ((0.0, np.array([1, 2])), None),
    ],
)
def test_a_function_gives_its_parameters_in_its_own_order(theta, names):
    prior = as_prior(lambda rng: theta)

    assert prior.names == names
    assert_array_equal(prior.sample(1, np.random.default_rng(0)), [[0, 1, 2]])


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ([(0, 1), (0, 1)], "scipy.stats.uniform"),
        ({}, "empty"),
        (stats.Normal, "call it with its parameters"),
        (stats.gamma, "call it with its parameters"),
        (stats.multivariate_normal, "call it with its parameters"),
        (stats.norm(0, -1), "invalid parameters"),
        (lambda rng: "wide", "must return a number"),
        (lambda: 1, r"prior\(rng\)"),
        (lambda rng: np.ones(rng.integers(1, 9)), "same number"),
    ],
)
def test_what_is_no_prior_is_refused(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_prior(prior).sample(20, np.random.default_rng(0))


def test_a_law_that_returns_a_tuple_gives_one_column_for_each_item():
    law = stats.normal_inverse_gamma(mu=-5, lmbda=1, a=5, b=4)
    prior = as_prior(law)

    theta = prior.sample(4000, np.random.default_rng(0))

    assert_allclose(theta.mean(axis=0), [-5, 1], atol=0.08)
    assert_allclose(prior.log_prob(theta[:5]), law.logpdf(*theta[:5].T))
    assert_array_equal(prior.bounds, [[-INF, INF], [0, INF]])


def bounded_laws():
    """Yield laws, their bounds, and SciPy laws whose equal mixture they are."""
    import numpyro.distributions as nd
    import torch
    import torch.distributions as td
    from sbi.utils import MultipleIndependent

    for d, t in [(td, td), (nd, nd.transforms)]:
        flip = t.AffineTransform(5.0, -4.0)
        for base, steps, bounds, exact in [
            (d.Uniform(0.0, 1.0), [flip], [1, 5], stats.uniform(1, 4)),
            (d.Exponential(1.0), [flip], [-INF, 5], stats.weibull_max(1, 5, 4)),
            (
                d.Uniform(0.0, 1.0),
                [t.ExpTransform()],
                [1, np.e],
                stats.loguniform(1, np.e),
            ),
            (
                d.Normal(0.0, 1.0),
                [t.ComposeTransform([t.SigmoidTransform(), flip])],
                [1, 5],
                stats.johnsonsb(0, 1, 1, 4),
            ),
        ]:
            yield d.TransformedDistribution(base, steps), bounds, [exact]
    two = [stats.uniform(0, 1), stats.uniform(2, 1)]
    ends = torch.tensor([[0.0, 2], [1, 3]])
    mixture = td.MixtureSameFamily(td.Categorical(torch.ones(2)), td.Uniform(*ends))
    yield mixture, [0, 3], two
    yield td.Independent(mixture.expand([1]), 1), [0, 3], two
    parts = [nd.Uniform(0.0, 1.0), nd.Uniform(2.0, 3.0)]
    anywhere = {"support": nd.constraints.real}
    yield (
        nd.MixtureGeneral(nd.Categorical(np.ones(2) / 2), parts, **anywhere),
        [0, 3],
        None,
    )
    yield td.Gumbel(0.0, 1.0), [-INF, INF], [stats.gumbel_r()]
    shifted = td.TransformedDistribution(
        td.Uniform(torch.zeros(1), torch.ones(1)), td.AffineTransform(1.0, 4.0)
    )
    yield MultipleIndependent([shifted, shifted]), [1, 5], [stats.uniform(1, 4)]


@pytest.mark.peers
@pytest.mark.parametrize("validate", [True, False])
def test_transformed_and_mixed_laws_have_their_true_bounds(validate, monkeypatch):
    import sbi.utils  # noqa: F401 (Importing it switches validation off.)
    from torch.distributions import Distribution

    monkeypatch.setattr(Distribution, "_validate_args", validate)
    grid = np.linspace(-1.05, 6.05, 72)
    for law, bounds, exact in bounded_laws():
        prior = as_prior(law)
        width = len(prior.bounds)

        assert_allclose(prior.bounds, [bounds] * width, rtol=1e-6, err_msg=repr(law))
        if exact is not None:
            density = np.exp(prior.log_prob(np.tile(grid[:, None], width)))
            expected = np.mean([part.pdf(grid) for part in exact], axis=0) ** width
            assert_allclose(density, expected, atol=1e-4, err_msg=repr(law))


@pytest.mark.peers
def test_an_improper_prior_is_named():
    import numpyro.distributions as nd

    with pytest.raises(ValueError, match="ImproperUniform, which cannot be sampled"):
        as_prior({"m": nd.ImproperUniform(nd.constraints.real, (), ())})
