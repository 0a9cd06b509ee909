"""Properties of whole simulations, on which a posterior's error might depend.

They are computed from the data and from moments that treat all members alike, never
from which member is the truth.
"""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from sklearn.utils.extmath import randomized_svd

from skcalib._core.blocks import row_blocks
from skcalib._core.parallel import in_turn
from skcalib._core.ranks import normal_scores, quantile_levels
from skcalib._core.typing import Array

_MAX_DIRECTIONS = 32
_MAX_MOMENTS = 16


class Columns(NamedTuple):
    """Values (n_sims, n_columns), with words for each column."""

    values: Array
    labels: list[str]

    def first(self, n_columns: int) -> "Columns":
        return Columns(self.values[:, :n_columns], self.labels[:n_columns])


def join(*parts: Columns) -> Columns:
    """Put sets of columns side by side."""
    labels = [label for part in parts for label in part.labels]
    return Columns(np.hstack([part.values for part in parts]), labels)


class Reduced(NamedTuple):
    """The data as standardised features, summaries and principal directions."""

    features: Columns
    summaries: Columns
    directions: Columns
    # The features in the user's units, unless they were averaged.
    raw: Columns

    def subset(self, rows: Array) -> "Reduced":
        return Reduced(*(Columns(part.values[rows], part.labels) for part in self))


class Covariates(NamedTuple):
    """What the test multiplies its responses by, the most promising first."""

    linear: Columns
    # (n_sims, k), orthogonal: their squared z-scores add up to a regression test.
    orthogonal: Array
    # Columns to expand in a cosine basis, which catches errors that are not monotone.
    smooth: Columns
    products: Columns


