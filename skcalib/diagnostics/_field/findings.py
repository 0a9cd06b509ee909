"""Turn the evidence against a field's posterior into causes, by scale and by region.

One fault moves many statistics. A cause is reported if its statistics reject and its
own effect, measured with the bias taken out, is clear too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from skcalib._core.fields.errors import Ratio
from skcalib._core.fields.grid import Box, Grid
from skcalib._core.fields.windows import Windows
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import SECOND_LEVEL, Finding
from skcalib.diagnostics._field.advice import advise
from skcalib.diagnostics._field.evidence import Family, Totals
from skcalib.diagnostics._field.reductions import axis_pairs
from skcalib.diagnostics._field.regions import find_boxes
from skcalib.diagnostics._field.sizes import Sizes

_MAX_SEEDS = 200
# A fault confined to a share f of the field moves the spectrum by f of its own size.
_SIDE_EFFECT = 0.25
_RANK_WORDS = [
    ("lower", "higher"),
    ("nearer the centre", "further out"),
    ("skewed lower", "skewed higher"),
    ("lighter in the tails", "heavier in the tails"),
]


class Cause(NamedTuple):
    """A finding whose advice is still a topic, and whether its effect is beyond doubt."""

    finding: Finding
    size: float = 0  # Roughly the Kullback-Leibler divergence of a simulation.
    is_clear: bool = True


class _Run(NamedTuple):
    channel: int
    bands: slice
    ratio: Ratio
    score: float


@dataclass
class FieldExplainer:
    """Reads the families of statistics that reject."""

    families: dict[str, Family]
    totals: Totals
    sizes: Sizes
    grid: Grid
    windows: Windows
    components: Array
    measure_boxes: Callable[[list[Box]], Array]
    quantities: list[str]
    covariates: list[str]
    n_far: int
    alpha: float
    exact: bool

    def findings(self) -> list[Finding]:
        """Return the causes, the largest first."""
        causes = self._causes() if self.sizes.n_draws > 1 else []
        if self.n_far and not any(cause.is_clear for cause in causes):
            text = f"The errors of {self.n_far} fits are over ten times the usual ones."
            causes = [self._cause("failed_fits", self.families, text, "failed_fits")]
        found = [cause for cause in causes if cause.is_clear]
        found = found or sorted(causes, key=lambda cause: cause.finding.pvalue)[:1]
        found = sorted(found, key=lambda cause: -cause.size) + self._of_quantities()
        if not found:
            name = min(self.families, key=lambda name: self.families[name].pvalue)
            text = f"The statistics of {name} tell the truths from the draws."
            topic = "few draws" if self.sizes.n_draws < 4 else "other"
            found = [self._cause("other", [name], text, topic)]
        return [
            replace(cause.finding, advice=advise(cause.finding.advice, self.exact))
            for cause in found
        ]

    def _causes(self) -> list[Cause]:
        if not self.sizes.variance.any():
            text = "The draws of each simulation are all the same."
            return [self._cause("too_narrow", self.families, text, "point")]
        regions, scales = self._of_regions(), self._of_scales()
        local = [c.size for c in regions if c.is_clear and c.finding.kind != "bias"]
        scales = [c for c in scales if c.size >= _SIDE_EFFECT * sum(local)]
        causes = [*regions, *scales, *self._of_mean(), *self._of_channels()]

        def has(*kinds: str) -> bool:
            return any(
                c.is_clear and c.finding.kind in (kinds or c.finding.kind)
                for c in causes
            )

        boxed = sum(c.size for c in regions if c.is_clear and c.finding.kind == "bias")
        causes += [
            c for c in self._of_scattered_bias() if _SIDE_EFFECT * c.size > boxed
        ]
        if not has("data_dependent"):
            causes += self._of_data()
        # What follows is moved by all of the above, and has no effect that is free of it.
        for more in (self._of_components, self._of_directions, self._of_shape):
            causes += [] if has() else more()
        return causes if has() else causes + self._of_blocks()

    def _pvalue(self, names: object) -> float:
        return min(
            (f.pvalue for name, f in self.families.items() if name in names),  # type: ignore[operator]
            default=1,
        )

    def _rejects(self, *names: str) -> bool:
        return self._pvalue(names) <= self.alpha

    def _cause(
        self,
        kind: str,
        families: object,
        effect: str,
        topic: str,
        names: list[str] | None = None,
        figures: tuple[str, Array, float] | None = None,
    ) -> Cause:
        names = list(dict.fromkeys(names or [self.grid.name]))
        finding = Finding(kind, names, self._pvalue(families), effect, topic)
        if figures is not None:
            measure, values, expected = figures
            estimate, low, high = map(float, values)
            finding = replace(
                finding,
                measure=measure,
                estimate=estimate,
                low=low,
                high=high,
                expected=expected,
            )
        return Cause(finding)

    def _seeds(self, blocks: str, pixels: str) -> Iterator[Box]:
        """Yield the windows and pixels that reject, the strongest first."""
        found: list[tuple[float, Box]] = []
        for name in {blocks, pixels} & {*self.families}:
            z, pvalues = self.families[name]
            rejected = np.flatnonzero(pvalues <= self.alpha)
            for k in rejected[np.argsort(-np.abs(z.flat[rejected]))[:_MAX_SEEDS]]:
                channel, *index = map(int, np.unravel_index(k, z.shape))
                spans = [slice(i, i + 1) for i in index]
                box = self.windows.boxes[index[0]] if name == blocks else spans
                found.append((abs(z.flat[k]), (channel, *box)))
        return (box for _, box in sorted(found, key=lambda pair: -pair[0]))

    def _whole(self, channel: int) -> Box:
        return (channel, *(slice(0, n) for n in self.grid.spatial))

    def _of_regions(self) -> list[Cause]:
        sizes, grid = self.sizes, self.grid
        with np.errstate(divide="ignore"):
            logs = np.clip(np.log(sizes.spread), -3, 3)
        for plane in logs:
            known = plane[~np.isnan(plane)]
            plane -= np.median(known) if known.size else 0
        seeds = self._seeds("block means", "pixel location")
        shifted = find_boxes(self.families["pixel location"].z, seeds)
        seeds = self._seeds("local spread", "pixel spread")
        scaled = find_boxes(np.nan_to_num(logs) * np.sqrt(sizes.count), seeds)
        if not shifted and not scaled:
            return []
        sums = self.measure_boxes(
            [*shifted, *scaled, *(self._whole(b[0]) for b in scaled)]
        )
        biases, inside, wholes = np.split(
            sums.T, [len(shifted), len(shifted) + len(scaled)], 1
        )
        level = SECOND_LEVEL / grid.size  # The boxes were chosen among so many.

        causes = []
        if shifted:
            error, weight, _, variance = biases.mT
            mean = Ratio.of(-error, weight)
            with np.errstate(divide="ignore", invalid="ignore"):
                figures = mean.interval() / np.sqrt(Ratio.of(variance, weight).value)
            texts = [
                f"In {grid.box_name(box)} the draws are too {'high' if f[0] > 0 else 'low'} "
                f"by {_interval(np.sign(f[0]) * f)} of their sds"
                for box, f in zip(shifted, figures.T, strict=True)
            ]
            cause = self._cause("bias", ("block means", "pixel location"), "", "bias")
            each = np.nan_to_num(figures[0]) ** 2 / 2
            clear = np.abs(mean.score()) > mean.critical(level)
            causes.append(
                self._joined(cause, shifted, texts, each, clear, ("bias", figures, 0))
            )
        if scaled:
            n_sims, channels = len(sums), [box[0] for box in scaled]
            outside = wholes - np.equal.outer(channels, channels) @ inside
            ratio, rest = (
                Ratio.of(part[2].T * n_sims / (n_sims - 1), part[3].T)
                for part in (inside, outside)
            )
            logs, others = ratio.log(), rest.log()
            contrast = logs._replace(error=np.hypot(logs.error, others.error))
            scores = np.minimum(
                np.abs(contrast.score(others.value)), np.abs(ratio.score(1))
            )
            figures = _as_sds(ratio)
            for kind, side in (
                ("too_narrow", ratio.value > 1),
                ("too_wide", ratio.value < 1),
            ):
                if not (chosen := np.flatnonzero(side)).size:
                    continue
                boxes = [scaled[k] for k in chosen]
                texts = [
                    f"In {grid.box_name(scaled[k])} the errors' sd is "
                    f"{_interval(figures[:, k])} times the draws', against "
                    f"{np.sqrt(rest.value[k]):.2f} elsewhere"
                    for k in chosen
                ]
                cause = self._cause(
                    kind, ("local spread", "pixel spread"), "", "regions"
                )
                each = _divergence(ratio.value[chosen])
                clear = scores[chosen] > ratio.critical(level)
                measured = "spread", figures[:, chosen], 1
                causes.append(self._joined(cause, boxes, texts, each, clear, measured))
        return causes

    def _joined(
        self,
        cause: Cause,
        boxes: list[Box],
        texts: list[str],
        each: Array,
        clear: Array,
        figures: tuple[str, Array, float],
    ) -> Cause:
        """Make one cause of the clear boxes; ``each`` is the size of one pixel's fault."""
        sizes = each * [np.count_nonzero(self.sizes.count[box]) for box in boxes]
        order = [k for k in np.argsort(-sizes) if clear[k]] or [0]
        estimate, low, high = map(float, figures[1][:, order[0]])
        finding = replace(
            cause.finding,
            parameters=[self.grid.box_name(boxes[k]) for k in order],
            effect=_sentences([texts[k] for k in order]),
            measure=figures[0],
            estimate=estimate,
            low=low,
            high=high,
            expected=figures[2],
        )
        return Cause(finding, float(sizes[order].sum()), bool(clear.any()))

    def _runs(self, measure: Callable[[int, slice], Ratio], sign: int) -> list[_Run]:
        """Return each channel's run of bands whose measure is furthest to one side."""
        n_bands, found = len(self.sizes.bands), []
        for channel in range(self.grid.n_channels):
            scores = {
                (a, b + 1): sign * float(measure(channel, slice(a, b + 1)).score())
                for a, b in combinations_with_replacement(range(n_bands), 2)
            }
            start, stop = max(scores, key=lambda run: scores[run])
            # Bands of few waves add little evidence; they belong if they look alike.
            best = measure(channel, slice(start, stop))

            def belongs(band: int, channel: int = channel, best: Ratio = best) -> bool:
                own = measure(channel, slice(band, band + 1))
                return bool(
                    sign * own.score() > 2 or sign * own.value > sign * best.value / 2
                )

            score = scores[start, stop]
            while start > 0 and belongs(start - 1):
                start -= 1
            while stop < n_bands and belongs(stop):
                stop += 1
            run = slice(start, stop)
            found.append(_Run(channel, run, measure(channel, run), score))
        return sorted(found, key=lambda run: -run.score)

    def _clear_runs(
        self, measure: Callable[[int, slice], Ratio]
    ) -> tuple[list[_Run], bool]:
        """Return the runs that chance does not explain, or else the best and False."""
        runs = sorted(
            self._runs(measure, 1) + self._runs(measure, -1), key=lambda r: -r.score
        )
        level = SECOND_LEVEL / self.grid.n_channels / len(self.sizes.bands) ** 2
        clear = [run for run in runs if run.score > run.ratio.critical(level)]
        return clear or runs[:1], bool(clear)

    def _where(self, run: _Run) -> str:
        words = self.sizes.bands.words(
            run.bands.start, run.bands.stop - 1, self.grid.unit
        )
        channel = f" of {self.grid.channel_name(run.channel)}"
        return f"At {words}{channel * (self.grid.n_channels > 1)}"

    def _names(self, runs: list[_Run]) -> list[str]:
        return [self.grid.channel_name(run.channel) for run in runs]

    def _of_scales(self) -> list[Cause]:
        families, sizes = ("band power", "ranks"), self.sizes
        if not self._rejects("band power") and not self._rank_rejects(1):
            return []

        def excess(channel: int, run: slice) -> Ratio:
            return sizes.ratio(sizes.centred_squares, channel, run).log()

        runs, is_clear = self._clear_runs(excess)
        by_band = Ratio.of(sizes.centred_squares, sizes.variance).value
        each = sizes.bands.counts * _divergence(by_band)
        runs.sort(key=lambda run: -each[run.channel, run.bands].sum())
        kinds: dict[str, list[_Run]] = {}
        for run in runs:
            is_mixed = sum(other.channel == run.channel for other in runs) > 1
            side = "too_narrow" if run.ratio.value > 0 else "too_wide"
            kinds.setdefault("dependence" if is_mixed else side, []).append(run)
        causes = []
        for kind, some in kinds.items():
            figures = [np.exp(run.ratio.interval() / 2) for run in some]
            texts = [
                f"{self._where(run)} the errors' sd is {_interval(f)} times the draws', "
                f"which have {_power(f[0])}"
                for run, f in zip(some, figures, strict=True)
            ]
            if kind == "dependence":
                narrow, wide = sorted(
                    (run for run in some if run.channel == some[0].channel),
                    key=lambda run: -run.ratio.value,
                )
                less = "less" if narrow.bands.start < wide.bands.start else "more"
                texts.insert(
                    0,
                    f"Nearby {self.grid.unit} are {less} correlated in the draws than in the errors",
                )
            measured = "spread", figures[0], 1
            cause = self._cause(
                kind, families, _sentences(texts), "scales", self._names(some), measured
            )
            size = sum(each[run.channel, run.bands].sum() for run in some)
            causes.append(Cause(cause.finding, float(size), is_clear))
        return causes

    def _rank_rejects(self, score: int) -> bool:
        return bool(self.families["ranks"].pvalues[:, score].min() <= self.alpha)

    def _of_scattered_bias(self) -> list[Cause]:
        """Find a bias that is spread over the field, and widens the errors as a whole."""
        sizes, every = self.sizes, slice(None)
        if not self._rejects("band power", "ranks", "components"):
            return []
        for channel in range(self.grid.n_channels):
            raw, centred = (
                sizes.ratio(squares, channel, every)
                for squares in (sizes.squares, sizes.centred_squares)
            )
            shared = float(raw.value - centred.value)
            if (
                raw.score(1) > raw.critical(SECOND_LEVEL)
                and shared > (raw.value - 1) / 2
            ):
                text = (
                    f"The draws are off by about {shared**0.5:.2g} of their sds, in a "
                    "pattern that the simulations share and that no one region holds."
                )
                names = [self.grid.channel_name(channel)]
                cause = self._cause(
                    "bias", ("band power", "ranks", "components"), text, "bias", names
                )
                return [cause._replace(size=shared * sizes.bands.counts.sum() / 2)]
        return []

    def _regression(
        self, product: Array, signal: Array
    ) -> tuple[list[_Run], bool, float]:
        sizes = self.sizes
        runs, is_clear = self._clear_runs(
            lambda c, run: sizes.slope(product, signal, c, run)
        )
        explained = np.nan_to_num(
            Ratio.of(product, signal).value * Ratio.of(product, sizes.variance).value,
            posinf=0,
        )
        each = explained * sizes.bands.counts / 2
        return runs, is_clear, float(sum(each[r.channel, r.bands].sum() for r in runs))

    def _of_mean(self) -> list[Cause]:
        if not self._rejects("band mean"):
            return []
        runs, is_clear, size = self._regression(self.sizes.product, self.sizes.signal)
        texts = [
            f"{self._where(run)} the posterior mean is too "
            f"{'smooth' if run.ratio.value > 0 else 'rough'}: the truth varies "
            f"{_interval(1 + run.ratio.interval())} times as much with it"
            for run in runs
        ]
        measured = "slope", 1 + runs[0].ratio.interval(), 1
        cause = self._cause(
            "data_dependent",
            ["band mean"],
            _sentences(texts),
            "mean",
            self._names(runs),
            measured,
        )
        return [
            Cause(replace(cause.finding, feature="the posterior mean"), size, is_clear)
        ]

    def _of_data(self) -> list[Cause]:
        causes = []
        if self._rejects("data bands"):
            product, signal = np.moveaxis(self.totals.sizes["data"], 1, 0)
            runs, is_clear, size = self._regression(product, signal)
            texts = [
                f"{self._where(run)} the truth "
                f"{'follows' if run.ratio.value > 0 else 'opposes'} the data more than "
                "the draws do"
                for run in runs
            ]
            cause = self._cause(
                "data_dependent",
                ["data bands"],
                _sentences(texts),
                "data",
                self._names(runs),
            )
            causes.append(Cause(replace(cause.finding, feature="data"), size, is_clear))
        for name in ("data regions", "data summaries"):
            if any(cause.is_clear for cause in causes) or not self._rejects(name):
                continue
            index = self._strongest(name)
            if name == "data regions":
                where = self.grid.box_name((index[0], *self.windows.boxes[index[1]]))
                what, feature = "errors", "the data there"
            else:
                each = len(self.families[name].z) // self.grid.n_channels
                channel, response = divmod(index[0], each)
                box = self.windows.boxes[max(response - 2, 0)]
                where, feature = (
                    self.grid.box_name((channel, *box)),
                    self.covariates[index[1]],
                )
                what = "sizes of the errors" if response == 1 else "errors"
            text = f"In {where} the {what} change with {feature}."
            cause = self._cause("data_dependent", [name], text, "data", [where])
            # Errors that are too large look like such a pattern to the resampling.
            sums = self.totals.sums[name][(slice(None), slice(None), *index)]
            own = Ratio.of(sums[:, 0] - sums[:, 1:].mean(axis=1), np.ones(len(sums)))
            is_clear = abs(own.score()) > own.critical(
                SECOND_LEVEL / self.families[name].z.size
            )
            causes.append(
                Cause(replace(cause.finding, feature=feature), 0, bool(is_clear))
            )
        return causes

    def _strongest(self, name: str) -> tuple[int, ...]:
        z = self.families[name].z
        return tuple(map(int, np.unravel_index(np.argmax(np.abs(z)), z.shape)))

    def _of_channels(self) -> list[Cause]:
        if not self._rejects("channels"):
            return []
        (k,) = self._strongest("channels")
        pair = list(combinations(range(self.grid.n_channels), 2))[k]
        names = [self.grid.channel_name(channel) for channel in pair]
        values = self.totals.sizes["channels"][..., k]
        errors, draws = (Ratio.of(v, np.ones(len(v))) for v in values.T)
        text = (
            f"The errors of {names[0]} and {names[1]} have a correlation of "
            f"{_interval(errors.interval())}, and the draws of {draws.value:z.2f}."
        )
        measured = "correlation", errors.interval(), float(draws.value)
        cause = self._cause(
            "dependence", ["channels"], text, "dependence", names, measured
        )
        size = (
            self.sizes.bands.counts.sum() * float(errors.value - draws.value) ** 2 / 2
        )
        return [cause._replace(size=size)]

    def _of_components(self) -> list[Cause]:
        if not self._rejects("components"):
            return []
        k, power = self._strongest("components")
        figures = _as_sds(Ratio.of(*self.totals.sizes["components"][..., k].T))
        places = np.unravel_index(
            np.argsort(-np.abs(self.components[k]))[:3], self.grid.planes
        )
        names = [
            self.grid.box_name(
                (int(channel), *(slice(int(i), int(i) + 1) for i in index))
            )
            for channel, *index in zip(*places, strict=True)
        ]
        along = f"Along principal component {k + 1}, which weighs these most, the"
        if not power:
            text = f"{along} draws are off to one side."
            return [self._cause("bias", ["components"], text, "bias", names)]
        text = f"{along} errors' sd is {_interval(figures)} times the draws'."
        return [
            self._cause(
                "dependence",
                ["components"],
                text,
                "dependence",
                names,
                ("spread", figures, 1),
            )
        ]

    def _of_directions(self) -> list[Cause]:
        if not self._rejects("directions"):
            return []
        channel, plane, term = index = self._strongest("directions")
        grid = self.grid
        axes = [k for k in range(len(grid.shape)) if k != grid.channel_axis]
        a, b = (
            repr(grid.dims[axes[k]]) if grid.dims else f"axis {axes[k]}"
            for k in axis_pairs(grid.spatial)[plane]
        )
        ways = [(a, b), (f"the diagonal of {a} and {b}", "the other diagonal")][term]
        rough, smooth = ways if self.families["directions"].z[index] > 0 else ways[::-1]
        text = f"Beside the draws, the errors are rougher along {rough} than along {smooth}."
        return [
            self._cause(
                "dependence",
                ["directions"],
                text,
                "dependence",
                [grid.channel_name(channel)],
            )
        ]

    def _of_shape(self) -> list[Cause]:
        z, pvalues = (values[:, 2:] for values in self.families["ranks"])
        if pvalues.min() > self.alpha:
            return []
        channel, k = map(int, np.unravel_index(np.argmax(np.abs(z)), z.shape))
        words = _RANK_WORDS[2 + k][int(z[channel, k] > 0)]
        text = f"Over all {self.grid.unit}, the truths are {words} than the draws."
        return [
            self._cause(
                "shape", ["ranks"], text, "shape", [self.grid.channel_name(channel)]
            )
        ]

    def _of_blocks(self) -> list[Cause]:
        if not self._rejects("block spread"):
            return []
        channel, k = index = self._strongest("block spread")
        name = self.grid.box_name((channel, *self.windows.boxes[k]))
        more = "more" if self.families["block spread"].z[index] > 0 else "less"
        text = f"The mean over {name} varies {more} in the errors than in the draws."
        return [self._cause("dependence", ["block spread"], text, "dependence", [name])]

    def _of_quantities(self) -> list[Cause]:
        if not self._rejects("quantities"):
            return []
        z, pvalues = self.families["quantities"]
        order = np.argsort(-np.abs(z).max(axis=1), kind="stable")
        order = order[pvalues[order].min(axis=1) <= self.alpha]
        scores = np.abs(z).argmax(axis=1)
        texts = [
            f"In {self.quantities[j]} the truths are "
            f"{_RANK_WORDS[scores[j]][int(z[j, scores[j]] > 0)]} than the draws"
            for j in order[:3]
        ]
        names = [self.quantities[j] for j in order]
        return [self._cause("other", ["quantities"], _sentences(texts), "other", names)]


def _divergence(ratio: Array) -> Array:
    """Return that of a normal law from one with ``ratio`` times its variance."""
    ratio = np.clip(np.nan_to_num(ratio, nan=1), 1e-12, 1e12)
    return (ratio - 1 - np.log(ratio)) / 2


def _as_sds(ratio: Ratio) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.exp(ratio.log().interval() / 2)


def _interval(values: Array) -> str:
    low, high = sorted(values[1:])
    digits = 3 if high - low < 0.02 else 2
    return f"{values[0]:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"


def _power(sd_ratio: float) -> str:
    share = max(sd_ratio, 1e-6) ** -2
    if share >= 2:
        return (
            f"{share:.2g} times the right power"
            if share < 10
            else f"{share:,.0f} times the right power"
        )
    return f"{abs(share - 1):.0%} too {'little' if share < 1 else 'much'} power"


def _sentences(texts: list[str]) -> str:
    return ";\n".join(texts[:6]) + "."
