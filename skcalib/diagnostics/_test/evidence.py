"""Pool related statistics into pieces of evidence, and those into one p-value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.resampling import Resampler, pvalues, tail_scale
from skcalib._core.typing import Array
from skcalib.diagnostics._test.aspects import Aspect

# Given a cell's columns: words for a feature, and its values (n_sims, n_candidates).
Witness = Callable[[list[int]], tuple[str, Array]]
# The owner of a cell that concerns all parameters together.
ALL = np.array([-1])
_MANY_CELLS = 10_000


def column_witness(words: str, names: list[str], feature: Array) -> Witness:
    """Describe a cell by its parameter's column of ``feature``."""
    return lambda js: (words.format(names[js[0]]), feature[..., js[0]])


@dataclass
class Evidence:
    """One pooled statistic, about minus a log p-value, for truths and resamples."""

    aspect: Aspect
    strength: Array
    # Observed strength of each cell, and the columns it concerns; -1 means all.
    cells: Array
    owners: Array
    witness: Witness | None = None
    pvalue: float = 1.0
    # The statistic is origin + unit * strength.
    origin: float = 0.0
    unit: float = 1.0
    # Whether it adds up cells, so that a wrong correlation between them moves it too.
    is_sum: bool = False

    def strongest_owners(self) -> list[int]:
        """Return the columns of the strongest cell; none if it concerns all."""
        return [int(j) for j in self.owners[np.argmax(self.cells)] if j >= 0]

    def statistic_at(self, strength: float) -> float:
        return max(self.origin + self.unit * strength, 0.0)


class Weights(NamedTuple):
    """The share of the error rate that each way of pooling z-scores may spend.

    A *cell* is what a finding can name, such as a parameter; it has several *terms*.
    """

    # The largest z-score; the best cell by its first four terms, and by all.
    single: float = 0
    head: float = 0
    cell: float = 0
    # The sum of all squares; the best term, summed over cells with its sign.
    total: float = 0
    signed: float = 0


class Tally:
    """Collects evidence from sums over simulations."""

    def __init__(self, engine: Resampler, *, screens: bool = False) -> None:
        # With ``screens``, the largest families take the quicker z-scores.
        self.engine, self.screens = engine, screens
        self.evidence: list[Evidence] = []
        # Without resamples, only the largest standardised statistic is kept.
        self.largest = 0.0

    def sums(self, feature: Array) -> Array:
        """Sum a feature (n_sims, n_candidates, ...) within the engine's groups."""
        return self.engine.sums(lambda rows: feature[rows])

    def add(
        self,
        aspect: Aspect,
        sums: Array | Iterable[Array],
        owners: Array,
        weights: Weights,
        witness: Witness | None = None,
    ) -> None:
        """Pool sums (n_groups, n_candidates, n_cells[, n_terms]), or their chunks."""
        n_rows = self.engine.n_resamples + 1
        pooled = {way: np.zeros(n_rows, np.float32) for way in Weights._fields}
        observed, signed = [], np.zeros((n_rows, 1), np.float32)
        chunks = [sums] if isinstance(sums, np.ndarray) else sums
        for z in self._z_scores(chunks, len(owners)):
            if weights.signed:
                signed = signed + np.einsum("bct->bt", z)
            np.square(z, out=z)
            observed.append(z[0].copy())
            flat = z.reshape(n_rows, -1)
            if weights.single:
                # For short rows, argmax is three times as fast as max.
                top = flat[np.arange(n_rows), flat.argmax(axis=1)]
                np.maximum(pooled["single"], top, out=pooled["single"])
            for way, n_terms in (("head", 4), ("cell", z.shape[2])):
                if getattr(weights, way):
                    in_cell = z @ (np.arange(z.shape[2]) < n_terms).astype(np.float32)
                    np.maximum(pooled[way], in_cell.max(axis=1), out=pooled[way])
            if weights.total:
                pooled["total"] += flat @ np.ones(flat.shape[1], np.float32)
        if not observed:
            return
        squares = np.vstack(observed)
        pooled["signed"] = np.max(
            signed**2 / (np.mean(signed**2, axis=0) + 1e-9), axis=1
        )
        by_cell = {"head": squares[:, :4].sum(axis=1), "cell": squares.sum(axis=1)}
        for way, weight in weights._asdict().items():
            if not weight or not pooled[way].any():
                continue
            origin, unit = tail_scale(pooled[way])
            origin -= unit * np.log(weight)
            strength = (pooled[way] - origin) / unit
            if is_sum := way in ("total", "signed"):
                # The cells that stand out share a pooled statistic's strength.
                cells = squares.mean(axis=1)
                cells = np.where(
                    cells >= cells.max() / 4, strength[0], -np.inf
                ) - 1e-3 / (cells + 1)
            else:
                cells = (by_cell.get(way, squares.max(axis=1)) - origin) / unit
            owners = owners.reshape(len(cells), -1)
            self.evidence.append(
                Evidence(
                    aspect, strength, cells, owners, witness, 1.0, origin, unit, is_sum
                )
            )

    def _z_scores(self, chunks: Iterable[Array], n_cells: int) -> Iterable[Array]:
        engine, screens = self.engine, self.screens and n_cells >= _MANY_CELLS
        standardise = engine.screening_z_scores if screens else engine.z_scores
        for chunk in chunks:
            if not chunk.size:
                continue
            tick()
            sums = chunk.reshape(*chunk.shape[:3], -1)
            if not self.engine.n_resamples:
                effect = np.abs(self.engine.effects(sums)).max()
                self.largest = max(self.largest, float(effect))
                continue
            size = sums.shape[3] * max(self.engine.n_resamples, 1024)
            for cells in row_blocks(sums.shape[2], size):
                yield standardise(sums[:, :, cells])


def strongest(evidence: list[Evidence], n_resamples: int) -> Array:
    """Return the largest strength, for the truths and for each resample."""
    floor = np.full(n_resamples + 1, -1e9)
    return np.max([floor, *(piece.strength for piece in evidence)], axis=0)


def calibrate_maximum(evidence: list[Evidence], n_resamples: int) -> Array:
    """Give each piece its adjusted p-value; return the null sample of the maximum."""
    largest = strongest(evidence, n_resamples)
    for piece in evidence:
        piece.pvalue = float(pvalues(piece.strength[0], largest))
    return largest
