"""The weighted mean score of corrected draws, as a function of a map's coefficients."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array
from skcalib.calibration._score.maps import AffineFamily, Map
from skcalib.calibration._score.sample import Sample, spread


class Search(NamedTuple):
    """How to look for a family's coefficients."""

    stages: dict[str, Array]  # Groups of coefficients, simplest first.
    needs: tuple[Array, Array]  # Freeing each of the first frees the second.
    guess: Array  # Where the search for each coefficient starts.
    step: Array  # Changes of the coefficients that cost about the same.


class Objective(Protocol):
    """What `fit_coefficients` minimises."""

    weight: Array
    unit: float  # A large change of the value; tolerances are relative to it.

    def __call__(self, coef: Array, free: Array) -> tuple[float, Array]:
        """Return the value, and the gradient in the coefficients ``free``."""


class EnergyTerms:
    """The vectors whose lengths make up the energy score, linear in the map.

    Each scored draw gives its error, and its difference from one other draw, so the
    cost is linear in the draws. A vector is ``fixed + stretch * matrix @ moved``, plus
    the shift for an error. Both arrays are (n_params, n_sims, 2 * n_scored).
    """

    def __init__(self, sample: Sample, beta: float) -> None:
        self.beta, self.weight = beta, sample.weight
        n_sims, self.n_scored, n_params = sample.draws.shape
        self.blocks = row_blocks(n_sims, 2 * self.n_scored * n_params, max_size=2**16)
        self.share = np.repeat([1.0, -0.5], self.n_scored) / self.n_scored
        self.fixed = np.zeros((n_params, n_sims, 2 * self.n_scored))
        self.moved = np.empty_like(self.fixed)
        for rows in self.blocks:
            self._fill(sample, rows)

    def _fill(self, sample: Sample, rows: slice) -> None:
        draws = np.ascontiguousarray(sample.draws[rows].transpose(2, 0, 1))
        residuals = draws - sample.mean[rows].T[..., None]
        differences = draws - np.roll(draws, 1, axis=2)
        errors, pairs = slice(self.n_scored), slice(self.n_scored, None)
        self.moved[:, rows, pairs] = differences
        if not sample.apart:
            # Centre each draw on the mean of the others. That centre is noisy, so the
            # two draws of a pair get centres that differ by as much, and the score
            # stays proper away from the identity.
            n_others = sample.n_draws - 1
            residuals *= sample.n_draws / n_others
            signs = (-1.0) ** np.add.outer(
                np.arange(rows.start, rows.stop), np.arange(self.n_scored)
            )
            noise = np.roll(differences, 2, axis=2) * (signs / np.sqrt(n_others))
            self.moved[:, rows, pairs] += noise
            self.fixed[:, rows, pairs] = -noise
        self.moved[:, rows, errors] = residuals
        self.fixed[:, rows, errors] = (
            draws - residuals - sample.theta[rows].T[..., None]
        )

    def _vectors(self, map_: Map, rows: slice) -> tuple[Array, Array]:
        moved = self.moved[:, rows]
        if map_.matrix is None:
            moved = moved * map_.stretch[rows].T[..., None]
        else:
            moved = (map_.matrix @ moved.reshape(len(moved), -1)).reshape(moved.shape)
            if np.any(map_.stretch[rows] != 1):
                moved *= map_.stretch[rows].T[..., None]
        vectors = moved + self.fixed[:, rows]
        vectors[..., : self.n_scored] += map_.shift[rows].T[..., None]
        return vectors, moved

    def derivatives(self, map_: Map, rows: slice) -> tuple[Array, Array, Array, Array]:
        """Return rows' scores and their gradients in shift, log stretch and vectors."""
        vectors, moved = self._vectors(map_, rows)
        squares = np.einsum("jik,jik->ik", vectors, vectors)
        lengths = squares ** (self.beta / 2)
        # Repeated draws give vectors of length 0, whose gradient is taken as 0.
        squares += 1e-24
        vectors *= lengths / squares * (self.beta * self.share)
        in_shift = vectors[..., : self.n_scored].sum(axis=2).T
        return lengths @ self.share, in_shift, np.vecdot(vectors, moved).T, vectors


class EnergyObjective:
    """The energy score of a built-in family, with exact gradients."""

    unit = 1.0

    def __init__(self, terms: EnergyTerms, family: AffineFamily) -> None:
        self.terms, self.family, self.weight = terms, family, terms.weight

    def __call__(self, coef: Array, free: Array) -> tuple[float, Array]:
        map_, n_params = self.family.map(coef), self.family.n_params
        in_shift, in_stretch = np.empty((2, *map_.shift.shape))
        value, in_matrix = 0.0, np.zeros((n_params, n_params))
        for rows in self.terms.blocks:
            scores, in_shift[rows], in_stretch[rows], pulls = self.terms.derivatives(
                map_, rows
            )
            value += self.weight[rows] @ scores
            if map_.matrix is not None:
                pulls *= (self.weight[rows] * map_.stretch[rows].T)[..., None]
                moved = self.terms.moved[:, rows].reshape(n_params, -1)
                in_matrix += pulls.reshape(n_params, -1) @ moved.T
        weight = self.weight[:, None]
        gradient = self.family.gradient(
            coef, weight * in_shift, weight * in_stretch, in_matrix
        )
        return value, gradient[free]


def plan_search(family: AffineFamily, sample: Sample) -> Search:
    """Start from coefficients that match moments, with steps of about equal cost."""
    guess, step, stages = np.zeros(family.size), np.ones(family.size), family.stages
    local = family.local_shift
    errors = sample.theta - sample.mean - local.total(local.guess, family.n_params)
    guess[stages["shift"]] = sample.weight @ errors
    guess[stages["local_shift"]] = local.guess
    guess[stages["local_scale"]] = family.local_scale.guess
    if len(stages["scale"]):
        width = sample.weight @ sample.sd
        wanted = np.maximum(spread(errors, sample.weight), 1e-3)
        guess[stages["scale"]] = np.log(wanted / np.where(width > 0, width, wanted))
    # The energy score's curvature at a standard normal, relative to that in a shift.
    for stage in ("scale", "mixing", "local_scale"):
        step[stages[stage]] = np.sqrt((family.n_params + 2) / 2)
    return Search(stages, family.needs(), guess, step)


class NumericObjective:
    """Any score of each row, with gradients by central differences."""

    _DELTA = 1e-4

    def __init__(
        self, scores: Callable[[Array], Array], weight: Array, search: Search
    ) -> None:
        self.scores, self.weight = scores, weight
        self.unit = float(spread(scores(search.guess), weight)) or 1.0

    def __call__(self, coef: Array, free: Array) -> tuple[float, Array]:
        value = float(self.weight @ self.scores(coef))
        return value, self.weight @ self.slopes(coef, free)

    def slopes(self, coef: Array, free: Array) -> Array:
        """Return each row's gradient in the coefficients ``free``."""
        nudges = self._DELTA * (free[:, None] == np.arange(len(coef)))
        changes = [self.scores(coef + d) - self.scores(coef - d) for d in nudges]
        return np.column_stack(changes) / (2 * self._DELTA)
