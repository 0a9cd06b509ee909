"""What a calibrator applied, what it held back, and what is still wrong."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from skcalib._core.notes import warn
from skcalib._core.text import printable

NO_GAIN = "it brought no clear gain"
NO_GAIN_NEARBY = "like the observation it brought no clear gain"
WORSE_COVERAGE = "it made the coverage worse"
WORSE_SCORE = "it made the score worse"
WORSE_SHAPE = "it moved draws away from where the truths lie"
_NO_FAULT = "A short check found no clear fault; diagnose is the full one."


class CorrectionWarning(UserWarning):
    """Corrected draws still have a clear fault, or the correction is in doubt."""


@dataclass(frozen=True, repr=False)
class CorrectionReport:
    """A calibrator's account of its correction. Print it to read it.

    Attributes
    ----------
    applied : dict of str to tuple of str
        The steps applied to each parameter that has any.
    held_back : dict of str to (tuple of str, str)
        The steps that were fitted but not applied, and the reason.
    coverage : dict of str to (float, float)
        How often each parameter's central 90% interval held the truth, before and
        after the correction. Constant parameters are left out.
    remaining : tuple of str
        The clear faults that remain, in coverage, bias, correlation or failed
        fits. This is a short check; `diagnose` on new simulations is the full one.
    worse_shape : tuple of str
        The parameters whose coverage was bought with a worse shape.
    held_out : bool
        Whether the steps were judged on rows that their fit did not see. It is False
        with a numeric ``penalty``, which applies the whole fit.
    heavy_weights : bool
        Whether a correction rests on weights whose Pareto k is above 0.5, so that
        neither the fit nor these figures can be trusted.
    """

    applied: dict[str, tuple[str, ...]] = field(default_factory=dict)
    held_back: dict[str, tuple[tuple[str, ...], str]] = field(default_factory=dict)
    coverage: dict[str, tuple[float, float]] = field(default_factory=dict)
    remaining: tuple[str, ...] = ()
    worse_shape: tuple[str, ...] = ()
    held_out: bool = True
    heavy_weights: bool = False

    def __repr__(self) -> str:
        lines = [
            f"Applied {listed(steps)} to {names}."
            for steps, names in _grouped(self.applied)
        ] or ["Applied nothing: the draws are left as they are."]
        lines += self._holds()
        if self.coverage:
            before, after = (
                _span(v) for v in zip(*self.coverage.values(), strict=True)
            )
            rows = "held-out" if self.held_out else "the fitted"
            lines.append(
                f"90% coverage on {rows} rows: {before} before, {after} after."
            )
        return "\n".join(map(printable, [*lines, *(self._faults() or [_NO_FAULT])]))

    def _holds(self) -> list[str]:
        return [
            f"Held back {listed(steps)} for {names}: on held-out rows {reason}."
            for (steps, reason), names in _grouped(self.held_back)
        ]

    def _faults(self) -> list[str]:
        lines = [f"A fault remains. {' '.join(self.remaining)}"] * bool(self.remaining)
        if self.worse_shape:
            lines.append(
                f"The coverage of {listed(self.worse_shape)} was bought with shape: "
                "the corrected draws lie further from the posterior than those given. "
                "Use them for each parameter's intervals, and not as a posterior."
            )
        if self.heavy_weights:
            lines.append(
                "The weights have a heavy tail, so the simulations miss part of the "
                "prior, and the correction may be fitted to that gap. Use a wider "
                "proposal."
            )
        return lines

    def _warn(self, stacklevel: int) -> None:
        if self.held_out and self._faults():
            message = " ".join([*self._faults(), *self._holds()[:2], "See report_."])
            warn(message, CorrectionWarning, stacklevel=stacklevel + 1)


def listed(words: Sequence[str], limit: int = 5) -> str:
    """Join words as a sentence does, and count those past the limit."""
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _grouped(by_name: dict[str, Any]) -> list[tuple[Any, str]]:
    groups = defaultdict(list)
    for name, value in by_name.items():
        groups[value].append(name)
    return [(value, listed(names)) for value, names in groups.items()]


def _span(shares: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end(shares):.0%}" for end in (min, max)))
