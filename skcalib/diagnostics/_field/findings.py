"""Turn the evidence against a field's posterior into a short list of causes.

One fault moves many statistics. A cause is reported if its statistics reject and its
own effect, measured with the bias taken out, is clear too.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from skcalib._core.fields.errors import NO_SPREAD, Ratio
from skcalib.diagnostics._explain.findings import SECOND_LEVEL, Finding
from skcalib.diagnostics._field.advice import advise
from skcalib.diagnostics._field.by_region import regional_causes
from skcalib.diagnostics._field.by_scale import (
    data_band_causes,
    mean_causes,
    power_causes,
    scattered_bias,
)
from skcalib.diagnostics._field.case import Case, Cause, Figures, as_sds, with_interval
from skcalib.diagnostics._field.reductions import axis_pairs

# A fault confined to a share f of the field moves the spectrum by f of its own size.
_SIDE_EFFECT = 0.25
_RANK_WORDS = [
    ("lower", "higher"),
    ("nearer the centre", "further out"),
    ("skewed lower", "skewed higher"),
    ("lighter in the tails", "heavier in the tails"),
]


def explain(case: Case, n_far: int, exact: bool) -> list[Finding]:
    """Return the findings of a rejection, the surest and then the largest first."""
    causes = _causes(case, n_far) if case.sizes.n_draws > 1 else _of_one_draw(case)
    causes.sort(key=lambda cause: (cause.finding.pvalue, -cause.size))
    found = [cause.finding for cause in causes if cause.is_clear]
    found = [f for f in found if f.pvalue <= max(SECOND_LEVEL, found[0].pvalue)]
    if n_far and not found:
        text = f"The errors of {n_far} fits are over ten times the usual ones"
        found = [case.finding("failed_fits", case.families, "failed_fits", [text])]
    found += _of_quantities(case)
    found = found or [cause.finding for cause in causes[:1]]
    if not found:
        name = min(case.families, key=lambda name: case.families[name].pvalue)
        text = f"The statistics of {name} tell the truths from the draws"
        topic = "few draws" if case.sizes.n_draws < 4 else "other"
        found = [case.finding("other", [name], topic, [text])]
    return [replace(each, advice=advise(each.advice, exact)) for each in found]


def _causes(case: Case, n_far: int) -> list[Cause]:
    if case.sizes.variance.sum() <= NO_SPREAD * case.sizes.squares.sum():
        text = "The draws of each simulation are all the same"
        return [Cause(case.finding("too_narrow", case.families, "point", [text]))]
    causes = regional_causes(case)
    boxed = sum(c.size for c in causes if c.is_clear and c.finding.kind == "bias")
    local = sum(c.size for c in causes if c.is_clear) - boxed
    causes += [c for c in power_causes(case) if c.size >= _SIDE_EFFECT * local]
    causes += [c for c in scattered_bias(case) if _SIDE_EFFECT * c.size > boxed]
    causes += _of_channels(case)
    for more in (mean_causes, data_band_causes, _of_data_regions, _of_data_summaries):
        if not any(c.is_clear and c.finding.kind == "data_dependent" for c in causes):
            causes += [
                c for c in more(case) if not c.size or c.size >= _SIDE_EFFECT * local
            ]
    if n_far:  # Such fits alone would move the rest.
        return causes
    # What follows is moved by all of the above, and has no effect that is free of it.
    for more in (_of_components, _of_directions, _of_shape, _of_blocks):
        best = min((c.finding.pvalue for c in causes if c.is_clear), default=1)
        causes += [cause for cause in more(case) if cause.finding.pvalue < best]
    return causes


def _of_one_draw(case: Case) -> list[Cause]:
    """Say what can be said with no spread to measure errors by."""
    causes = []
    if case.rejects(name := "block means"):
        index = case.strongest(name)
        where, side = case.window_name(*index), int(case.families[name].z[index] < 0)
        text = f"In {where} the draws are too {['low', 'high'][side]}"
        causes.append(Cause(case.finding("bias", [name], "few draws", [text], [where])))
    if case.rejects(name := "band mean"):
        more = "more" if case.families[name].z[case.strongest(name)] > 0 else "less"
        text = f"At some scales the truths have {more} power than the draws"
        causes.append(Cause(case.finding("other", [name], "few draws", [text])))
    return causes


def _of_data_regions(case: Case) -> list[Cause]:
    if not case.rejects(name := "data regions"):
        return []
    where = case.window_name(*case.strongest(name))
    return [_changing(case, name, where, "errors", "the data there")]


def _of_data_summaries(case: Case) -> list[Cause]:
    if not case.rejects(name := "data summaries"):
        return []
    response, covariate = case.strongest(name)
    # Each channel has its location, its spread, then the largest windows.
    channel, k = divmod(response, len(case.families[name].z) // case.grid.n_channels)
    where = case.window_name(channel, max(k - 2, 0))
    what = "sizes of the errors" if k == 1 else "errors"
    return [_changing(case, name, where, what, case.covariates[covariate])]


def _changing(case: Case, name: str, where: str, what: str, feature: str) -> Cause:
    text = f"In {where} the {what} change with {feature}"
    found = case.finding(
        "data_dependent", [name], "data", [text], [where], None, feature
    )
    # To the resampling, errors that are merely too large look like such a pattern.
    sums = case.totals.sums[name]
    sums = sums.reshape(*sums.shape[:2], -1)[
        ..., np.argmax(np.abs(case.families[name].z))
    ]
    own = Ratio.of(sums[:, 0] - sums[:, 1:].mean(axis=1), np.ones(len(sums)))
    needed = own.critical(SECOND_LEVEL / case.families[name].z.size)
    return Cause(found, 0, bool(abs(own.score()) > needed))


def _of_channels(case: Case) -> list[Cause]:
    if not case.rejects("channels"):
        return []
    (k,) = case.strongest("channels")
    pair = list(combinations(range(case.grid.n_channels), 2))[k]
    names = [case.grid.channel_name(channel) for channel in pair]
    values = case.totals.sizes["channels"][..., k].T
    errors, draws, gap = (
        Ratio.of(v, np.ones(len(v))) for v in (*values, values[0] - values[1])
    )
    text = (
        f"The errors of {names[0]} and {names[1]} have a correlation of "
        f"{with_interval(errors.interval())}, and the draws of {draws.value:z.2f}"
    )
    figures = Figures("correlation", errors.interval(), float(draws.value))
    found = case.finding(
        "dependence", ["channels"], "dependence", [text], names, figures
    )
    size = case.sizes.bands.counts.sum() * float(gap.value) ** 2 / 2
    return [Cause(found, size, bool(abs(gap.score()) > gap.critical(SECOND_LEVEL)))]


def _of_components(case: Case) -> list[Cause]:
    if not case.rejects(name := "components"):
        return []
    k, is_spread = case.strongest(name)
    heaviest = np.argsort(-np.abs(case.components[k]))[:3]
    names = [
        case.grid.box_name((channel, *(slice(i, i + 1) for i in index)))
        for channel, *index in np.transpose(
            np.unravel_index(heaviest, case.grid.planes)
        )
    ]
    along = f"Along principal component {k + 1}, which weighs these most, the"
    if not is_spread:
        text = f"{along} draws are off to one side"
        return [Cause(case.finding("bias", [name], "bias", [text], names))]
    values = as_sds(Ratio.of(*case.totals.sizes[name][..., k].T).log())
    text = f"{along} errors' sd is {with_interval(values)} times the draws'"
    about = names, Figures("spread", values, 1)
    return [Cause(case.finding("dependence", [name], "dependence", [text], *about))]


def _of_directions(case: Case) -> list[Cause]:
    if not case.rejects(name := "directions"):
        return []
    grid, index = case.grid, case.strongest(name)
    channel, plane, term = index
    axes = [k for k in range(len(grid.shape)) if k != grid.channel_axis]
    a, b = (
        repr(grid.dims[axes[k]]) if grid.dims else f"axis {axes[k]}"
        for k in axis_pairs(grid.spatial)[plane]
    )
    ways = [(a, b), (f"the diagonal of {a} and {b}", "the other diagonal")][term]
    rough, smooth = ways if case.families[name].z[index] > 0 else ways[::-1]
    text = f"Beside the draws, the errors are rougher along {rough} than along {smooth}"
    names = [grid.channel_name(channel)]
    return [Cause(case.finding("dependence", [name], "dependence", [text], names))]


def _of_shape(case: Case) -> list[Cause]:
    z, pvalues = (values[:, 2:] for values in case.families["ranks"])
    if pvalues.min() > case.alpha:
        return []
    channel, k = map(int, np.unravel_index(np.argmax(np.abs(z)), z.shape))
    words = _RANK_WORDS[2 + k][int(z[channel, k] > 0)]
    text = f"Over all {case.grid.unit}, the truths are {words} than the draws"
    names = [case.grid.channel_name(channel)]
    return [Cause(case.finding("shape", ["ranks"], "shape", [text], names))]


def _of_blocks(case: Case) -> list[Cause]:
    if not case.rejects(name := "block spread"):
        return []
    index = case.strongest(name)
    where = case.window_name(*index)
    more = "more" if case.families[name].z[index] > 0 else "less"
    text = f"The mean over {where} varies {more} in the errors than in the draws"
    return [Cause(case.finding("dependence", [name], "dependence", [text], [where]))]


def _of_quantities(case: Case) -> list[Finding]:
    if not case.rejects(name := "quantities"):
        return []
    z, pvalues = case.families[name]
    order = np.argsort(-np.abs(z).max(axis=1), kind="stable")
    order = order[pvalues[order].min(axis=1) <= case.alpha]
    scores = np.argmax(pvalues <= case.alpha, axis=1)  # A shift moves them all.
    texts = [
        f"In {case.quantities[j]} the truths are "
        f"{_RANK_WORDS[scores[j]][int(z[j, scores[j]] > 0)]} than the draws"
        for j in order[:3]
    ]
    names = [case.quantities[j] for j in order]
    return [case.finding("other", [name], "other", texts, names)]
