"""The learned statistic: how well a classifier tells which member is the truth.

A classifier gives each candidate a logit, and the softmax within a simulation is its
guess (discriminative calibration; Yao and Domke, 2023). A fault that few simulations
show leaves no rows to hold out, and cross-fitting would need a new fit for each
resample. So the fit is Bayesian, over thousands of classifiers with one feature each.
Their log likelihoods are sums over simulations, which lets every resample repeat the
whole fit. The statistic is the Bayes factor against guessing, and the test stays exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.limits import tick
from skcalib._core.resampling import Resampler, tail_scale
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Covariates, Reduced
from skcalib.diagnostics._measure.features import Features
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._measure.subgroups import Orderings, orderings
from skcalib.diagnostics._measure.views import Views, learn_views
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.data_dependence import responses
from skcalib.diagnostics._test.evidence import ALL, Evidence, Tally

_MIN_SIMS, _MIN_SUBGROUP = 40, 4
# On the scale of `Weights`; the other statistics have about 60 together.
_WEIGHT = 15
# A slope is set for a fault that gives this z-score, which is about what rejects.
_Z = 4.9
_SUBGROUP_SHARES, _MAX_SUBGROUP_CELLS = (0.03, 0.07, 0.16), 1000


class Sizes(NamedTuple):
    """The numbers of truths that regions should hold, and the logits within them."""

    counts: Sequence[float]
    logits: Sequence[float]


# A region can show that truths avoid it only if it should hold several, and it must
# then end close to where the stray draws do.
_AVOIDED = Sizes(tuple(5.5 * 1.24 ** np.arange(30)), (-4, -1.5))
_AVOIDED_ROUGHLY = Sizes((7, 10, 15), (-3,))
_CROWDED = Sizes((1, 4, 12), (1.2, 2.4))


class Region(NamedTuple):
    """The members whose score on a "radius", "tail" or "gap" is above a threshold."""

    view: str
    # (n_params,), or None for the radius.
    direction: Array | None
    threshold: float
    # (n_sims, n_candidates)
    inside: Array


class Skew(NamedTuple):
    """A direction along which truths and draws differ in skewness."""

    direction: Array


class Subgroup(NamedTuple):
    """Some simulations with errors of location or spread in a column; -1 means all."""

    words: str
    # (n_sims,): the flags of the simulations, which are those of the smallest keys.
    rows: Array
    keys: Array
    aspect: Aspect
    column: int
    # (n_sims, n_candidates)
    response: Array


Classifier = Region | Skew | Subgroup


@dataclass(kw_only=True)
class Learned(Evidence):
    """The learned statistic, with the likeliest classifier and the errors it saw."""

    classifier: Classifier
    errors: Array


class BayesFactor:
    """Averages classifiers' likelihood ratios, for the truths and each resample."""

    def __init__(self, engine: Resampler) -> None:
        self.engine = engine
        self.log_sum = np.full(engine.n_resamples + 1, -np.inf)
        self.prior = 0.0
        self.best: tuple[float, Callable[[], Classifier]] | None = None

    @property
    def log_value(self) -> Array:
        """The log Bayes factor; with exact draws, the factor has mean 1."""
        return self.log_sum - np.log(self.prior)

    def add(
        self,
        sums: Array,
        slopes: Sequence[float],
        normaliser: Callable[[float], Array],
        prior: Array,
        classifier: Callable[[int], Classifier],
    ) -> None:
        """Add the classifiers whose logit is a slope times one of k features.

        ``sums`` are the features', (n_groups, n_candidates, k). ``prior`` is (k,), and
        so is ``normaliser(slope)``: the sum over simulations of log mean exp(logit).
        """
        # A region that no candidate is in, say, tells nothing.
        used = np.flatnonzero(np.ptp(sums, axis=1).max(axis=0) > 1e-4)
        self.prior += prior[used].sum()
        offsets = [np.log(prior / len(slopes)) - normaliser(s) for s in slopes]
        for block in row_blocks(len(used), len(self.log_sum)):
            tick()
            cells = used[block]
            totals = self.engine.totals(sums.take(cells, axis=2))
            for slope, offset in zip(slopes, offsets, strict=True):
                logs = np.float32(slope) * totals
                logs += offset[cells].astype(np.float32)
                top = logs.max(axis=1)
                if self.best is None or top[0] > self.best[0]:
                    self.best = top[0], partial(classifier, cells[logs[0].argmax()])
                logs -= top[:, None]
                total = np.exp(np.maximum(logs, -30, out=logs), out=logs).sum(axis=1)
                self.log_sum = np.logaddexp(self.log_sum, top + np.log(total))


def add_learned(
    tally: Tally,
    pool: Pool,
    features: Features,
    reduced: Reduced,
    covariates: Covariates,
    rng: np.random.Generator,
) -> None:
    """Test for faults that are rare among the draws, or confined to a few data sets."""
    if len(pool.values) < _MIN_SIMS:
        return
    views, factor = learn_views(pool, rng), BayesFactor(tally.engine)
    add_views(factor, views)
    errors = responses(features)
    limit = _MAX_SUBGROUP_CELLS // sum(len(owners) for _, owners in errors.values())
    add_subgroups(factor, orderings(reduced, covariates.smooth, limit, rng), errors)
    if factor.best is None:
        return
    best = factor.best[1]()
    # Twice a log likelihood ratio is on the scale of the squared z-scores.
    origin, unit = tail_scale(2 * factor.log_value)
    strength = (2 * factor.log_value - origin) / unit + np.log(_WEIGHT)
    aspect = Aspect.SUBGROUP if isinstance(best, Subgroup) else Aspect.REGION
    tally.evidence.append(
        Learned(
            aspect,
            strength,
            strength[:1],
            ALL[None],
            classifier=best,
            errors=views.errors,
        )
    )


