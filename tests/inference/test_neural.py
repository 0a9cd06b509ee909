import pickle
import sys

import numpy as np
import pytest
from joblib import Parallel, delayed
from scipy import stats

from skcalib import PosteriorSampler
from skcalib.inference import NLE, NPE, NRE, SNLE, SNPE, SNRE
from tests.inference.models import (
    OBSERVED,
    PRIOR,
    assert_near_posterior,
    simulations,
    simulator,
)

pytestmark = pytest.mark.filterwarnings("ignore:Maximum number of epochs")

CHAINS = {"n_warmup": 5, "thin": 1}
SMALL = {
    NPE: {},
    NLE: CHAINS,
    NRE: CHAINS,
    SNPE: {"n_rounds": 2, "network": "maf"},
    SNLE: {"n_rounds": 2, **CHAINS},
    SNRE: {"n_rounds": 2, **CHAINS},
}


@pytest.mark.parametrize("kind", SMALL)
def test_a_missing_extra_is_named_before_simulating(kind, monkeypatch):
    for module in ["sbi", "sbi.inference", "sbi.neural_nets"]:
        monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(ImportError, match=r"skcalib\[sbi\]"):
        kind().sample_posterior(PRIOR, pytest.fail, OBSERVED)


@pytest.mark.peers
@pytest.mark.parametrize("kind", SMALL)
def test_finds_a_known_posterior_and_leaves_no_trace(
    kind, tmp_path, monkeypatch, capsys
):
    import torch

    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    algorithm = kind(
        n_simulations=1501, max_epochs=30, n_draws=1001, random_state=0, **SMALL[kind]
    )

    draws = algorithm.sample_posterior(PRIOR, simulator, OBSERVED)

    assert draws.shape == (1001, 2)
    assert_near_posterior(draws, 0.3)
    assert algorithm.n_simulator_calls_ == 1501
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""
    assert torch.equal(torch.get_rng_state(), before[0])
    assert pickle.dumps(np.random.get_state()) == before[1]  # noqa: NPY002


@pytest.mark.peers
@pytest.mark.parametrize("unbounded", [True, False])
def test_mcmc_targets_the_posterior_on_either_scale(unbounded):
    from skcalib.inference._sbi import slice_sample
    from skcalib.interop._priors import as_prior

    exact = [stats.beta(2, 5), stats.gamma(3)]
    prior = as_prior(exact)
    bounds = prior.bounds if unbounded else np.array([[-np.inf, np.inf]] * 2)
    rng = np.random.default_rng(0)

    draws, _ = slice_sample(
        lambda z: np.zeros(len(z)),
        prior,
        bounds,
        500,
        rng,
        n_chains=50,
        n_warmup=0,
        thin=3,
    )

    for column, law in zip(draws.T, exact, strict=True):
        assert stats.kstest(column, law.cdf).pvalue > 1e-4


@pytest.mark.peers
@pytest.mark.parametrize("kind", [SNPE, SNRE])
def test_threads_agree_and_keep_to_the_support(kind):
    def run():
        algorithm = kind(
            n_simulations=200, max_epochs=2, n_draws=100, random_state=0, **SMALL[kind]
        )
        return algorithm.sample_posterior([stats.uniform()] * 2, simulator, OBSERVED)

    first, second = Parallel(2, backend="threading")(delayed(run)() for _ in range(2))

    np.testing.assert_array_equal(first, second)
    assert np.all((first >= 0) & (first <= 1))


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:For . of . data sets")
@pytest.mark.parametrize(
    ("kind", "method"), [(NPE, "log_prob"), (NLE, "log_likelihood"), (NRE, "log_ratio")]
)
def test_amortized_networks_are_estimators(kind, method):
    fitted = kind(max_epochs=30, n_draws=1000, random_state=0).fit(*simulations(1500))
    data, theta = simulations(300, seed=1)

    draws = fitted.transform([data[0], OBSERVED])
    restored = pickle.loads(pickle.dumps(fitted))

    assert_near_posterior(draws[1], 0.3)
    np.testing.assert_array_equal(restored.transform([OBSERVED])[0], draws[1])
    posterior = stats.norm.logpdf(theta, data / 2, 0.5**0.5).sum(axis=1)
    exact = {
        NPE: posterior,
        NLE: stats.norm.logpdf(data, theta).sum(axis=1),
        NRE: posterior - stats.norm.logpdf(theta).sum(axis=1),
    }[kind]
    learned = getattr(fitted, method)(data, theta)
    assert np.corrcoef(learned, exact)[0, 1] > 0.6
    if kind is not NRE:  # A density is normalised, so this is a divergence.
        assert -0.05 < np.mean(exact - learned) < 0.25


@pytest.mark.peers
@pytest.mark.parametrize("kind", [NPE, NRE])
def test_a_prior_keeps_transform_in_its_support(kind):
    rng = np.random.default_rng(0)
    theta = rng.random(200)
    algorithm = kind(prior=stats.uniform(), max_epochs=2, random_state=0, **SMALL[kind])

    draws = algorithm.fit(simulator(theta, rng), theta).transform([2.0])

    assert draws.shape == (1, 200, 1)
    assert np.all((draws >= 0) & (draws <= 1))


@pytest.mark.peers
@pytest.mark.parametrize("kind", [NPE, NRE])
def test_units_that_float32_cannot_hold_do_no_harm(kind):
    scale, shift = np.array([1e-21, 1e6]), np.array([0, 1e14])
    algorithm = kind(max_epochs=30, n_draws=500, random_state=0, **SMALL[kind])

    draws = algorithm.set_params(n_simulations=1500).sample_posterior(
        stats.norm(shift, scale),
        lambda theta, rng: theta + scale * rng.normal(size=2),
        shift + scale * OBSERVED,
    )

    assert_near_posterior((draws - shift) / scale, 0.3)


@pytest.mark.peers
def test_rounds_too_small_to_train_on_are_refused():
    with pytest.raises(ValueError, match="at least 20 simulations in each round"):
        SNPE(n_simulations=100).sample_posterior(PRIOR, pytest.fail, OBSERVED)


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore")
def test_trials_reach_sbi_with_their_axes(tmp_path, monkeypatch):
    import torch
    from sbi import inference, neural_nets, utils
    from sbi.neural_nets.embedding_nets import (
        FCEmbedding,
        PermutationInvariantEmbedding,
    )

    monkeypatch.chdir(tmp_path)  # sbi writes logs.
    rng = np.random.default_rng(0)
    theta = rng.uniform(-2, 2, size=(100, 2))
    trials = rng.normal(theta[:, None], size=(100, 5, 2))

    embedding = PermutationInvariantEmbedding(FCEmbedding(2, 4), 4)
    network = neural_nets.posterior_nn("mdn", embedding_net=embedding, z_score_x="none")
    npe = NPE(network=network, max_epochs=1, random_state=0).fit(trials, theta)
    in_order = npe.log_prob(trials, theta)
    assert np.allclose(npe.log_prob(trials[:, ::-1], theta), in_order, atol=1e-4)
    assert npe.transform(trials[:2]).shape == (2, 200, 2)

    prior = utils.BoxUniform(-2 * torch.ones(2), 2 * torch.ones(2))
    pairs = torch.tensor(theta).float(), torch.tensor(trials[:, 0]).float()
    trainer = inference.NRE(prior, show_progress_bars=False).append_simulations(*pairs)
    trainer.train(max_num_epochs=1)
    posterior = trainer.build_posterior(sample_with="importance")
    draws = PosteriorSampler(posterior, n_draws=10).transform(trials[:2])
    assert draws.shape == (2, 10, 2)
