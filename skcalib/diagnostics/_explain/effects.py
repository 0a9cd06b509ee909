"""Put the size of a fault into the user's terms, with a 95% interval."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.ranks import covered_share, rank_spans, wilson_interval
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.distortion import Distortion
from skcalib.diagnostics._explain.trends import Trend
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
BY_RANK = ", in normal scores"
_READINGS = {
    Aspect.LOCATION: "the draws are off centre in a direction that mixes parameters",
    Aspect.JOINT_SPREAD: "the draws have the wrong width in a direction that mixes "
    "parameters",
    Aspect.SHAPE: "the draws are dense in the wrong places, as with a wrong width or "
    "weight of modes",
    Aspect.DENSITY: "the draws have the wrong joint shape, as with modes or a ridge of "
    "the wrong width",
    Aspect.CORRELATION: "the errors are correlated otherwise than the draws",
    Aspect.CURVATURE: "the parameters depend on each other in a curved way that the "
    "draws get wrong",
}


class Effect(NamedTuple):
    """The text and the numeric fields of a `Finding`."""

    effect: str
    measure: str | None = None
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    expected: float | None = None
    feature: str | None = None


def measured(text: str, measure: str, *figures: Any) -> Effect:
    """Give a text its estimate, its interval and the value expected."""
    estimate, low, high, expected = map(float, figures)
    return Effect(text, measure, estimate, low, high, expected)


def percent(share: float, n_sims: int) -> str:
    """Format a share of simulations."""
    low, high = wilson_interval(np.asarray(share), n_sims, 0.05)
    return f"{share:.0%} ({low:.0%} to {high:.0%})"


def share_of_fits(text: str, share: float, n_sims: int, expected: float = 0) -> Effect:
    """Give a text the figures of a share of simulations."""
    interval = wilson_interval(np.asarray(share), n_sims, 0.05)
    return measured(text, "share", share, *interval, expected)


def central_coverage(pool: Pool) -> tuple[float, Array]:
    """Return a level that the draws resolve, and (n_sims, n_params) shares covered."""
    level = 0.9 if pool.n_members >= 20 else 0.5
    ends = pool.n_members * np.array([1 - level, 1 + level]) / 2
    n_params = pool.values.shape[2]
    return level, covered_share(
        pool.low[:, 0, :n_params], pool.high[:, 0, :n_params], *ends
    )


def bias(distortion: Distortion, j: int) -> Effect:
    """Describe a parameter's shift."""
    excess = -distortion.shift[j]
    size, margin = abs(excess), _Z * distortion.shift_stderr[j]
    typical = size * np.median(distortion.sd[:, j])
    text = (
        f"the draws are too {'high' if excess > 0 else 'low'} by {size:.2f} of their "
        f"sd ({size - margin:.2f} to {size + margin:.2f})"
    )
    text += BY_RANK if distortion.by_rank[j] else f", or {typical:.2g} in a typical fit"
    return measured(text, "bias", excess, excess - margin, excess + margin, 0)


def spread(pool: Pool, distortion: Distortion, j: int) -> Effect:
    """Describe a parameter's coverage and width."""
    level, covered = central_coverage(pool)
    ratio, margin = distortion.ratio[j], np.exp(_Z * distortion.log_ratio_stderr[j])
    share = covered[:, j].mean()
    text = f"{level:.0%} intervals cover {percent(share, len(covered))}, and "
    if distortion.is_point[j]:
        text += "the draws have almost no spread"
        return share_of_fits(text, share, len(covered), level)
    text += (
        f"errors are {ratio:.2f} ({ratio / margin:.2f} to {ratio * margin:.2f}) times "
        "as spread out as the draws"
    ) + BY_RANK * int(distortion.by_rank[j])
    return measured(text, "spread", ratio, ratio / margin, ratio * margin, 1)


def correlation(distortion: Distortion, i: int, j: int) -> Effect:
    """Describe a pair's correlation."""
    truths, draws = distortion.correlation[:, i, j]
    margin = _Z / np.sqrt(max(len(distortion.errors) - 3, 1))
    low, high = np.tanh(np.arctanh(truths * (1 - 1e-6)) + np.array([-margin, margin]))
    text = (
        f"the errors have correlation {truths:z.2f} ({low:z.2f} to {high:z.2f}), but "
        f"the draws {draws:z.2f}"
    )
    text += f", which narrows their {'sum' if truths > draws else 'difference'}"
    return measured(text, "correlation", truths, low, high, draws)


