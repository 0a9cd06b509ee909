"""Relations between parameters that held in training, which a correction may break."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.constraints.matrices import Covariance
from skcalib._core.result import listing
from skcalib._core.typing import Array
from skcalib.interop import find_columns, group_columns

_SAMPLE_SIZE = 512  # Points, beside two for each term of an equation.
_MIN_ROWS = 10  # Some curve passes through any few tight posteriors.
_MAX_TERMS = 500  # The search for equations is cubic in these.
_MAX_PRODUCTS = 12  # Parameters of which every pair is multiplied.
_MAX_PAIRED = 1000  # Parameters of which every pair is compared.
_EXACT = 1e-4  # An equation's largest error, in units of its terms' spread.
_BROKEN = 10  # Times the error that rounding leaves.
_CHANCE = 0.01  # That any order between unrelated parameters is taken for a rule.
_N_SHIFTS, _N_COMPARED = 8, 64  # Pairings of the simulations, and draws of each.
_NONE, _LOG = -1, -2  # In place of a term's second factor.


class Equations(NamedTuple):
    """Linear equations in terms of the standardised parameters."""

    terms: Array  # (n_terms, 2): a column, and its second factor.
    standard: Array  # (n_terms, 4): the centre and scale of each of the two.
    basis: Array  # (n_equations, 1 + n_terms), orthonormal; a constant comes first.
    error: float  # The largest in training.

    def features(self, points: Array) -> Array:
        """Return each point's terms at unit length, so that no outlier dominates."""
        first, second = self.terms.T
        with np.errstate(all="ignore"):
            a, b = points[:, first], points[:, second.clip(0)]
            a[:, second == _LOG] = np.log(a[:, second == _LOG].clip(1e-300))
            centre, scale, other_centre, other_scale = self.standard.T
            b = np.where(second < 0, 1, (b - other_centre) / other_scale)
            terms = np.c_[np.ones(len(a)), ((a - centre) / scale * b).clip(-1e99, 1e99)]
        return terms / np.linalg.norm(terms, axis=1, keepdims=True)

    def broken(self, before: Array, after: Array) -> Array:
        """Return the columns in the equations that ``after`` breaks."""
        old, new = (self.features(points) @ self.basis.T for points in (before, after))
        if np.abs(new).max() <= _BROKEN * max(self.error, np.abs(old).max(), 1e-12):
            return np.zeros(0, dtype=int)
        share = np.abs(new @ self.basis[:, 1:]).mean(axis=0)
        factors = self.terms[share > 0.1 * share.max()]
        return np.unique(factors[factors >= 0])


class Relations(NamedTuple):
    """What held in every training draw and truth."""

    equations: tuple[Equations, ...] = ()
    orders: tuple[tuple[int, int], ...] = ()  # The first never exceeds the second.
    definite: tuple[Array, ...] = ()  # The columns of positive definite matrices.

    def describe_break(self, draws: Array, corrected: Array, names: list[str]) -> str:
        """Name the first relation that the correction broke, or return ""."""
        if not any(self):
            return ""
        points = [values.reshape(-1, len(names)) for values in (draws, corrected)]
        step = 1 + len(points[0]) // (8 * _SAMPLE_SIZE)
        before, after = (values[::step].astype(np.float64) for values in points)
        for equations in self.equations:
            if len(found := equations.broken(before, after)):
                return f"an equation between {listing([names[j] for j in found], 6)}"
        for i, j in self.orders:
            was, now = (values[:, i] <= values[:, j] for values in points)
            if np.any(was & ~now):
                return f"the order {names[i]} <= {names[j]}"
        for columns in self.definite:
            was, now = (_is_definite(values, columns) for values in (before, after))
            if np.any(was & ~now):
                return f"the positive definiteness of {names[columns[0]].split('[')[0]}"
        return ""

    def pack(self) -> dict[str, Any]:
        """Return what a file holds of them."""
        equations = [equations._asdict() for equations in self.equations]
        return self._asdict() | {"equations": equations}

    @classmethod
    def unpack(cls, content: dict[str, Any], names: list[str]) -> "Relations":
        """Undo `pack`."""
        equations = tuple(Equations(**held) for held in content["equations"])
        self = cls(equations, content["orders"], content["definite"])
        blank = np.ones((1, len(names)))
        self.describe_break(blank, blank, names)  # Fails if the file is damaged.
        return self


