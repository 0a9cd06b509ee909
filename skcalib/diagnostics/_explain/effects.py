"""Put the size of a fault into the user's terms, with a 95% interval."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import chi2

from skcalib._core.ranks import (
    covered_share,
    quantile_levels,
    rank_scores,
    rank_spans,
    span_means,
    wilson_interval,
)
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.distortion import Distortion
from skcalib.diagnostics._measure.covariates import (
    Columns,
    Reduced,
    covariates,
    join,
    unit,
)
from skcalib.diagnostics._measure.features import robust_moments
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.evidence import Evidence

_Z = 1.96
_RANGES = [
    *(ends for tail in (0.1, 0.02, 0.01) for ends in ((0, tail), (1 - tail, 1))),
    (0, 0.5),
    (0.25, 0.75),
    *((start / 10, start / 10 + 0.2) for start in range(9)),
]
_BY_RANK = ", in normal scores"


def percent(share: float, n_sims: int) -> str:
    """Format a share of simulations."""
    low, high = wilson_interval(np.asarray(share), n_sims, 0.05)
    return f"{share:.0%} ({low:.0%} to {high:.0%})"


def central_coverage(pool: Pool) -> tuple[float, Array]:
    """Return a level that the draws resolve, and (n_sims, n_params) shares covered."""
    level = 0.9 if pool.n_members >= 20 else 0.5
    ends = pool.n_members * np.array([1 - level, 1 + level]) / 2
    n_params = pool.values.shape[2]
    return level, covered_share(
        pool.low[:, 0, :n_params], pool.high[:, 0, :n_params], *ends
    )


def bias(distortion: Distortion, j: int) -> str:
    """Describe a parameter's shift."""
    shift = distortion.shift[j]
    size, margin = abs(shift), _Z * distortion.shift_stderr[j]
    return (
        f"the draws are too {'low' if shift > 0 else 'high'} by {size:.2f} of their sd "
        f"({size - margin:.2f} to {size + margin:.2f})"
    ) + _BY_RANK * int(distortion.by_rank[j])


def spread(pool: Pool, distortion: Distortion, j: int) -> str:
    """Describe a parameter's coverage and width."""
    level, covered = central_coverage(pool)
    ratio, margin = distortion.ratio[j], np.exp(_Z * distortion.log_ratio_stderr[j])
    cover = f"{level:.0%} intervals cover {percent(covered[:, j].mean(), len(covered))}"
    if ratio > 1e4:
        return f"{cover}, and the draws have almost no spread"
    return (
        f"{cover}, and errors are {ratio:.2f} ({ratio / margin:.2f} to "
        f"{ratio * margin:.2f}) times as spread out as the draws"
    ) + _BY_RANK * int(distortion.by_rank[j])


def correlation(distortion: Distortion, i: int, j: int) -> str:
    """Describe a pair's correlation."""
    truths, draws = distortion.correlation[:, i, j]
    margin = _Z / np.sqrt(max(len(distortion.errors) - 3, 1))
    low, high = np.tanh(np.arctanh(truths * (1 - 1e-6)) + np.array([-margin, margin]))
    return (
        f"the errors have correlation {truths:z.2f} ({low:z.2f} to {high:z.2f}), but "
        f"the draws {draws:z.2f}"
    )


def misplacement(words: str, feature: Array) -> str:
    """Describe where among the draws the truth falls too often or too seldom."""
    n_sims, size = feature.shape
    low, high = rank_spans(feature[:, None], np.zeros((n_sims, 1), int))
    start, stop = np.array(_RANGES).T
    shares = covered_share(low[:, 0], high[:, 0], size * start, size * stop).mean(
        axis=0
    )
    expected = stop - start
    k = np.argmax(np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(expected))))
    where = f"between the draws' {start[k]:.0%} and {stop[k]:.0%} quantiles"
    if start[k] == 0 or np.isclose(stop[k], 1):
        where = f"in the draws' {'highest' if start[k] else 'lowest'} {expected[k]:.0%}"
    return f"by {words}, " * bool(words) + (
        f"the truth is {where} in {percent(shares[k], n_sims)} of simulations, not "
        f"{expected[k]:.0%}"
    )


