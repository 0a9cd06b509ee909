"""Describe errors that change with the data, as the draws that were given show them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib.diagnostics._explain import effects
from skcalib.diagnostics._explain.effects import Effect
from skcalib.diagnostics._explain.trends import Trend, find_trend, from_even_members
from skcalib.diagnostics._measure.covariates import Reduced, unit
from skcalib.diagnostics._measure.pool import Pool
from skcalib.diagnostics._test.aspects import Aspect

_MAX_RESPONSES = 64


class ErrorsByFeature(NamedTuple):
    """What a plot of the errors against a feature needs; the arrays are (n_sims,)."""

    values: Array
    errors: Array
    bins: Array
    name: str
    feature: str
    measure: str
    # The errors' sd for an exact posterior, if it is known.
    expected_sd: float | None


@dataclass
class Change:
    """The clearest change of one aspect of the errors."""

    aspect: Aspect
    effect: Effect
    errors: ErrorsByFeature
    # The parameters of each response, the clearest first, and its adjusted p-value.
    columns: list[list[int]]
    pvalues: Array

    @property
    def subject(self) -> list[int]:
        return self.columns[0]

    @property
    def pvalue(self) -> float:
        return float(self.pvalues[0])

    def below(self, level: float) -> list[int]:
        """Return the parameters whose change is significant at a level."""
        return [
            j for js in self.columns[: int(np.sum(self.pvalues <= level))] for j in js
        ]


def changing_errors(
    aspect: Aspect,
    blamed: list[int],
    strongest: list[int],
    errors: Array,
    pool: Pool,
    reduced: Reduced,
    names: list[str],
) -> Change:
    """Find which of the ``blamed`` parameters' errors changes most, and with what.

    ``errors`` is (n_sims, pool_size, n_params), in sds and with the truth first.
    ``strongest`` are the parameters of the test's strongest cell; none stands for all.
    """
    if aspect == Aspect.DATA_FORM:
        return _form(list(dict.fromkeys(strongest)), errors, pool, reduced, names)
    columns = [[j] for j in blamed[:_MAX_RESPONSES]]
    if not strongest and len(blamed) > 1:
        columns.append(blamed)
    is_spread = aspect == Aspect.DATA_SPREAD

    def respond(errors: Array) -> Array:
        each = -_tempered(errors[:, 0])
        if is_spread:
            usual = np.abs(errors[:, 1:]).mean(axis=1)
            each = np.abs(each - each.mean(axis=0)) / np.where(usual > 0, usual, 1)
        return np.column_stack([each[:, js].mean(axis=1) for js in columns])

    owners = [js[0] for js in columns]
    trend = find_trend(respond(from_even_members(errors)), owners, pool, reduced, names)
    response = respond(errors)[:, trend.order[0]]
    columns = [columns[k] for k in trend.order]
    js = columns[0]
    name = names[js[0]] if len(js) == 1 else "all together"
    words, style, measure = "the draws' bias in sds", "+.2f", "bias"
    shown, axis, sd = response, "Draws' mean - truth, in sds", 1.0
    if is_spread:
        words, style, measure = (
            "the ratio of the errors' spread to the draws'",
            ".2f",
            "spread",
        )
        shown = -_tempered(errors[:, 0, js[0]])
    if len(js) > 1:
        shown, axis = response, f"Mean {measure} of the parameters"
    effect = effects.variation(words, response, trend, style, measure)
    return Change(
        aspect,
        effect._replace(effect=f"{name}: {effect.effect}"),
        _points(trend, shown, name, axis, sd if len(js) == 1 else None),
        columns,
        trend.pvalues,
    )


def _tempered(errors: Array) -> Array:
    """Keep one truth that is very far off from deciding the mean of its bin."""
    return np.clip(errors.astype(np.float64), *np.quantile(errors, [0.005, 0.995], 0))


def _form(
    js: list[int], errors: Array, pool: Pool, reduced: Reduced, names: list[str]
) -> Change:
    """Describe a change of one parameter's skewness, or of a pair's correlation."""
    z = from_even_members(errors[..., js])
    z[:, 0] = unit(_tempered(z[:, 0]))
    z = np.clip(z, -3, 3)
    measure = "skewness" if len(js) == 1 else "correlation"
    terms = z[..., 0] ** 3 - 3 * z[..., 0] if len(js) == 1 else z.prod(axis=2)
    response = terms[:, 0] - terms[:, 1:].mean(axis=1)
    trend = find_trend(response[:, None], js[:1], pool, reduced, names)
    name, words = " and ".join(names[j] for j in js), f"{measure} that the draws lack"
    effect = effects.variation(f"the {words}", response, trend, "+.2f", measure)
    return Change(
        Aspect.DATA_FORM,
        effect._replace(effect=f"{name}: {effect.effect}"),
        _points(trend, response, name, words.capitalize(), None),
        [js],
        trend.pvalues,
    )


def _points(
    trend: Trend, errors: Array, name: str, measure: str, sd: float | None
) -> ErrorsByFeature:
    feature = trend.feature + " (standardised)" * (not trend.is_raw)
    return ErrorsByFeature(trend.values, errors, trend.bins, name, feature, measure, sd)
