"""Say what the learned statistic found, and which draws lie out of bounds."""

from typing import NamedTuple

import numpy as np

from skcalib._core.constraints.scale import Block
from skcalib._core.ranks import quantile_levels
from skcalib._core.typing import Array
from skcalib.diagnostics._explain import effects
from skcalib.diagnostics._explain.effects import Effect, measured
from skcalib.diagnostics._measure.covariates import unit
from skcalib.diagnostics._measure.leaks import Leaks
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import Evidence
from skcalib.diagnostics._test.learned import Learned, Region, Skew, Subgroup

_Z = 1.96
_MAX_TERMS = 4
# Truths shun a region if they are in it at most this often, relative to the draws.
_STARK = 0.15


class Account(NamedTuple):
    """A finding's kind, its parameters, its effect and the key of its advice."""

    kind: str
    columns: list[int]
    effect: Effect
    topic: str


def account_of(piece: Learned, pool: Pool, names: list[str]) -> Account:
    """Describe the likeliest classifier by counts and moments of truths and draws."""
    match piece.classifier:
        case Region() as region:
            return _region(region, piece.errors, names)
        case Skew() as skew:
            return _skew(skew, piece.errors, names)
        case Subgroup() as subgroup:
            return _subgroup(subgroup, piece.errors, pool, names)


def rest_of(piece: Learned, leader: Evidence, pool: Pool) -> tuple[Pool, Array] | None:
    """Return the pool without what the classifier marks, and the rows that remain.

    None if that would remove the trace of a wider fault too, such as one end of a
    trend, or the tail of draws that are all too wide.
    """
    match piece.classifier:
        case Subgroup() as subgroup if leader.aspect.group == "data":
            rows = np.flatnonzero(~subgroup.rows)
            is_trend = leader is not piece and _goes_on(subgroup)
            return None if is_trend else (pool.subset(rows), rows)
        case Region(inside=inside) if inside[:, 0].mean() <= _STARK * inside.mean():
            n_outside = np.sum(~inside, axis=1)
            size = max(int(np.quantile(n_outside, 0.1)), 2)
            rows = np.flatnonzero(~inside[:, 0] & (n_outside >= size))
            kept = np.argsort(inside[rows], kind="stable")[:, :size]
            values = pool.values[rows[:, None], kept]
            return pool.with_values(values, repeats=False), rows
    return None


def _goes_on(subgroup: Subgroup) -> bool:
    """Tell whether the same error, outside the subgroup, grows towards it."""
    rest = ~subgroup.rows
    errors = subgroup.response[:, 0] - subgroup.response.mean(axis=1)
    nearness = -unit(quantile_levels(subgroup.keys[rest]))
    z = nearness @ unit(errors[rest]) / np.sqrt(rest.sum())
    return bool(z * np.sign(errors[subgroup.rows].sum()) > _Z)


def _region(region: Region, errors: Array, names: list[str]) -> Account:
    truths, share = region.inside[:, 0], region.inside[:, 1:].mean()
    n_sims, is_avoided = len(truths), truths.mean() < share
    if region.direction is None:
        rows = region.inside & ((np.arange(errors.shape[1]) > 0) == is_avoided)
        columns = _largest(np.median(np.abs(errors[rows]), axis=0))
        where = f"over {region.threshold:.1f} sd from their fit's centre"
        where += " (by Mahalanobis distance)" * (errors.shape[2] > 1)
    else:
        columns, along = _direction(region.direction, names)
        where = f"in gaps among the other draws, as between modes, along {along}"
        if region.view == "tail":
            side = "above" if region.direction[columns[0]] > 0 else "below"
            where = (
                f"over {region.threshold:.1f} sd {side} their fit's centre in {along}"
            )
    text = (
        f"{100 * share:.2g}% of the draws lie {where}; {truths.sum()} of {n_sims} "
        f"truths {'does' if truths.sum() == 1 else 'do'}, where {share * n_sims:.1f} "
        "would be expected"
    )
    effect = effects.share_of_fits(text, truths.mean(), n_sims, share)
    topic = "stray draws" if is_avoided else "missing region"
    return Account("shape", columns, effect, topic)


def _skew(skew: Skew, errors: Array, names: list[str]) -> Account:
    columns, along = _direction(skew.direction, names)
    values = errors @ (skew.direction * np.sign(skew.direction[columns[0]]))
    # Far draws would rule the third moment, and the classifier did not see them as far.
    values = np.clip(values, -4, 4).astype(np.float64)
    truths, draws = ((v - v.mean()) / v.std() for v in (values[:, 0], values[:, 1:]))
    found, expected = float(np.mean(truths**3)), float(np.mean(draws**3))
    influence = truths**3 - 3 * truths - 1.5 * found * truths**2
    margin = _Z * float(influence.std()) / len(truths) ** 0.5
    low, high = found - margin, found + margin
    text = (
        f"along {along}, the errors have skewness {found:z.2f} ({low:z.2f} to "
        f"{high:z.2f}), but the draws {expected:z.2f}"
    )
    effect = Effect(text, "skewness", found, low, high, expected)
    return Account("shape", columns, effect, "joint shape" if columns[1:] else "shape")