def add_views(factor: BayesFactor, views: Views) -> None:
    """Add the classifiers that look at where a member lies in its simulation."""
    n_sims, m, n_gaps = views.gaps.shape
    add = partial(_add_regions, factor)
    shares = [(_AVOIDED, 0.15), (_CROWDED, 0.04)]
    add("radius", views.radius[..., None], [None], np.ones(1), shares)
    if n_gaps:
        add("gap", views.gaps, views.directions, np.full(n_gaps, 1 / n_gaps), shares)
    for some in row_blocks(len(views.weights), n_sims * m, max_size=2**20):
        directions, prior = views.directions[some], views.weights[some]
        along = (views.errors.reshape(n_sims * m, -1) @ directions.T).reshape(
            n_sims, m, -1
        )
        shares = [(_AVOIDED_ROUGHLY, 0.04), (_CROWDED, 0.07)]
        add("tail", along, directions, prior, shares)
        add("tail", -along, -directions, prior, shares)
        _add_skews(factor, along, directions, 0.1 * prior)


def _add_regions(
    factor: BayesFactor,
    view: str,
    scores: Array,
    directions: Array | Sequence[None],
    prior: Array,
    shares: list[tuple[Sizes, float]],
) -> None:
    """Add a classifier for each size of each score's upper tail, over all members."""
    n_sims, m, _ = scores.shape
    ordered = np.sort(scores.reshape(n_sims * m, -1).T.copy())

    def add(count: float, logits: Sequence[float], share: float) -> None:
        # The margin keeps together equal members that a product rounded differently.
        thresholds = ordered[:, -1 - int(count * m)] * np.float32(1 + 1e-5) + 1e-4
        inside = (scores > thresholds).view(np.uint8)
        chance = inside.sum(axis=1, dtype=np.uint8) / np.float32(m)
        groups = factor.engine.groups
        factor.add(
            np.stack([inside[rows].sum(axis=0, dtype=np.uint16) for rows in groups]),
            logits,
            lambda logit: np.log1p(chance * float(np.expm1(logit))).sum(axis=0),
            share * prior,
            lambda k: Region(view, directions[k], thresholds[k], inside[..., k] > 0),
        )

    for (counts, logits), share in shares:
        rare = [count for count in counts if count <= max(n_sims / 12, 8)]
        for count in rare:
            add(count, logits, share / len(rare))


def _add_skews(
    factor: BayesFactor, along: Array, directions: Array, prior: Array
) -> None:
    """Add a classifier for a cubic in each projection."""
    along = np.clip(along, -2.5, 2.5)
    # Free of the linear term, and with an sd of 1, if the projection is normal.
    cubic = along * (along * along - 2.72) / 1.8
    slope = _Z / np.sqrt(len(cubic))
    factor.add(
        factor.engine.sums(lambda rows: cubic[rows]),
        (-slope, slope),
        lambda s: _log_mean_exp(cubic, s).sum(axis=0),
        prior,
        lambda k: Skew(directions[k]),
    )


def add_subgroups(
    factor: BayesFactor, found: Orderings, errors: dict[Aspect, tuple[Array, Array]]
) -> None:
    """Add the classifiers that look at a member's error, in a few simulations only."""
    if not found.labels:
        return
    ordered = np.sort(found.keys, axis=0)

    def add(size: int, aspect: Aspect, response: Array, owners: Array) -> None:
        # Simulations that tie at the edge go in together, unless that doubles the size.
        inside = found.keys <= ordered[size - 1]
        inside &= found.keys < ordered[2 * size]
        inside &= inside.sum(axis=0) >= _MIN_SUBGROUP
        mask, slope = inside.astype(np.float32), _Z / np.sqrt(size)
        pooled = owners < 0
        prior = np.where(pooled, 1 / max(pooled.sum(), 1), 2 / np.sum(~pooled))
        prior = np.outer(found.weights, prior / prior.sum()).ravel()
        sums = factor.engine.products(mask, response)

        def classifier(cell: int) -> Subgroup:
            i, k = divmod(cell, len(owners))
            column = int(owners[k])
            marked = found.labels[i], inside[:, i], found.keys[:, i]
            return Subgroup(*marked, aspect, column, response[..., k])

        is_location = aspect == Aspect.DATA_LOCATION
        factor.add(
            sums.reshape(*sums.shape[:2], -1),
            # A square has a long upper tail, so it takes a smaller slope upwards.
            (-slope, slope) if is_location else (-1.5 * slope, slope / 2),
            lambda s: (mask.T @ _log_mean_exp(response, s)).ravel(),
            prior * (0.18 if is_location else 0.12) / len(_SUBGROUP_SHARES),
            classifier,
        )

    for share in _SUBGROUP_SHARES:
        size = max(round(share * len(ordered)), _MIN_SUBGROUP)
        for aspect, (response, owners) in errors.items():
            add(size, aspect, response, owners)


def _log_mean_exp(feature: Array, slope: float) -> Array:
    """Return each simulation's log mean of exp(logit) over its candidates."""
    parts = []
    for rows in row_blocks(len(feature), feature[0].size, max_size=2**16):
        logits = np.float32(slope) * feature[rows]
        top = logits.max(axis=1)
        logits -= top[:, None]
        parts.append(top + np.log(np.exp(logits, out=logits).mean(axis=1)))
    return np.concatenate(parts)