def learn_relations(
    draws: Array, theta: Array, kept: Array, names: list[str]
) -> Relations:
    """Find equations, orders and definite matrices among the rows ``kept``.

    The equations are linear in the parameters, their logarithms, their squares and, if
    they are few, their products. One that holds at hundreds of points is no accident,
    so only orders are verified on every draw.
    """
    if len(names) < 2:
        return Relations()
    size = _SAMPLE_SIZE + 2 * min(3 * len(names), _MAX_TERMS)
    n_draws = draws.shape[1]
    total = len(kept) * n_draws
    row, draw = np.divmod(np.unique(np.arange(size) * total // size), n_draws)
    truths = theta[kept[:: 1 + len(kept) // _SAMPLE_SIZE]]
    points = np.vstack([draws[kept[row], draw], truths], dtype=np.float64)
    varying = np.flatnonzero(np.ptp(points, axis=0) > 0)
    systems = _systems(points, varying) if len(kept) >= _MIN_ROWS else []
    found = (_equations(points, terms) for terms in systems)
    return Relations(
        tuple(equations for equations in found if equations is not None),
        _orders(points, varying, draws, theta, kept),
        _matrices(points, names),
    )


def _systems(points: Array, columns: Array) -> list[Array]:
    """Return the linear terms, and then those with the others."""
    linear = [(j, _NONE) for j in columns]
    positive = columns[np.all(points[:, columns] > 0, axis=0)]
    # Over a short range, a logarithm is a polynomial.
    logs = [(j, _LOG) for j in positive if np.log(points[:, j]).std() > 0.1]
    products = [(j, j) for j in columns]
    if len(columns) <= _MAX_PRODUCTS:
        products += [(i, j) for i in columns for j in columns if i < j]
    limit = min(_MAX_TERMS, len(points) // 2)
    systems = linear, linear + logs + products
    return [np.array(terms) for terms in systems if 1 < len(terms) <= limit]


def _equations(points: Array, terms: Array) -> Equations | None:
    first, second = terms.T
    values = np.hstack([points, np.log(points[:, first[second == _LOG]])])
    centre = np.median(values, axis=0)
    deviations = np.abs(values - centre)
    scale = np.median(deviations, axis=0)
    scale = np.where(scale > 0, scale, deviations.max(axis=0))
    own = np.where(
        second == _LOG, points.shape[1] + np.cumsum(second == _LOG) - 1, first
    )
    other = np.where(second < 0, own, second)
    standard = np.c_[centre[own], scale[own], centre[other], scale[other]]
    equations = Equations(terms, standard, np.empty(0), 0.0)
    features = equations.features(points)
    basis = np.linalg.eigh(features.T @ features)[1].T
    errors = np.abs(features @ basis.T).max(axis=0)
    if not (holds := errors < _EXACT).any():
        return None
    return equations._replace(basis=basis[holds], error=float(errors[holds].max()))


def _orders(
    points: Array, columns: Array, draws: Array, theta: Array, kept: Array
) -> tuple[tuple[int, int], ...]:
    """Pair each parameter with the lowest that overlaps it and is never below it."""
    if len(columns) > _MAX_PAIRED:
        i, j = columns[:-1], columns[1:]
    else:
        i, j = (axis.ravel() for axis in np.meshgrid(columns, columns, indexing="ij"))
    overlaps = (i != j) & (points.max(axis=0)[i] > points.min(axis=0)[j])
    i, j = i[overlaps], j[overlaps]
    for some in np.array_split(points, len(points) // 8 + 1):
        holds = np.all(some[:, i] <= some[:, j], axis=0)
        i, j = i[holds], j[holds]
    order = np.argsort(np.median(points, axis=0)[j], kind="stable")
    i, first = np.unique(i[order], return_index=True)
    j = j[order][first]
    holds = np.all(theta[kept][:, i] <= theta[kept][:, j], axis=0)
    for rows in row_blocks(len(kept), draws[0].size) if holds.any() else ():
        block = draws[kept[rows]]
        holds &= np.all(block[..., i] <= block[..., j], axis=(0, 1))
    i, j = i[holds], j[holds]
    # Unrelated parameters keep an order throughout with a chance of exp(-expected).
    expected = _expected_breaks(i, j, draws, theta, kept)
    is_rule = expected > np.log(max(overlaps.sum(), 1) / _CHANCE)
    return tuple(zip(i[is_rule].tolist(), j[is_rule].tolist(), strict=True))


def _expected_breaks(
    i: Array, j: Array, draws: Array, theta: Array, kept: Array
) -> Array:
    """Count the simulations that would break each order ``i <= j`` were it no rule.

    Taking the two parameters from different simulations makes them unrelated.
    """
    rows = kept[:: 1 + len(kept) // _SAMPLE_SIZE]
    some = np.arange(0, draws.shape[1], 1 + draws.shape[1] // _N_COMPARED)
    low, high = (
        np.hstack([theta[np.ix_(rows, k)][:, None], draws[np.ix_(rows, some, k)]])
        for k in (i, j)
    )
    shifts = np.unique(np.linspace(1, len(rows) - 1, _N_SHIFTS).astype(int))
    breaks = [np.any(low > np.roll(high, shift, axis=0), axis=1) for shift in shifts]
    return len(kept) * np.mean(breaks, axis=(0, 1))


def _matrices(points: Array, names: list[str]) -> tuple[Array, ...]:
    found = []
    for name in group_columns(names):
        with suppress(ValueError):  # Some of its elements are missing.
            grid = find_columns(name, names)
            if grid.ndim > 1 and grid.shape[-1] == grid.shape[-2] > 1:
                found += list(grid.reshape(-1, grid.shape[-1] ** 2))
    return tuple(columns for columns in found if _is_definite(points, columns).all())


def _is_definite(points: Array, columns: Array) -> Array:
    return Covariance(len(columns)).holds(points[:, columns])
