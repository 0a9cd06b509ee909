"""Posteriors with one known fault each.

Any law of the parameters given the data is the exact posterior of some model. So each
case is a function of the data that draws from the exact law, or from a faulty one.
"""

import numpy as np
from scipy.special import expit, logit, polygamma, psi, softmax

TUNED, UNSEEN = {}, {}


def case(table, data_shape=(3,), make_data=None):
    """Register ``sample(x, n, rng, wrong) -> (n_sims, n, n_params)``."""

    def register(sample):
        def simulate(rng, n_sims=300, n_draws=100, wrong=True):
            shape = (n_sims, *data_shape)
            x = make_data(rng, shape) if make_data else rng.normal(size=shape)
            return sample(x, n_draws, rng, wrong), sample(x, 1, rng, False)[:, 0], x

        table[sample.__name__.replace("_", " ")] = simulate
        return simulate

    return register


def noise(x, n, rng, n_params):
    return rng.normal(size=(len(x), n, n_params))


def counts(rng, shape):
    return rng.poisson(rng.gamma(2, 1, (shape[0], 1)), shape)


def repeats(rng, shape):
    """Observations of a standard normal mean, with noise of sd 3."""
    return rng.normal(size=(shape[0], 1, *shape[2:])) + 3 * rng.normal(size=shape)


@case(TUNED)
def series_made_independent(x, n, rng, wrong):
    z = noise(x, n, rng, 31)
    link = 0 if wrong else 0.07
    return x[:, None, :1] + (z[..., 1:] + link * z[..., :-1]) / np.hypot(1, link)


@case(TUNED, (2,), counts)
def gamma_made_normal(x, n, rng, wrong):
    a = 2.0 + x.sum(axis=1)[:, None, None]
    if wrong:
        return (a + np.sqrt(a) * noise(x, n, rng, 1)) / 3
    return rng.gamma(a, 1 / 3, (len(x), n, 1))


@case(TUNED)
def count_too_high(x, n, rng, wrong):
    rate = 3 * np.exp(x[:, None, :2] / 2) * [1.18 if wrong else 1, 1]
    return rng.poisson(rate, (len(x), n, 2))


@case(TUNED, (4,))
def categories_too_even(x, n, rng, wrong):
    chances = softmax((0.9 if wrong else 1.5) * x, axis=1).cumsum(axis=1)
    return np.sum(rng.random((len(x), n, 1)) > chances[:, None], axis=2)[..., None]


def two_modes(x, n, rng, weight, width=0.3):
    side = np.where(rng.random((len(x), n, 1)) < weight, 2.0, -2.0)
    return side + x[:, None, :2] / 3 + width * noise(x, n, rng, 2)


@case(TUNED)
def mode_weights_ignore_data(x, n, rng, wrong):
    return two_modes(x, n, rng, 0.5 if wrong else expit(0.8 * x[:, None, 2:]))


@case(TUNED)
def modes_too_narrow(x, n, rng, wrong):
    return two_modes(x, n, rng, 0.5, 0.24 if wrong else 0.3)


@case(TUNED)
def small_mode_missed(x, n, rng, wrong):
    return two_modes(x, n, rng, 0 if wrong else 0.04)


@case(TUNED)
def banana_straightened(x, n, rng, wrong):
    z = noise(x, n, rng, 3)
    bend = noise(x, n, rng, 1)[..., 0] if wrong else z[..., 0]
    z[..., 1] += 0.3 * (bend**2 - 1)
    return z + x[:, None]


@case(TUNED, (6,))
def banana_too_thick(x, n, rng, wrong):
    z = noise(x, n, rng, 6)
    z[..., 1] = z[..., 0] ** 2 + (0.42 if wrong else 0.3) * z[..., 1]
    return z + x[:, None]


@case(TUNED)
def ring_too_thick(x, n, rng, wrong):
    angle = rng.uniform(0, 2 * np.pi, (len(x), n, 1))
    radius = 1 + (0.15 if wrong else 0.1) * noise(x, n, rng, 1)
    return x[:, None, :2] + radius * np.dstack([np.cos(angle), np.sin(angle)])


@case(TUNED)
def funnel_missed(x, n, rng, wrong):
    z = noise(x, n, rng, 4)
    z[..., 1:] *= np.exp(0.2 * (noise(x, n, rng, 1) if wrong else z[..., :1]))
    return z + x[:, None, :1]


@case(TUNED, (50,))
def one_of_50_biased(x, n, rng, wrong):
    return x[:, None] + noise(x, n, rng, 50) + 0.35 * wrong * (np.arange(50) == 17)


@case(TUNED, (30,))
def all_30_slightly_narrow(x, n, rng, wrong):
    return x[:, None] + (0.96 if wrong else 1) * noise(x, n, rng, 30)


@case(TUNED, (4,))
def narrow_in_mixed_units(x, n, rng, wrong):
    z = noise(x, n, rng, 4) * [0.8 if wrong else 1, 1, 1, 1]
    return (x[:, None] + z) * [1e-6, 1, 1e3, 1e6] + [0, 1e4, 0, 0]


@case(TUNED)
def bias_oscillates(x, n, rng, wrong):
    bias = 0.55 * wrong * np.sin(4 * x[:, None, 2:]) * [1, 0]
    return x[:, None, :2] + noise(x, n, rng, 2) + bias


@case(TUNED)
def width_follows_size_of_data(x, n, rng, wrong):
    width = np.exp(0.35 * wrong * (np.abs(x[:, None, 2:]) - 0.8))
    return x[:, None, :2] + width * noise(x, n, rng, 2)


@case(TUNED, (4,))
def bias_follows_an_interaction(x, n, rng, wrong):
    bias = 0.5 * wrong * np.tanh(2 * x[:, 2] * x[:, 3])[:, None, None] * [1, 0]
    return x[:, None, :2] + noise(x, n, rng, 2) + bias