def _subgroup(
    subgroup: Subgroup, errors: Array, pool: Pool, names: list[str]
) -> Account:
    rows = subgroup.rows
    n_rows, truths = int(rows.sum()), np.clip(errors[rows, 0], -10, 10)
    lead = f"in the {n_rows} simulations {subgroup.words.rstrip(',')}, "
    if subgroup.aspect == Aspect.DATA_LOCATION:
        columns = [subgroup.column]
        if subgroup.column < 0:
            columns = _largest(np.abs(truths.mean(axis=0)))
        excess = -truths[:, columns[0]].astype(np.float64)
        bias, margin = excess.mean(), _Z * excess.std(ddof=1) / np.sqrt(n_rows)
        text = (
            f"the draws of {names[columns[0]]} are too {'high' if bias > 0 else 'low'} "
            f"by {abs(bias):.2f} of their sd ({abs(bias) - margin:z.2f} to "
            f"{abs(bias) + margin:.2f})"
        )
        effect = measured(lead + text, "bias", bias, bias - margin, bias + margin, 0)
    else:
        ratios = np.log(np.mean(truths**2, axis=0) + 1e-12)
        is_narrow = subgroup.response[rows, 0].mean() > subgroup.response[rows].mean()
        columns = [subgroup.column]
        if subgroup.column < 0:
            columns = _largest(ratios if is_narrow else -ratios)
        level, covered = effects.central_coverage(pool)
        share = covered[rows, columns[0]].mean()
        ratio, margin = np.exp(ratios[columns[0]] / 2), np.exp(_Z / np.sqrt(2 * n_rows))
        low, high = ratio / margin, ratio * margin
        text = (
            f"the errors of {names[columns[0]]} are {ratio:.2f} ({low:.2f} to "
            f"{high:.2f}) times as large as the draws' sd, and {level:.0%} intervals "
            f"cover {effects.percent(share, n_rows)}"
        )
        effect = measured(lead + text, "spread", ratio, low, high, 1)
    return Account("data_dependent", columns, effect, "few data sets")


def _largest(sizes: Array) -> list[int]:
    """Return the largest column, and those at least half as large."""
    order = np.argsort(-sizes, kind="stable")
    return [int(order[0]), *(int(j) for j in order[1:] if 2 * sizes[j] >= sizes.max())]


def _direction(direction: Array, names: list[str]) -> tuple[list[int], str]:
    """Return the parameters that make up a direction, and its formula up to sign."""
    first = int(np.argmax(np.abs(direction)))
    weights = direction / direction[first]
    columns = _largest(np.sqrt(np.abs(weights)))
    if len(columns) == 1 and weights @ weights < 1.1:
        return columns, names[first]
    terms = [
        f" {'+' if weights[j] > 0 else '-'} {abs(weights[j]):.2f} {names[j]}"
        for j in columns[1:_MAX_TERMS]
    ]
    rest = np.delete(weights, columns[:_MAX_TERMS])
    more = " + smaller terms" * bool(rest @ rest > 0.05)
    return columns, f"{names[first]}{''.join(terms)}{more} (each in units of its sd)"


def account_of_breaks(breaks: list[tuple[Block, Array]], names: list[str]) -> Account:
    """Describe the share of draws that break the worst-kept constraint."""
    block, by_fit = breaks[0]
    share, n_sims = by_fit.mean(), len(by_fit)
    text = (
        f"{block.label(names)} must {block.kind.rule}; {100 * share:.3g}% of the draws "
        f"break that, in {np.count_nonzero(by_fit)} of {n_sims} fits"
    )
    margin = _Z * by_fit.std(ddof=1) / np.sqrt(n_sims)
    low, high = np.clip([share - margin, share + margin], 0, 1)
    effect = measured(text, "share of draws", share, low, high, 0)
    columns = [j for block, _ in breaks for j in block.columns.tolist()]
    return Account("out_of_bounds", columns, effect, "broken constraint")


def account_of_leaks(leaks: Leaks, names: list[str]) -> Account:
    """Describe the share of each parameter's draws that its bounds exclude."""
    by_fit = leaks.shares.sum(axis=2)
    n_sims, shares = len(by_fit), by_fit.mean(axis=0)
    columns = [int(j) for j in np.argsort(-shares, kind="stable") if shares[j] > 0]

    def describe(j: int) -> Effect:
        sides = zip(
            ("below", "above"), leaks.bounds[j], leaks.shares[:, j].T, strict=True
        )
        where = " or ".join(f"{word} {end:g}" for word, end, out in sides if out.any())
        text = (
            f"{100 * shares[j]:.2g}% of the draws are {where}, which the prior "
            f"excludes; they are in {np.count_nonzero(by_fit[:, j])} of {n_sims} fits, "
            f"and make up {100 * by_fit[:, j].max():.3g}% of fit "
            f"{by_fit[:, j].argmax()}"
        )
        margin = _Z * by_fit[:, j].std(ddof=1) / np.sqrt(n_sims)
        low, high = np.clip([shares[j] - margin, shares[j] + margin], 0, 1)
        return measured(text, "share of draws", shares[j], low, high, 0)

    effect = effects.each(columns, names, describe)
    return Account("out_of_bounds", columns, effect, "out_of_bounds")
