"""An exact test of scores that were learned from the truths.

The rows are split into folds, and each fold is scored by a model that saw only those
before it. Given those, the fold's truths are still exchangeable with its other
candidates, so the stages give independent normal scores whatever the model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from skcalib._core.blocks import row_blocks
from skcalib._core.typing import Array

N_FOLDS = 5


class Stage(NamedTuple):
    """A fold's scores (n_rows, n_candidates), and the column of each row's truth."""

    scores: Array
    truth: Array


def staged_folds(n_rows: int, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Return the rows that each stage learns from, and those that it tests."""
    folds = np.array_split(rng.permutation(n_rows), N_FOLDS)
    return [(np.concatenate(folds[:k]), folds[k]) for k in range(1, N_FOLDS)]


def staged_test(
    stages: Sequence[Stage], n_resamples: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Test that truths score no higher than other candidates; return (z, p-value)."""
    if not any(np.ptp(stage.scores, axis=1).any() for stage in stages):
        return 0.0, 1.0
    z = combine_stages(np.array([stage_z(s, n_resamples, rng) for s in stages]))
    return z, float(ndtr(-z))


def combine_stages(z: Array) -> float:
    """Combine the stages' standard normal scores into one."""
    # Fixed weights keep the sum normal; later models have learned from more rows.
    weights = np.sqrt(np.arange(1, len(z) + 1))
    return float(weights @ z / np.linalg.norm(weights))


def randomized_z(observed: float, null: Array, rng: np.random.Generator) -> float:
    """Map a statistic's rank among resamples, ties broken at random, to a normal."""
    tied = np.isclose(null, observed, rtol=1e-9, atol=1e-12)
    above = np.sum((null > observed) & ~tied)
    return -ndtri((above + rng.uniform() * (1 + tied.sum())) / (len(null) + 1))


def stage_z(stage: Stage, n_resamples: int, rng: np.random.Generator) -> float:
    """Compare the sum of the truths' scores with sums of random candidates' scores."""
    scores = stage.scores - stage.scores.mean(axis=1, keepdims=True)
    observed = scores[np.arange(len(scores)), stage.truth].sum()
    return randomized_z(observed, random_sums(scores, n_resamples, rng), rng)


def random_sums(scores: Array, n_resamples: int, rng: np.random.Generator) -> Array:
    """Sum a random entry of each row, again and again."""
    n_rows, n_candidates = scores.shape
    rows, null = np.arange(n_rows), np.empty(n_resamples)
    for block in row_blocks(n_resamples, n_rows):
        picks = rng.integers(n_candidates, size=(block.stop - block.start, n_rows))
        null[block] = scores[rows, picks].sum(axis=1)
    return null