def misplacement(words: str, feature: Array) -> Effect:
    """Describe where among the draws the truth falls too often or too seldom.

    ``feature`` is (n_sims, n_members); without ``words`` it is the variable itself.
    """
    n_sims, size = feature.shape
    low, high = rank_spans(feature[:, None], np.zeros((n_sims, 1), int))
    start, stop = np.array(_RANGES).T
    shares = covered_share(low[:, 0], high[:, 0], size * start, size * stop).mean(
        axis=0
    )
    expected = stop - start
    k = np.argmax(np.abs(np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(expected))))
    often = shares[k] > expected[k]
    where = f"between the draws' {start[k]:.0%} and {stop[k]:.0%} quantiles"
    reading = f"too {'few' if often else 'many'} draws lie there"
    if start[k] == 0 or np.isclose(stop[k], 1):
        where = f"in the draws' {'highest' if start[k] else 'lowest'} {expected[k]:.0%}"
        if expected[k] < 0.25:
            tail = "upper" if start[k] else "lower"
            reading = f"their {tail} tail is too {'short' if often else 'long'}"
    text = (
        f"the truth is {where} in {percent(shares[k], n_sims)} of simulations, not "
        f"{expected[k]:.0%}"
    )
    text = f"by {words}, {text}" if words else f"{text}, so {reading}"
    return share_of_fits(text, shares[k], n_sims, expected[k].round(9))


def describe(piece: Evidence, names: list[str]) -> Effect:
    """Describe the strongest cell of a piece of evidence: what it means, then why."""
    owners = piece.strongest_owners()
    subject = " and ".join(dict.fromkeys(names[j] for j in owners)) or "all together"
    reading = _READINGS.get(
        piece.aspect, f"the truths differ from the draws in {piece.aspect.words}"
    )
    if piece.witness is None:
        return Effect(f"{subject}: {reading}")
    words, feature = piece.witness(owners)
    found = misplacement(words, feature)
    lead = f"{reading}; " * bool(words)
    return found._replace(effect=f"{subject}: {lead}{found.effect}")


def variation(
    words: str, response: Array, trend: Trend, style: str, measure: str
) -> Effect:
    """Describe the bins of a feature in which a mean response is lowest and highest."""
    groups = [trend.bins == k for k in range(trend.bins.max() + 1)]
    groups.sort(key=lambda rows: response[rows].mean())
    ends = groups[0], groups[-1]
    means = [response[rows].mean() for rows in ends]
    # A few rows' worth of the overall variance keep a bin of equal values uncertain.
    margins = [
        _Z
        * np.sqrt(rows.sum() * response[rows].var() + 4 * response.var())
        / rows.sum()
        for rows in ends
    ]
    first, last = (
        f"{mean:{style}} (+/- {margin:{style.lstrip('+')}})"
        for mean, margin in zip(means, margins, strict=True)
    )
    text = (
        f"{words} is {first} where {trend.feature}{',' * (',' in trend.feature)} is "
        f"{_place(trend, ends[0])}, but {last} where it is {_place(trend, ends[1])}"
    )
    gap, margin = means[1] - means[0], np.hypot(*margins)
    found = measured(text, f"range of {measure}", gap, gap - margin, gap + margin, 0)
    return found._replace(feature=trend.feature)


def _place(trend: Trend, rows: Array) -> str:
    """Say which values of the feature some rows have."""
    low, high = trend.values[rows].min(), trend.values[rows].max()
    below, above = np.mean(trend.values < low), np.mean(trend.values > high)
    if not trend.is_raw:
        if below and above:
            return f"between its {below:.0%} and {1 - above:.0%} quantiles"
        return f"in its {'highest' if below else 'lowest'} {rows.mean():.0%}"
    # Enough digits to tell the bins apart, however far from zero they lie.
    scale = np.abs(trend.values).mean() / (trend.values.std() or 1)
    digits = 3 + int(np.log10(max(scale, 1)))
    if low == high:
        return f"{low:.{digits}g}"
    if below and above:
        return f"{low:.{digits}g} to {high:.{digits}g}"
    return f"at least {low:.{digits}g}" if below else f"at most {high:.{digits}g}"


def each(subjects: Any, names: list[str], effect: Callable[[Any], Effect]) -> Effect:
    """Describe the first few parameters or pairs, with the figures of the first."""
    found = [effect(subject) for subject in subjects[:3]]
    lines = [
        f"{' and '.join(names[j] for j in np.atleast_1d(subject))}: {one.effect}"
        for subject, one in zip(subjects, found, strict=False)
    ]
    more = len(subjects) - len(lines)
    return found[0]._replace(
        effect=";\n".join(lines + [f"and {more} more"] * (more > 0))
    )
