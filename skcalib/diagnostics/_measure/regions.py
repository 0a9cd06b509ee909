"""Credible regions, each as a range of ranks within a simulation."""

from functools import partial
from typing import Any

import numpy as np

from skcalib._core.notes import Note
from skcalib._core.ranks import covered_share
from skcalib._core.typing import Array
from skcalib._core.validation import (
    as_floats,
    check_finite,
    check_magnitude,
    check_rows,
)
from skcalib.diagnostics._prepare.members import Members

_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def check_levels(levels: Any) -> Array:
    """Return credible levels as a new 1-D array."""
    values = as_floats(np.atleast_1d(_LEVELS if levels is None else levels), "levels")
    if values.ndim != 1 or not values.size or not np.all((values > 0) & (values < 1)):
        raise ValueError(
            "levels must be one or more numbers between 0 and 1, such as (0.5, 0.9); "
            f"got {levels!r}."
        )
    return values.astype(np.float64)


def covered(
    region: str, levels: Array, n_members: int, low: Array, high: Array
) -> Array:
    """Return how much of each span (..., n_columns) is in each level's region."""
    width = (levels[:, None] * n_members).astype(low.dtype)
    start = (n_members - width) / 2 if region == "central" else 0 * width
    return covered_share(low[..., None, :], high[..., None, :], start, start + width)


def note_resolution(members: Members, levels: Array, region: str) -> None:
    """Note levels whose regions reach past the outermost draws."""
    ends = 2 if region == "central" else 1
    highest = 1 - ends / members.n_members
    n_short = np.sum(levels.max() > 1 - ends / (members.n_kept + 1) + 1e-9)
    if 0 < n_short < members.n_sims:
        text = (
            f"{n_short} fits keep too few draws to resolve the level {levels.max():g}, "
            "and draw the coverage towards it."
        )
        members.notes.append(Note(text, "resolution"))
    elif n_short:
        text = (
            f"{members.n_members - 1} draws resolve levels up to {highest:.3g}. Above "
            "that an exact posterior still gives the nominal coverage, but a fault is "
            "understated."
        )
        members.notes.append(Note(text, "resolution"))


def region_spans(
    members: Members,
    region: str,
    references: Any,
    n_candidates: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[Array]:
    """Rank candidates by value, by falling density or by distance from a reference."""
    if region == "tarp":
        centres, scale = _tarp_centres(members, references, rng)
        picks = members.candidates(n_candidates, rng)
        function = partial(_by_distance, scale)
        return members.map_blocks(function, picks, centres, n_jobs=n_jobs)
    if references is not None:
        raise ValueError(f'references are for region="tarp"; got region={region!r}.')
    if region == "hpd" and members.log_prob is None:
        raise ValueError(
            'region="hpd" needs log_prob (n_sims, n_draws) and log_prob_true '
            '(n_sims,). With draws alone, region="tarp" tests a joint region.'
        )
    picks = members.candidates(n_candidates, rng)
    by = _by_value if region == "central" else _by_density
    return members.map_blocks(by, picks, n_jobs=n_jobs)


def _by_value(block: Members, picks: Array) -> tuple[Array, Array]:
    return block.spans(block.values(), picks)


def _by_density(block: Members, picks: Array) -> tuple[Array, Array]:
    assert block.log_prob is not None
    return block.spans(-block.log_prob[:, None], picks)


def _by_distance(
    scale: Array, block: Members, picks: Array, centres: Array
) -> tuple[Array, Array]:
    # Element by element, since a matrix product can round equal members differently.
    values = block.values()
    values -= centres[..., None].astype(values.dtype)
    values /= scale[:, None].astype(values.dtype)
    values *= values
    return block.spans(values.sum(axis=1, keepdims=True), picks)


def _tarp_centres(
    members: Members, references: Any, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return reference points and units of distance that ignore who is the truth."""
    rows = np.arange(members.n_sims)
    pick = rng.integers(members.n_members, size=members.n_sims)
    pick = pick if members.source is None else members.source[rows, pick]
    sample = np.where(pick[:, None] == 0, members.theta, members.given[rows, pick - 1])
    check_magnitude(sample)
    scale = np.std(sample.astype(np.float64) - sample[0], axis=0)
    for j in np.flatnonzero(scale <= 1e-7 * np.abs(sample[0])):
        columns = members.given[..., j], members.theta[:, j]
        scale[j] = max(map(np.max, columns)) - min(map(np.min, columns)) or np.inf
    if references is None:
        order = rng.permutation(members.n_sims)
        return sample[np.roll(order, 1)][np.argsort(order)], scale
    references = members.paired.parameters(references, "references")
    centres = check_rows(references, "references", members.n_sims)
    centres = centres[:, None] if centres.ndim == 1 else centres
    if centres.shape != members.theta.shape:
        raise ValueError(
            f"references must have the shape of y, {members.theta.shape}; got "
            f"{centres.shape}."
        )
    check_finite(centres, "references")
    return centres, scale
