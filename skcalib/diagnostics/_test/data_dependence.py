"""Statistics of errors that depend on the data."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Covariates, cosine_basis
from skcalib.diagnostics._measure.features import (
    Features,
    spread_score,
    squared_radius,
)
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import Tally, Weights

# Largest numbers of z-scores in one family; the least promising covariates go first.
_MAX_LINEAR, _MAX_SMOOTH = 300_000, 12_000


def add_data_dependence(
    tally: Tally, features: Features, covariates: Covariates
) -> None:
    """Test the errors against the posterior's own moments, and against the data."""
    _against_own_moments(tally, features)
    _against_data(tally, features, covariates)


def _against_own_moments(tally: Tally, features: Features) -> None:
    """Test each parameter's error against its own posterior mean and sd."""
    n_params = features.normal.shape[2]
    basis = np.dstack(
        [cosine_basis(features.mean, 6), cosine_basis(features.sd, 2)[..., :-2]]
    )
    for aspect, response in (
        (Aspect.DATA_LOCATION, features.normal),
        (Aspect.DATA_SPREAD, spread_score(features.normal)),
    ):
        sums = np.stack(
            [
                (
                    response[rows].transpose(2, 1, 0) @ basis[rows].swapaxes(0, 1)
                ).swapaxes(0, 1)
                for rows in tally.engine.groups
            ]
        )
        tally.add(aspect, sums, np.arange(n_params), Weights(0.6, signed=0.5))
        if aspect == Aspect.DATA_LOCATION:
            # A wrong prior, or too much shrinkage, shows in the first cosine.
            tally.add(aspect, sums[..., 0], np.arange(n_params), Weights(1, signed=1))


def responses(features: Features) -> dict[Aspect, tuple[Array, Array]]:
    """Return errors that might depend on the data, and the parameters they concern."""
    n_params = features.normal.shape[2]
    each = np.arange(n_params)
    # A wrong weight of a mode or category shows more on the natural scale.
    odd = np.flatnonzero(~features.is_normal)[:16]
    location = [
        np.clip(features.residual, -4, 4),
        np.clip(features.natural[..., odd], -3, 3),
    ]
    spread = [spread_score(features.normal)]
    if n_params > 1:
        common = features.position.mean(axis=2, keepdims=True) * n_params**0.5
        location = [common, features.principal[..., :1], *location]
        spread = [squared_radius(features), *spread]
    pooled = [-1] * (n_params > 1)
    return {
        Aspect.DATA_LOCATION: (
            np.dstack(location),
            np.array([*2 * pooled, *each, *odd]),
        ),
        Aspect.DATA_SPREAD: (np.dstack(spread), np.array([*pooled, *each])),
    }


def _add_cross(
    tally: Tally,
    aspect: Aspect,
    terms: Array,
    response: Array,
    owners: Array,
    weights: Weights,
) -> None:
    """Test a cell for each source and response; terms is (n_sims, n_sources, t)."""
    if terms.size:
        chunks, cells = _cross(tally, terms, response)
        tally.add(aspect, chunks, owners[cells], weights)


def _cross(
    tally: Tally, terms: Array, response: Array
) -> tuple[Iterator[Array], Array]:
    """Return chunks of sums (..., n_cells, t), and the response of each cell."""
    n_sims, n_sources, n_terms = terms.shape
    each = np.arange(response.shape[2])
    # Small tiles stay in the processor's cache.
    tiles = [
        (rows, some)
        for some in row_blocks(len(each), 1, max_size=32)
        for rows in row_blocks(n_sources, n_terms * len(each[some]), max_size=2**8)
    ]
    products = tally.engine.tiled_products(
        terms.reshape(n_sims, -1),
        response,
        [(slice(r.start * n_terms, r.stop * n_terms), some) for r, some in tiles],
    )
    chunks = (
        sums.reshape(*sums.shape[:2], -1, n_terms, sums.shape[3])
        .swapaxes(3, 4)
        .reshape(*sums.shape[:2], -1, n_terms)
        for sums in products
    )
    cells = [np.tile(each[some], rows.stop - rows.start) for rows, some in tiles]
    return chunks, np.concatenate(cells)


def _against_data(tally: Tally, features: Features, covariates: Covariates) -> None:
    """Test the errors against linear, cosine-basis and interaction terms."""
    add = partial(_add_cross, tally)
    linear = covariates.linear.values[..., None]
    cosines = cosine_basis(covariates.smooth.values[:, :64], 10)
    for aspect, (response, owners) in responses(features).items():
        share = 1 if aspect == Aspect.DATA_LOCATION else 0.7
        n_responses = response.shape[2]
        limit = _MAX_LINEAR if aspect == Aspect.DATA_LOCATION else _MAX_LINEAR // 10
        add(
            aspect,
            linear[:, : limit // n_responses],
            response,
            owners,
            Weights(3 * share),
        )
        orthogonal = covariates.orthogonal[:, None]
        add(
            aspect, orthogonal, response, owners, Weights(cell=share, total=1.5 * share)
        )
        # With many parameters only the pooled responses meet the cosine basis.
        kept = slice(None) if n_responses <= 70 else owners < 0
        response, owners = response[..., kept], owners[kept]
        n_sources = _MAX_SMOOTH // 2 // (cosines.shape[2] * len(owners))
        weights = Weights(single=share, head=0.5 * share, cell=0.7 * share)
        add(aspect, cosines[:, :n_sources], response, owners, weights)
        products = covariates.products.values[:, None]
        add(aspect, products, response, owners, Weights(0.6 * share, cell=0.2 * share))

    if features.normal.shape[2] <= 12:
        _form(tally, features.normal, covariates)


def _form(tally: Tally, normal: Array, covariates: Covariates) -> None:
    """Test each pair's correlation, and each parameter's skewness, against the data."""
    n_params = normal.shape[2]
    n_pairs = n_params * (n_params + 1) // 2
    sources = covariates.linear.first(_MAX_SMOOTH // 4 // n_pairs).values[..., None]
    owners = np.column_stack(np.triu_indices(n_params))

    if not sources.size:
        return

    def chunks() -> Iterator[Array]:
        for j in range(n_params):
            products = normal[..., j, None] * normal[..., j:]
            products[..., 0] = (products[..., 0] - 3) * normal[..., j] / 2.5
            yield from _cross(tally, sources, products)[0]

    # So few responses make one tile, in which the cells of a source come together.
    every = [
        np.tile(owners[owners[:, 0] == j], (sources.shape[1], 1))
        for j in range(n_params)
    ]
    tally.add(Aspect.DATA_FORM, chunks(), np.vstack(every), Weights(0.8))
