"""The steps of `diagnose` on a field."""

from typing import Any

import numpy as np

from skcalib._core.fields.bands import Bands
from skcalib._core.fields.errors import Ratio
from skcalib._core.fields.members import choose_members
from skcalib._core.fields.simulations import FieldSimulations
from skcalib._core.fields.support import check_field_bounds
from skcalib._core.fields.units import survey
from skcalib._core.fields.windows import Windows
from skcalib._core.notes import Note
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.resampling import Resampler, pick_candidates
from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._explain.findings import Finding
from skcalib.diagnostics._field.advice import advise
from skcalib.diagnostics._field.case import Case
from skcalib.diagnostics._field.components import principal_components
from skcalib.diagnostics._field.data import FieldData
from skcalib.diagnostics._field.evidence import PIXEL_SHARE, add_up, weigh
from skcalib.diagnostics._field.findings import explain
from skcalib.diagnostics._field.measure import Measure
from skcalib.diagnostics._field.projections import read_projections
from skcalib.diagnostics._field.regions import box_sums
from skcalib.diagnostics._field.report import FieldReport
from skcalib.diagnostics._field.sizes import Sizes
from skcalib.diagnostics._prepare.members import MIN_SIMS
from skcalib.interop import _fields

# Members that may play the truth. With 16, z-scores are within 3% of their limit.
_N_CANDIDATES = 16
_N_CELLS = 1024