def reduce_data(data: Array | None, names: list[str] | None, n_sims: int) -> Reduced:
    """Reduce data of any shape to a bounded number of columns."""
    if data is None or not data.size:
        nothing = Columns(np.empty((n_sims, 0), np.float32), [])
        return Reduced(nothing, nothing, nothing, nothing)
    shape, width = data.shape[1:], data[0].size
    labels = names or ["data"]
    step = ceil(width / np.clip(2**21 // n_sims, 64, 2048))
    starts = np.arange(0, width, step)
    if shape and not names:
        index = np.column_stack(np.unravel_index(starts, shape))
        labels = [f"data[{', '.join(map(str, position))}]" for position in index]
    elif names:
        labels = names[::step]
    if step > 1:
        labels = [f"the mean of {step} values from {label}" for label in labels]

    some = data[:: ceil(n_sims / max(50, 2**20 // width))].reshape(-1, width)
    centre, scale = np.median(some, axis=0), _robust_scale(some)
    features, summaries = [], []
    for rows in row_blocks(n_sims, width):
        block = data[rows].reshape(-1, width).astype(np.float64)
        scaled = (block - centre) / scale
        features.append(np.add.reduceat(scaled, starts, axis=1) if step > 1 else block)
        summaries.append(_summarise(scaled, shape))
    raw = Columns(np.vstack(features), labels)
    standard = _standard(raw)
    summary = Columns(np.vstack([s.values for s in summaries]), summaries[0].labels)
    raw = raw if step == 1 else raw.first(0)
    return Reduced(standard, _standard(summary), _principal(standard.values), raw)


def _robust_scale(values: Array) -> Array:
    spread = np.subtract(*np.quantile(values, [0.9, 0.1], axis=0))
    spread = np.where(spread > 0, spread, np.ptp(values, axis=0))
    return np.where(spread > 0, spread, np.inf)


def _summarise(values: Array, shape: tuple[int, ...]) -> Columns:
    """Summarise each row as a sample, as a series and along each axis of a matrix."""
    n_rows, width = values.shape
    if width < 2:
        return Columns(np.empty((n_rows, 0)), [])
    # Squaring must not overflow on heavy tails.
    values = np.clip(values, -1e6, 1e6)
    found = {"mean": values.mean(axis=1), "sd": values.std(axis=1)}
    if width >= 4:
        z = (values - found["mean"][:, None]) / (found["sd"][:, None] + 1e-9)
        quartiles = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], axis=1)
        found |= {
            "median": quartiles[2],
            "minimum": quartiles[0],
            "maximum": quartiles[4],
            "interquartile range": quartiles[3] - quartiles[1],
            "skewness": np.vecdot(z * z, z),
            "autocorrelation": np.vecdot(z[:, 1:], z[:, :-1]),
        }
        cosines = dct(values, norm="ortho")
        found |= {"trend": -cosines[:, 1], "curvature": cosines[:, 2]}
    table = {f"the data's {name}": column for name, column in found.items()}
    array = values.reshape(n_rows, *shape)
    for axis, length in enumerate(shape):
        if 1 < length <= 12 and length < width:
            parts = np.moveaxis(array, axis + 1, 1).reshape(n_rows, length, -1)
            for k in range(length):
                where = ", ".join(
                    str(k) if a == axis else ":" for a in range(len(shape))
                )
                table[f"the mean of data[{where}]"] = parts[:, k].mean(axis=1)
                table[f"the sd of data[{where}]"] = parts[:, k].std(axis=1)
    # Rounding keeps a summary that cannot vary, but for float error, constant.
    return Columns(np.column_stack(list(table.values())).round(9), list(table))


def _standard(columns: Columns) -> Columns:
    """Drop constant columns and standardise the rest, heavy-tailed ones by rank."""
    varies = np.ptp(columns.values, axis=0) > 0
    values = columns.values[:, varies].astype(np.float64)
    values = unit(values / np.abs(values).max(axis=0))
    heavy = np.mean(np.square(values**2), axis=0) > 8
    values[:, heavy] = unit(normal_scores(values[:, heavy]))
    labels = [label for label, keep in zip(columns.labels, varies, strict=True) if keep]
    return Columns(values.astype(np.float32), labels)


def unit(values: Array) -> Array:
    """Scale each column to mean 0 and sd 1; one that is only rounding becomes 0."""
    centred = values - values.mean(axis=0)
    sd = np.sqrt(np.mean(centred**2, axis=0))
    return centred / np.where(sd > 100 * np.finfo(values.dtype).eps, sd, np.inf)


def _principal(values: Array, limit: int = _MAX_DIRECTIONS) -> Columns:
    n_sims, width = values.shape
    count = min(width, limit, n_sims // 5)
    if count < 1:
        return Columns(values[:, :0], [])
    if width <= 4 * limit:
        left, singular, _ = np.linalg.svd(values, full_matrices=False)
    else:
        with in_turn():
            left, singular, _ = randomized_svd(values, count, n_iter=3, random_state=0)
    left = left[:, :count][:, singular[:count] > 1e-4 * singular[0]]
    left *= np.where(np.sum(left**3, axis=0) < 0, -1, 1)
    labels = [f"principal component {k + 1} of the data" for k in range(left.shape[1])]
    return Columns(left * np.float32(np.sqrt(n_sims)), labels)


def covariates(
    reduced: Reduced, mean: Array, sd: Array, names: list[str]
) -> Covariates:
    """Combine the data with each simulation's posterior means and sds."""
    features, summaries, directions, _ = reduced
    means = _standard(Columns(mean, [f"the posterior mean of {n}" for n in names]))
    sds = _standard(Columns(sd, [f"the posterior sd of {n}" for n in names]))
    basis = _principal(means.values).values
    if len(names) > _MAX_MOMENTS:
        leading = basis[:, :4]
        means = Columns(
            leading, ["a combination of the posterior means"] * leading.shape[1]
        )
        leading = _principal(sds.values, 2).values
        sds = Columns(
            leading, ["a combination of the posterior sds"] * leading.shape[1]
        )

    # What the data say and the posterior mean does not shows data that were ignored.
    given = join(summaries, features)
    residuals = Columns(
        unit(given.values - basis @ (basis.T @ given.values) / len(basis)),
        [f"{label}, given the posterior mean," for label in given.labels],
    )
    if features.values.shape[1] == 1:
        directions = directions.first(0)
    whole = features if len(features.labels) <= 12 else directions.first(8)
    squares = np.sum(directions.values**2, axis=1, keepdims=True)
    outlyingness = _standard(
        Columns(squares, ["the data's distance from their centre"])
    )
    regressors = features if len(features.labels) <= 64 else join(directions, summaries)
    return Covariates(
        linear=join(
            means, sds, summaries, directions, outlyingness, features, residuals
        ),
        orthogonal=_principal(join(regressors, means).values, 64).values,
        smooth=join(
            whole,
            means,
            summaries,
            outlyingness,
            directions.first(8 * (whole is features)),
            sds,
            features.first(0 if whole is features else 64),
        ),
        products=_products(join(whole, means).first(14)),
    )


def _products(columns: Columns) -> Columns:
    first, second = np.triu_indices(len(columns.labels), 1)
    values = np.clip(columns.values, -2, 2)
    labels = [
        f"the product of {columns.labels[i]} and {columns.labels[j]}, both centred,"
        for i, j in zip(first, second, strict=True)
    ]
    return Columns(unit(values[:, first] * values[:, second]), labels)


def cosine_basis(values: Array, n_cosines: int) -> Array:
    """Return (n_sims, n_columns, n_terms) functions of each column's quantile level.

    They are orthonormal cosines of rising frequency (Neyman, 1937), then one step for
    each tail. Those that a discrete column cannot support are zero.
    """
    n_sims, n_columns = values.shape
    n_cosines = min(n_cosines, n_sims // 8)
    found = np.empty((n_sims, n_columns, n_cosines + 2), np.float32)
    for some in row_blocks(n_columns, n_sims * (n_cosines + 2)):
        found[:, some] = _cosine_basis(values[:, some], n_cosines)
    return found


def _cosine_basis(values: Array, n_cosines: int) -> Array:
    n_sims = len(values)
    level = quantile_levels(values).T.astype(np.float32)[..., None]
    cosines = np.cos(np.pi * level * np.arange(n_cosines + 1, dtype=np.float32))
    basis, factor = np.linalg.qr(cosines)
    size = np.diagonal(factor, axis1=1, axis2=2)[:, None]
    basis *= np.sign(size) * (np.abs(size) > 1e-2 * np.sqrt(n_sims)) * np.sqrt(n_sims)
    tails = np.dstack([level < 0.1, level > 0.9]).astype(np.float32).swapaxes(0, 1)
    return np.dstack([basis[..., 1:].swapaxes(0, 1), unit(tails)])