@case(TUNED, (200,), repeats)
def last_sixth_of_long_data_ignored(x, n, rng, wrong):
    used = x[:, :167] if wrong else x
    variance = 1 / (1 + used.shape[1] / 9)
    mean = variance * used.sum(axis=1) / 9
    return mean[:, None, None] + np.sqrt(variance) * noise(x, n, rng, 1)


@case(TUNED)
def correlation_ignores_data(x, n, rng, wrong):
    z, rho = noise(x, n, rng, 3), (0 if wrong else 0.55 * np.tanh(x[:, :1]))
    z[..., 1] = rho * z[..., 0] + np.sqrt(1 - rho**2) * z[..., 1]
    return z + x[:, None]


@case(TUNED, (2,))
def checkerboard_filled(x, n, rng, wrong):
    u = rng.random((len(x), n, 2)) * 4
    moved = (u.astype(int).sum(axis=2) % 2 == 1) & (rng.random((len(x), n)) < 0.5)
    u[..., 0] = (u[..., 0] + moved * (not wrong)) % 4
    return x[:, None] + u


@case(TUNED, (5,))
def means_shrunk(x, n, rng, wrong):
    return (0.85 if wrong else 1) * x[:, None] + noise(x, n, rng, 5)


@case(TUNED, (5,))
def joint_outliers_missed(x, n, rng, wrong):
    scale = np.sqrt(8 / rng.chisquare(8, (len(x), n, 5 if wrong else 1)))
    return x[:, None] + scale * noise(x, n, rng, 5)


@case(TUNED, (20,))
def chain_of_20_made_independent(x, n, rng, wrong):
    z = noise(x, n, rng, 21)
    link = 0 if wrong else 0.17
    return x[:, None] + (z[..., 1:] + link * z[..., :-1]) / np.hypot(1, link)


# No statistic or weight of the test was changed in response to the cases below.


@case(UNSEEN, (2,), counts)
def beta_too_confident(x, n, rng, wrong):
    a, b = ((1.6 if wrong else 1) * (0.7 + x.T))[..., None, None]
    return rng.beta(a, b, (len(x), n, 1))


@case(UNSEEN, (2,), counts)
def beta_made_logit_normal(x, n, rng, wrong):
    a, b = (0.3 + x.T / 4)[..., None, None]
    if wrong:
        sd = np.sqrt(polygamma(1, a) + polygamma(1, b))
        return psi(a) - psi(b) + sd * noise(x, n, rng, 1)
    return logit(rng.beta(a, b, (len(x), n, 1)))


@case(UNSEEN)
def clipped_not_truncated(x, n, rng, wrong):
    z = 1.5 + x[:, None] / 3 + noise(x, n, rng, 3)
    return np.maximum(z, 0) if wrong else np.abs(z)


@case(UNSEEN, (2,))
def binary_pair_made_independent(x, n, rng, wrong):
    z = noise(x, n, rng, 2)
    if not wrong:
        z[..., 1] = 0.5 * z[..., 0] + np.sqrt(0.75) * z[..., 1]
    return z + x[:, None] / 2 > 0


@case(UNSEEN, (2,))
def spike_too_likely(x, n, rng, wrong):
    slab = rng.random((len(x), n, 2)) > (0.52 if wrong else 0.4)
    return slab * (x[:, None] + noise(x, n, rng, 2))


@case(UNSEEN, (4,))
def ridge_too_thin(x, n, rng, wrong):
    z = noise(x, n, rng, 4)
    return x[:, None] + z - (0.985 if wrong else 0.98) * z.mean(axis=2, keepdims=True)


@case(UNSEEN, (4,))
def bias_in_one_corner(x, n, rng, wrong):
    corner = (x[:, 2] > 0.5) & (x[:, 3] > 0.5)
    return x[:, None, :2] + noise(x, n, rng, 2) + wrong * corner[:, None, None]


@case(UNSEEN, (30, 2), repeats)
def matrix_data_partly_ignored(x, n, rng, wrong):
    used = np.array([30, 22 if wrong else 30])
    variance = 1 / (1 + used / 9)
    mean = variance * x.cumsum(axis=1)[:, used - 1, [0, 1]] / 9
    return mean[:, None] + np.sqrt(variance) * noise(x, n, rng, 2)


@case(
    UNSEEN, (6,), lambda rng, shape: rng.standard_cauchy(shape) * [1, 1, 1e4, 0, 1, 1]
)
def width_ignores_heavy_tailed_data(x, n, rng, wrong):
    width = 1 if wrong else np.exp(0.3 * np.tanh(x[:, None, 2:3] / 1e4) - 0.05)
    return np.arcsinh(x[:, None, :2]) + width * noise(x, n, rng, 2)


@case(UNSEEN, (100,))
def one_of_100_features_ignored(x, n, rng, wrong):
    return x[:, None, :3] + noise(x, n, rng, 3) + 0.22 * (not wrong) * x[:, None, 61:62]


@case(UNSEEN, (2,))
def spiral_blurred(x, n, rng, wrong):
    t = rng.uniform(1, 9, (len(x), n, 1))
    curve = t * np.dstack([np.cos(t), np.sin(t)])
    return x[:, None] + curve + (0.55 if wrong else 0.35) * noise(x, n, rng, 2)


@case(UNSEEN)
def skew_flips_with_data(x, n, rng, wrong):
    z = (rng.gamma(6, 1, (len(x), n, 2)) - 6) / np.sqrt(6)
    flip = rng.choice([-1, 1], z.shape) if wrong else np.sign(x[:, None, 2:])
    return x[:, None, :2] + flip * z