def diagnose_field(
    fields: _fields.PairedFields,
    *,
    data: Any,
    log_prob: Any,
    log_prob_true: Any,
    quantities: Any,
    observed: Any,
    bounds: Any,
    exact: bool,
    alpha: float,
    thin: Any,
    n_resamples: Any,
    n_jobs: int | None,
    random_state: RandomState,
) -> FieldReport:
    """Test a field in a few passes over its draws; see `diagnose` for the arguments."""
    n_resamples = _check_settings(exact, alpha, n_resamples)
    rng, grid = make_rng(random_state, "field"), fields.grid
    sims = FieldSimulations(fields.draws, fields.truth, grid, n_jobs, thin)
    sims.check_size(MIN_SIMS, 1)
    limits = check_field_bounds(bounds, grid)
    given = None if data is None else FieldData(data, fields)
    own = read_projections(fields, sims, given, quantities, log_prob, log_prob_true)
    checks = {}
    if given is not None and observed is not None:
        checks["misspecification"] = given.compare(observed, alpha, random_state)

    surveyed = survey(sims)
    units = surveyed.units
    chosen = choose_members(sims, units, rng)
    sources = np.tile(np.arange(1 + sims.n_draws), (sims.n_sims, 1))
    if chosen.sources is not None:
        sources, units = chosen.sources, survey(sims, chosen.sources).units
    n_members = sources.shape[1]
    picks = pick_candidates(sims.n_sims, n_members, _N_CANDIDATES, rng)
    candidates = np.take_along_axis(sources, picks, axis=1)

    bands = Bands(grid.spatial)
    windows = Windows(grid.spatial, max(1, _N_CELLS // grid.n_channels))
    components = principal_components(sims, units, candidates, rng)
    level = 0.9 if n_members >= 20 else 0.5
    measure = Measure(
        units, bands, windows, components, own.functions, limits, level, draw_seed(rng)
    )
    rows = sims.map(
        measure,
        "Testing",
        sources.__getitem__,
        picks.__getitem__,
        own.values.__getitem__,
        given.images if given and given.is_image else None,
        given.covariates.values.__getitem__ if given else None,
        given.as_given if given and own.functions.by_name else None,
    )
    engine = Resampler(sims.n_sims, picks.shape[1], n_resamples, rng)
    far = surveyed.far
    totals = add_up(rows, engine, far)
    families = weigh(totals, engine, n_members)
    smallest = 1 / (n_resamples + 1) / (1 - PIXEL_SHARE)
    families = {
        name: family._replace(pvalues=np.maximum(family.pvalues, smallest))
        for name, family in families.items()
    }
    pvalue = min(family.pvalue for family in families.values())

    sizes, findings = Sizes(totals, bands, n_members - 1), []
    if pvalue <= alpha:
        case = Case(
            families,
            totals,
            sizes,
            grid,
            windows,
            components,
            lambda boxes: box_sums(sims, units, sources, boxes, sizes.shift)[~far],
            own.names,
            given.covariates.labels if given else [],
            alpha,
        )
        findings = explain(case, int(far.sum()), bool(exact))
    if leak := _leak(totals.sizes.get("outside"), grid.name, smallest):
        pvalue, findings = smallest, [leak, *findings]

    return FieldReport(
        pvalue=pvalue,
        alpha=alpha,
        findings=findings,
        notes=[*_reading_notes(sims, totals.ranks[3], far, n_members), *chosen.notes],
        limits=_limits(sims, n_members, given),
        level=level,
        coverage=grid.join(sizes.coverage),
        bias=grid.join(sizes.bias),
        spread=grid.join(sizes.spread),
        observed=checks,
        _grid=grid,
        _n_draws=sims.draws.n_draws,
        _smallest_pvalue=smallest,
        _pooled=Ratio.of(*totals.sizes["coverage"].T).interval(),
        _spectrum=sizes.spectrum(),
        _scales=[bands.words(b, b, grid.unit) for b in range(len(bands))],
        _fits={
            "distance": surveyed.distance,
            "suspect": far | chosen.frozen | fields.diverged,
        },
    )


def _check_settings(exact: Any, alpha: Any, n_resamples: Any) -> int:
    if not isinstance(exact, bool | np.bool_):
        raise ValueError(f"exact must be True or False; got {exact!r}.")
    return check_n_resamples(n_resamples, check_alpha(alpha) * (1 - PIXEL_SHARE))


def _leak(outside: Array | None, name: str, pvalue: float) -> Finding | None:
    """Account for draws outside the bounds, which an exact posterior never has."""
    if outside is None or not outside.any():
        return None
    if outside[:, 0].any():
        raise ValueError(
            f"y is outside bounds in simulation {np.argmax(outside[:, 0])} (counting "
            "from 0). The bounds must hold the prior's whole support."
        )
    share = Ratio.of(outside[:, 1], np.ones(len(outside)))
    value, low, high = np.clip(share.interval(), 0, 1).tolist()
    text = f"{100 * value:.3g}% of the draws leave the bounds somewhere."
    figures = "share of draws", value, low, high, 0.0
    kind = "out_of_bounds"
    return Finding(kind, [name], pvalue, text, advise(kind, False), *figures)


def _reading_notes(
    sims: FieldSimulations, count: Array, far: Array, n_members: int
) -> list[Note]:
    notes, n_given = [], sims.draws.n_draws
    if sims.n_draws < n_given:
        text = f"{sims.n_draws} evenly spaced draws of the {n_given:,} were read."
        notes.append(Note(text, "thinning"))
    if n_constant := np.count_nonzero(count == 0):
        text = f"Masked or constant, and not tested: {n_constant:,} {sims.grid.unit}."
        notes.append(Note(text, "constant"))
    if n_members == 2:
        text = "One draw gives no bias, spread or spectrum."
        hint = " Pass thin=1 to see those of the draws as they stand."
        notes.append(Note(text + hint * (n_given > 1), "thinning"))
    if far.any():
        text = (
            f"The errors of {far.sum()} fits are over ten times the usual ones. They "
            "are tested, but left out of the bias, the spread and the spectrum."
        )
        notes.append(Note(text, "fits"))
    return notes


def _limits(
    sims: FieldSimulations, n_members: int, data: FieldData | None
) -> list[str]:
    limits = [
        f"The test sees single {sims.grid.unit}, block means, bands and the leading "
        "components. Pass what else matters, such as peak counts, as quantities=."
    ]
    if data is None:
        limits.append("Without data=, a posterior that ignores the data passes.")
    elif not data.is_image:
        limits.append(
            "The data have other axes than the field, so only their summaries were "
            "used. Rank their fit to the field, as a function in quantities=."
        )
    if n_members < 5:
        limits.append("With so few independent draws, a wrong width can go unseen.")
    return limits