def variation(words: str, response: Array, sources: Columns, style: str) -> str:
    """Describe how the mean of a response runs along the source that moves it most."""
    n_sims = len(response)
    levels = quantile_levels(sources.values)
    deviations = (response - response.mean()) / (response.std() + 1e-12)
    best = []
    for n_bins in {2, max(2, min(4, n_sims // 15)), max(2, min(10, n_sims // 25))}:
        bins = (levels * n_bins).astype(np.intp)
        statistic = sum(
            (deviations @ (bins == k)) ** 2 / np.maximum(np.sum(bins == k, axis=0), 1)
            for k in range(n_bins)
        )
        excess = statistic - chi2.isf(0.01, n_bins - 1)
        # Among so many sources, chance would often beat the first and likeliest.
        excess[0] += np.log(len(excess))
        # Sources come plainest first, so take the first that does nearly as well.
        source = int(np.argmax(excess >= excess.max() - 0.4 * max(excess.max() - 8, 0)))
        best.append((excess.max(), source, n_bins))
    _, source, n_bins = max(best)
    bins = (levels[:, source] * n_bins).astype(np.intp)
    groups = sorted((response[bins == k] for k in np.unique(bins)), key=np.mean)
    ends = []
    for group in (groups[0], groups[-1]):
        margin = _Z * response.std() / np.sqrt(len(group))
        ends.append(f"{group.mean():{style}} (+/- {margin:{style.lstrip('+')}})")
    label = sources.labels[source]
    return f"as {label} varies, {words} runs from {ends[0]} to {ends[1]}"


def describe(piece: Evidence, pool: Pool, reduced: Reduced, names: list[str]) -> str:
    """Describe the strongest cell of a piece of evidence."""
    n_params = pool.values.shape[2]
    owners = [j for j in piece.owners[np.argmax(piece.cells)] if j >= 0]
    subject = " and ".join(dict.fromkeys(names[j] for j in owners)) or "all together"
    if piece.witness is not None:
        return f"{subject}: {misplacement(*piece.witness(owners))}"
    if piece.aspect.kind != "data_dependent" and piece.aspect != Aspect.CORRELATION:
        return f"{subject}: the truths differ from the draws in {piece.aspect.words}"

    js = owners or list(range(n_params))
    table = rank_scores(pool.n_members)[:, 0]
    z = span_means(table, pool.low[:, :9, js], pool.high[:, :9, js])
    level, covered = central_coverage(pool)
    mean, sd = robust_moments(pool.values)
    found = covariates(reduced, mean, sd, names[:n_params])
    if not owners and piece.aspect == Aspect.DATA_LOCATION and found.linear.labels:
        # Errors of opposite sign cancel in the mean, so one alone may show more.
        errors = np.column_stack([z[:, 0].mean(axis=1), z[:, 0]])
        j = np.argmax(np.abs(found.linear.values.T @ unit(errors)).max(axis=0)) - 1
        if j >= 0:
            js, subject, z = [j], names[j], z[..., [j]]
    style = "+.2f"
    if piece.aspect == Aspect.DATA_SPREAD:
        words, style = f"the coverage of {level:.0%} intervals", ".0%"
        response = covered[:, js].mean(axis=1)
    elif piece.aspect == Aspect.DATA_LOCATION:
        words, response = "the draws' bias in sds", -z[:, 0].mean(axis=1)
    elif js[0] == js[-1]:
        words, response = "the errors' skewness", z[:, 0, 0] ** 3 - 3 * z[:, 0, 0]
    else:
        words, products = "the correlation that the draws lack", z.prod(axis=2)
        response = products[:, 0] - products[:, 1:].mean(axis=1)
    own = Columns(mean[:, js[:1]], [f"the posterior mean of {names[js[0]]}"])
    sources = join(own, reduced.features, found.linear, found.products)
    return f"{subject}: {variation(words, response, sources, style)}"


def each(subjects: Any, names: list[str], effect: Callable[[Any], str]) -> str:
    """Describe the first few parameters, or pairs of them, one on each line."""
    lines = [
        f"{' and '.join(names[j] for j in np.atleast_1d(subject))}: {effect(subject)}"
        for subject in subjects[:3]
    ]
    more = len(subjects) - len(lines)
    return ";\n".join(lines + [f"and {more} more"] * (more > 0))
