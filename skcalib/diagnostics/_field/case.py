"""What is known against a field's posterior, and the words that causes share."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skcalib._core.fields.errors import Ratio
from skcalib._core.fields.grid import Box, Grid
from skcalib._core.fields.windows import Windows
from skcalib._core.typing import Array
from skcalib.diagnostics._explain.findings import Finding
from skcalib.diagnostics._field.evidence import Family, Totals
from skcalib.diagnostics._field.sizes import Sizes

_MAX_SENTENCES = 6


class Cause(NamedTuple):
    """A finding whose advice is still a topic, and whether its effect is clear."""

    finding: Finding
    size: float = 0  # Roughly the Kullback-Leibler divergence of a simulation.
    is_clear: bool = True


class Figures(NamedTuple):
    """The numbers of a `Finding`; ``values`` are the estimate and its interval."""

    measure: str
    values: Array
    expected: float


@dataclass(frozen=True)
class Case:
    """The evidence, and all that is needed to say what it means."""

    families: dict[str, Family]
    totals: Totals
    sizes: Sizes
    grid: Grid
    windows: Windows
    components: Array
    measure_boxes: Callable[[list[Box]], Array]
    quantities: list[str]
    covariates: list[str]
    alpha: float

    def pvalue(self, names: Collection[str]) -> float:
        """Return the smallest adjusted p-value of some families."""
        found = (family.pvalue for k, family in self.families.items() if k in names)
        return min(found, default=1)

    def rejects(self, *names: str) -> bool:
        """Tell whether any of some families rejects."""
        return self.pvalue(names) <= self.alpha

    def strongest(self, name: str) -> tuple[int, ...]:
        """Return the index of a family's largest statistic."""
        z = self.families[name].z
        return tuple(map(int, np.unravel_index(np.argmax(np.abs(z)), z.shape)))

    def window_name(self, channel: int, window: int) -> str:
        """Name one of the windows."""
        return self.grid.box_name((channel, *self.windows.boxes[window]))

    def finding(
        self,
        kind: str,
        families: Collection[str],
        topic: str,
        sentences: list[str],
        names: list[str] | None = None,
        figures: Figures | None = None,
        feature: str | None = None,
    ) -> Finding:
        """Put a finding together; by default it names the whole field."""
        names = list(dict.fromkeys(names or [self.grid.name]))
        effect = ";\n".join(sentences[:_MAX_SENTENCES]) + "."
        found = Finding(
            kind, names, self.pvalue(families), effect, topic, feature=feature
        )
        if figures is None:
            return found
        estimate, low, high = map(float, figures.values)
        found = replace(found, measure=figures.measure, expected=figures.expected)
        return replace(found, estimate=estimate, low=low, high=high)


def divergence(ratio: Array) -> Array:
    """Return that of a normal law from one with ``ratio`` times its variance."""
    ratio = np.clip(np.nan_to_num(ratio, nan=1), 1e-12, 1e12)
    return (ratio - 1 - np.log(ratio)) / 2


def as_sds(log_ratio: Ratio) -> Array:
    """Turn the log of a ratio of variances into a ratio of sds, with its interval."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.exp(log_ratio.interval() / 2)


def with_interval(values: Array) -> str:
    """Write an estimate and the ends of its interval."""
    if not np.isfinite(values).all() or abs(values[0]) > 1e5:
        return "very many"
    low, high = sorted(values[1:])
    digits = 3 if high - low < 0.02 else 2
    return f"{values[0]:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"
