"""Constrained values, made and checked without the package's own maps."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

# The number of free coordinates of 3 values, or of a 3 by 3 matrix.
KINDS = {
    "simplex": 2,
    "ordered": 3,
    "positive_ordered": 3,
    "correlation": 3,
    "corr_cholesky": 3,
    "covariance": 6,
}
CIRCLE = ("periodic", 0, 2 * np.pi)


def names_of(kind):
    shape = (3, 3) if kind.startswith("co") else (3,)
    return [f"v[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def sample(kind, z):
    """Map numbers (..., 6) smoothly to flat values of a kind."""
    z = z / 2
    if kind == "simplex":
        return softmax(z[..., :3], axis=-1)
    if kind.endswith("ordered"):
        return np.cumsum(np.exp(z[..., :3] / 2), axis=-1) - 2 * (kind == "ordered")
    root = np.tile(np.eye(3), (*z.shape[:-1], 1, 1))
    root[..., *np.tril_indices(3, -1)] = z[..., :3]
    root /= np.linalg.norm(root, axis=-1, keepdims=True)
    if kind == "covariance":
        root *= np.exp(z[..., 3:, None])
    matrix = root if kind == "corr_cholesky" else root @ root.mT
    return matrix.reshape(*z.shape[:-1], 9)


def assert_valid(kind, values):
    """Fail unless every inequality is strict and every equality holds to rounding."""
    tolerance = 4 * np.finfo(values.dtype).eps
    if kind == "simplex":
        assert np.all(values > 0)
        assert_allclose(values.sum(axis=-1), 1, atol=tolerance)
    elif kind.endswith("ordered"):
        assert np.all(np.diff(values) > 0)
        assert kind == "ordered" or np.all(values > 0)
    elif kind == "corr_cholesky":
        root = values.reshape(-1, 3, 3)
        assert_array_equal(np.triu(root, 1), 0)
        assert np.all(root.diagonal(axis1=1, axis2=2) > 0)
        assert_allclose(np.linalg.norm(root, axis=-1), 1, atol=tolerance)
    else:
        matrix = values.reshape(-1, 3, 3)
        assert_allclose(matrix, matrix.mT, atol=tolerance)
        np.linalg.cholesky(matrix)
        if kind == "correlation":
            assert_allclose(matrix.diagonal(axis1=1, axis2=2), 1, atol=tolerance)


def angles(rng, n_sims, n_draws, *, kappa=8, scale=1, shift=0, centre=None):
    """Return draws, truths and data on [0, 2 pi); the defaults are exact."""
    x = rng.uniform(0, 2 * np.pi, n_sims) if centre is None else np.full(n_sims, centre)
    errors = rng.vonmises(0, kappa, (n_sims, n_draws + 1))
    draws = x[:, None] + shift + scale * errors[:, 1:]
    return draws % (2 * np.pi), (x + errors[:, 0]) % (2 * np.pi), x
