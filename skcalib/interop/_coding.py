"""Finite features of a fixed width, for data that are ragged, hold text or have gaps.

A test is exact whatever function of the data it looks at, so this only affects power.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.interop._containers.data.many import DataSets
from skcalib.interop._containers.data.structure import Part
from skcalib.interop._containers.data.values import is_ragged

_MAX_LEVELS = 20  # Rarer words share one column.
_SUMMARIES = ("mean", "sd", "minimum", "median", "maximum", "first value", "last value")


class Coding(NamedTuple):
    """How simulated data were turned into features, so that others can follow."""

    # Each part's name, the width of its rows (0 unless it is ragged), and its words.
    parts: tuple[tuple[str, int, tuple[str, ...]], ...] | None
    levels: tuple[tuple[int, tuple[str, ...]], ...]  # The words of each text column.
    fill: Array  # What stands in for a gap in each column: its median.
    gaps: Array  # The columns that had gaps.
    names: list[str]

    def apply(self, sets: DataSets) -> Array:
        """Return the features (n_sims, n_features)."""
        table = _table(sets, self.parts)
        values = _numbers(table)
        missing = np.isnan(values)
        columns = []
        for j, words in self.levels:
            is_word = np.array(
                [[value == word for word in words] for value in table[:, j]], bool
            ).reshape(len(table), -1)
            is_text = np.array([isinstance(value, str) for value in table[:, j]])
            columns += [is_word, (is_text & ~is_word.any(axis=1))[:, None]]
            missing[:, j] &= ~is_text
        if len(self.gaps):
            columns += [missing[:, self.gaps], missing.sum(axis=1, keepdims=True)]
        kept = ~np.isnan(self.fill)
        values = np.where(np.isnan(values), self.fill, values)[:, kept]
        return np.hstack([values, *columns], dtype=np.float64)


def needs_coding(sets: DataSets) -> bool:
    """Tell whether data are more than an array of numbers."""
    values = sets.values
    return (
        values.dtype == object
        or sets.structures is not None
        or bool(np.isnan(values).any())
    )


def learn_coding(sets: DataSets, names: list[str]) -> Coding:
    """Choose features; ``names`` are those of the entries of data of one shape."""
    parts = None
    if is_ragged(sets.values) or sets.structures is not None:
        parts, names = _plan_parts(sets)
    table = _table(sets, parts)
    values = _numbers(table)
    missing, levels = np.isnan(values), []
    for j in np.flatnonzero(missing.any(axis=0)) if table.dtype == object else ():
        is_text = np.array([isinstance(value, str) for value in table[:, j]])
        if is_text.any():
            levels.append((int(j), _common_words(table[is_text, j])))
            missing[:, j] &= ~is_text
    seen = ~np.isnan(values).all(axis=0)  # NumPy warns of a column of gaps alone.
    fill = np.full(values.shape[1], np.nan)
    fill[seen] = np.nanmedian(values[:, seen], axis=0, overwrite_input=True)
    gaps = np.flatnonzero(missing.any(axis=0))
    labels = [name for name, value in zip(names, fill, strict=True) if value == value]
    for column, words in levels:
        labels += [f"{names[column]} is {word}" for word in (*words, "something else")]
    if len(gaps):
        labels += [*(f"{names[j]} is missing" for j in gaps), "number of gaps"]
    return Coding(parts, tuple(levels), fill, gaps, labels)


def _common_words(values: Iterable[Any]) -> tuple[str, ...]:
    counts = Counter(value for value in values if isinstance(value, str))
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    return tuple(sorted(word for word in ranked[:_MAX_LEVELS] if counts[word] > 1))


def _numbers(table: Array) -> Array:
    """Return floats, with NaN in place of text."""
    if table.dtype != object:
        return table.astype(np.float64)
    flat = [np.nan if isinstance(value, str) else value for value in table.flat]
    return np.array(flat, dtype=np.float64).reshape(table.shape)


def _parts_of(sets: DataSets, row: int) -> dict[str, Array]:
    structure, values = sets.structure_of(row), np.asarray(sets.values[row])
    return {"": values} if structure is None else structure.split(values)


def _plan_parts(sets: DataSets) -> tuple[tuple[Any, ...], list[str]]:
    rows = [_parts_of(sets, i) for i in range(len(sets.values))]
    described = {p.name: p for p in sets.structure.parts} if sets.structure else {}
    plan: list[Any] = []
    names: list[str] = []
    for key, first in rows[0].items():
        part = described.get(key) or Part(key, first.shape, (None,) * first.ndim)
        shapes = {row[key].shape for row in rows}
        if len(shapes) == 1:
            plan.append((key, 0, ()))
            names += part.entry_names()
            continue
        is_table = len({shape[1:] for shape in shapes}) == 1 and first.ndim > 1
        one_row = part._replace(shape=part.shape[1:], labels=part.labels[1:])
        columns = one_row.entry_names() if is_table else [key or "data"]
        words = _common_words(
            v for row in rows if row[key].dtype == object for v in row[key].flat
        )
        plan.append((key, len(columns), words))
        names += [
            f"{summary} of {column}" for summary in _SUMMARIES for column in columns
        ]
        names += [f"{count} {key or 'data'}" for count in ("length of", "gaps in")]
        names += [f"share of {word} in {key or 'data'}" for word in words]
    return tuple(plan), names


def _table(sets: DataSets, plan: Any) -> Array:
    """Return one row of the same width for each data set."""
    if plan is None:
        return sets.values.reshape(len(sets.values), -1)
    table = []
    for i in range(len(sets.values)):
        parts = _parts_of(sets, i)
        pieces = [
            _summarise(parts[key].reshape(-1, width), words) if width else parts[key]
            for key, width, words in plan
        ]
        table.append(np.concatenate(pieces, axis=None))
    return np.array(table)


def _summarise(rows: Array, words: tuple[str, ...]) -> Array:
    """Describe the columns of a sample or a series, (length, width)."""
    values = _numbers(rows) if len(rows) else np.full((1, rows.shape[1]), np.nan)
    seen = ~np.isnan(values).all(axis=0)  # NumPy warns of a column of gaps alone.
    known = np.where(seen, values, 0)
    with np.errstate(invalid="ignore", over="ignore"):
        moments = [np.nanmean(known, axis=0), np.nanstd(known, axis=0)]
        quantiles = np.nanquantile(known, [0, 0.5, 1], axis=0)
    summaries = np.where(seen, np.vstack([*moments, quantiles]), np.nan)
    shares = [np.sum(rows == word) / max(len(rows), 1) for word in words]
    counts = [len(rows), np.sum(rows != rows)]
    return np.concatenate([summaries, values[[0, -1]], counts, shares], axis=None)
