"""What stacking chose, and how that fared on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.bounds import read_bounds
from skcalib._core.notes import warn
from skcalib._core.random import draw_seed
from skcalib._core.text import printable
from skcalib._core.typing import Array
from skcalib._core.weights import pareto_k
from skcalib.calibration._acceptance import (
    CorrectionReport,
    CorrectionWarning,
    Training,
    accept,
    take_trial,
)
from skcalib.calibration._stacking.mixing import mixed_draws, richest_method
from skcalib.calibration._stacking.weights import KernelScore, mean_difference
from skcalib.calibration._support import learn_support

_CLEAR_Z = 3.0
_FINITE_VARIANCE = 0.5  # The Pareto k up to which standard errors exist.
_MAX_DRAWS = 256  # The short check looks at no more.


@dataclass(frozen=True, kw_only=True, repr=False)
class StackingReport:
    """A `StackingCalibrator`'s account of its mixture. Print it to read it.

    Attributes
    ----------
    methods : tuple of str or int
        The methods, in the order of ``weights``.
    weights : tuple of float
        The weights in use.
    scoring : {"kernel", "log"}
        The score that they maximise.
    best : str or int
        The best single method by that score.
    gain, stderr : float
        The mixture's gain in score over ``best`` on held-out rows, and its paired
        standard error.
    mixed : bool
        Whether the mixture is in use. Unless ``gain`` exceeds ``stderr``, ``best`` is
        used alone.
    coverage : dict of str to (float, float)
        How often each parameter's central 90% interval held the truth: that of
        ``best``, and that of the result on held-out rows.
    remaining : tuple of str
        The clear faults and doubts that remain. This is a short check; `diagnose` on
        new simulations is the full one.
    """

    methods: tuple[str | int, ...]
    weights: tuple[float, ...]
    scoring: str
    best: str | int
    gain: float
    stderr: float
    mixed: bool
    coverage: dict[str, tuple[float, float]]
    remaining: tuple[str, ...]

    def __repr__(self) -> str:
        pairs = zip(self.methods, self.weights, strict=True)
        error = f" (standard error {self.stderr:.2g})" if np.isfinite(self.gain) else ""
        lines = [
            f"Weights: {', '.join(f'{key!r} {w:.3f}' for key, w in pairs)}.",
            f"On held-out rows the mixture gained {self.gain:.3g}{error} in "
            f"{self.scoring} score over {self.best!r}, the best single method"
            + ("." if self.mixed else ". That is no clear gain, so it is used alone."),
        ]
        if self.coverage:
            before, after = (
                " to ".join(dict.fromkeys(f"{end(v):.0%}" for end in (min, max)))
                for v in zip(*self.coverage.values(), strict=True)
            )
            lines.append(f"90% coverage: {before} for {self.best!r}, {after} in use.")
        clean = "A short check found no clear fault; diagnose is the full one."
        return "\n".join(map(printable, [*lines, *(self.remaining or [clean])]))

    def _warn(self, stacklevel: int) -> None:
        if self.remaining:
            faults = " ".join(self.remaining)
            message = f"A fault remains after stacking. {faults} See report_."
            warn(message, CorrectionWarning, stacklevel=stacklevel + 1)


def short_check(
    draws: Sequence[Array],
    weights: Array,
    theta: Array,
    row_weight: Array,
    names: list[str],
    rng: np.random.Generator,
) -> CorrectionReport:
    """Find the coverage and the clear faults of mixtures, one for each row."""
    lengths = np.array([[values.shape[1] for values in draws]])
    n_draws = min(lengths[0, richest_method(lengths, weights.max(axis=0))], _MAX_DRAWS)
    seed = draw_seed(rng)
    rows = zip(zip(*draws, strict=True), weights, strict=True)
    mixed = np.array([mixed_draws(fits, w, n_draws, seed) for fits, w in rows])
    kept = np.arange(len(theta))
    support = learn_support(mixed, theta, kept, *read_bounds(None, names), names)
    if support.known.all():
        return CorrectionReport()
    trial = take_trial(Training(mixed, kept, theta, row_weight), support, rng)
    return accept(trial, [], np.array(names)[~support.known].tolist())[1]


def doubts(
    by_draws: KernelScore,
    weights: Array | None,
    row_weight: Array,
    methods: Sequence[Any],
) -> list[str]:
    """Name what makes a choice unsafe; ``weights`` are any that densities chose."""
    notes = []
    if weights is not None:
        singles = by_draws.of_methods()
        best = int(np.argmax(row_weight @ singles))
        chosen = by_draws.of_mixtures(np.broadcast_to(weights, singles.shape))
        gain, error = mean_difference(singles[:, best], chosen, row_weight)
        if gain > _CLEAR_Z * error:
            notes.append(
                f"By their draws, {methods[best]!r} is clearly better than what the "
                "log score chose. The scores can disagree, but check that every "
                "density is normalised, and on the scale of y."
            )
    if pareto_k(np.log(row_weight)) > _FINITE_VARIANCE:
        notes.append(
            "The importance weights have a heavy tail, so the standard errors are too "
            "small. Use a wider proposal."
        )
    return notes
