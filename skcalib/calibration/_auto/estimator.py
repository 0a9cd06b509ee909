"""The calibrator that chooses among the others."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from skcalib._core.limits import progress_bar
from skcalib._core.notes import silenced
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import (
    N_FOLDS,
    CorrectionReport,
    CorrectionWarning,
    Training,
    coverage_of,
    take_trial,
)
from skcalib.calibration._auto.contest import IDENTITY, hold_contest
from skcalib.calibration._auto.report import AutoReport, joined
from skcalib.calibration._coverage.estimator import CoverageCalibrator
from skcalib.calibration._density.base import LearningCalibrator
from skcalib.calibration._density.fit import (
    MAX_PARAMS,
    Rows,
    point_mass,
    spaced_draws,
    too_few,
)
from skcalib.calibration._saving import Reader
from skcalib.calibration._score.estimator import ScoringRuleCalibrator
from skcalib.calibration._score.families import MIXED
from skcalib.interop import Paired

_MIN_CONDITIONAL = 100  # Effective rows.
_MANY_ROWS = 1000  # From here on, half of the rows show what a candidate can do.


def _with_data(calibrator: Any, data: Array | None) -> dict[str, Any]:
    return {"data": data} if has_fit_parameter(calibrator, "data") else {}


class AutoCalibrator(LearningCalibrator):
    """Try the calibrators on held-out simulations, and keep what is best.

    It starts from the draws as they are. The affine and the conditional correction are
    cross-validated, a learned density is mixed with the best so far, and the coverage
    correction comes last. Each is taken only if it is clearly better and does no harm.
    The density needs PyTorch, which is the ``torch`` extra. ``report_`` shows the
    comparison, and names what was not tried.

    Parameters
    ----------
    bounds : list or dict of (low, high), default=None
        The prior's support, in order or by name; ``None`` is no limit. No corrected
        draw leaves it.
    constraints : dict, default=None
        What ties parameters together, as for `ScoringRuleCalibrator`.
    parameter_names : list of str, default=None
        By default the columns of a DataFrame ``y``.
    n_jobs : int, default=None
        The number of parallel jobs.
    random_state : int, Generator or None, default=None
        Seeds the folds, each calibrator, and the draws of a learned density.

    Attributes
    ----------
    report_ : AutoReport
        The comparison, what was applied, and what is still wrong.
    parameter_names_ : list of str
        The names of the parameters.
    n_features_in_ : int
        The number of draws in ``fit``.

    See Also
    --------
    ScoringRuleCalibrator : The affine and the conditional correction.
    CoverageCalibrator : Repairs each marginal, and gives intervals with a guarantee.
    DensityCalibrator : Learns the shape, and gives a density.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> centre = rng.normal(size=(400, 1, 2))
    >>> theta = centre[:, 0] + rng.normal(size=(400, 2))
    >>> draws = centre + 3 + 0.5 * rng.normal(size=(400, 50, 2))
    >>> calibrator = AutoCalibrator(random_state=0).fit(draws, theta)
    >>> calibrator.report_.chosen
    ('affine',)
    >>> calibrator.transform(draws[0]).shape
    (50, 2)
    """

    report_: AutoReport
    _report_class = AutoReport
    _first: Any  # The fitted calibrator that comes before any density, or None.

    def _candidates(self, rng: np.random.Generator) -> dict[str, Any]:
        settings = self.get_params(deep=False) | {
            "parameter_names": self.parameter_names_,
            "random_state": draw_seed(rng),
        }
        return {
            "affine": ScoringRuleCalibrator(**settings),
            "conditional": ScoringRuleCalibrator(family="conditional", **settings),
            "coverage": CoverageCalibrator(**settings),
        }

    def _learn(
        self,
        paired: Paired,
        training: Training,
        data: Array | None,
        rng: np.random.Generator,
    ) -> None:
        MIXED.check(len(paired.names), "AutoCalibrator")
        self._first, self.report_ = None, AutoReport()
        names, candidates = self._active_names, self._candidates(rng)
        if not names:
            return
        # The contest sees a sample of each row's draws; the winner is fitted to all.
        picked = spaced_draws(training.draws.shape[1], len(names), rng)
        few = training._replace(draws=training.draws[:, picked])
        trial = take_trial(few, self._free_support, rng)
        held = {IDENTITY: self._unconstrained(few.draws[few.kept])}
        outcomes = dict.fromkeys([IDENTITY, *candidates], "it applied nothing")
        if round(effective_size(few.weight)) < _MIN_CONDITIONAL:
            del candidates["conditional"]
            outcomes["conditional"] = (
                f"not tried: it needs {_MIN_CONDITIONAL} effective simulations"
            )
        order = rng.permutation(len(few.kept))
        fold = order % (N_FOLDS if effective_size(few.weight) < _MANY_ROWS else 2)
        with progress_bar("Trying calibrators", len(candidates)) as bar:
            for name, candidate in bar.over(candidates.items()):
                moved = self._out_of_fold(candidate, paired, few, data, picked, fold)
                if moved is not None:
                    held[name] = moved
        theta = self._unconstrained(few.theta)
        rows = Rows(held[IDENTITY], held[IDENTITY], theta, few.weight, data)
        no_density = self._why_no_density(paired, few)
        result = hold_contest(held, rows, trial, names, no_density, rng, self.n_jobs)

        self._density, own = result.density, CorrectionReport()
        if result.first is not None:
            winner = candidates[result.first]
            self._first = self._fit_on(winner, paired, training, data, order >= 0)
            own = self._first.report_
        before = dict(zip(names, coverage_of(trial, trial.draws).tolist(), strict=True))
        outcomes |= result.outcomes
        self.report_ = joined(
            result.chosen, own, result.report, before, result.figures, outcomes
        )

    def _fit_on(
        self,
        candidate: Any,
        paired: Paired,
        training: Training,
        data: Array | None,
        part: Array,
    ) -> Any:
        """Fit a copy of a candidate to a ``part`` of the kept rows."""
        is_all, candidate = part.sum() == len(paired.theta), clone(candidate)
        rows = slice(None) if is_all else training.kept[part]  # A slice copies nothing.
        nearby = None if self._nearby is None else self._nearby.take(rows)
        metadata = _with_data(candidate, None if data is None else data[part])
        # The report that warns is the contest's.
        with silenced(CorrectionWarning), candidate._judged_on(nearby):
            return candidate.fit(
                paired.draws[rows],
                paired.theta[rows],
                training.weight[part],
                **metadata,
            )

    def _out_of_fold(
        self,
        candidate: Any,
        paired: Paired,
        training: Training,
        data: Array | None,
        picked: Array,
        fold: Array,
    ) -> Array | None:
        """Correct the ``picked`` draws out of fold; None if none of them move."""
        draws = paired.draws[training.kept[:, None], picked]
        moved = draws.copy()
        for inside in fold == np.unique(fold)[:, None]:
            if np.sum(~inside) < 2:  # Nothing to learn from.
                continue
            with silenced():  # The winner's own fit gives them.
                fitted = self._fit_on(candidate, paired, training, data, ~inside)
                metadata = _with_data(fitted, None if data is None else data[inside])
                moved[inside] = fitted.transform(draws[inside], **metadata)
        if np.array_equal(moved, draws):
            return None
        centres = self._constraints.centres(paired.draws, paired.theta)[training.kept]
        return self._unconstrained(self._constraints.to_free(moved, centres))

    def _why_no_density(self, paired: Paired, training: Training) -> str | None:
        if len(self._active_names) > MAX_PARAMS:
            return f"it takes at most {MAX_PARAMS} parameters"
        theta = paired.theta[training.kept]
        if reason := too_few(training.weight, training.draws.shape[1]):
            return reason
        if find_spec("torch") is None:
            return "it needs PyTorch; install skcalib[torch]"
        return point_mass(theta, self._support, self.parameter_names_)

    def _given(self, draws: Any, data: Array | None, pilots: Array | None) -> Any:
        if self._first is None:
            return draws
        if pilots is not None:
            return self._first._correct_about(draws, pilots, data)
        return self._first.transform(draws, **_with_data(self._first, data))

    def _log_given(
        self,
        theta: Array,
        draws: Array,
        data: Array | None,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        if self._first is None:
            return super()._log_given(theta, draws, data, given_log_prob)
        return self._first._log_density(theta, draws, data, given_log_prob)

    def _log_mixed(
        self,
        theta: Array,
        draws: Array,
        data: Array | None,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        if self._density is None:
            return self._log_given(theta, draws, data, given_log_prob)
        return super()._log_mixed(theta, draws, data, given_log_prob)

    def _pack(self) -> dict[str, Any]:
        if self._first is None:
            return super()._pack()
        return super()._pack() | {"first": self._first._content()}

    def _unpack(self, read: Reader) -> None:
        super()._unpack(read)
        self._first = None
        if content := read.content.get("first"):
            is_coverage = read.content["report"]["chosen"][0] == "coverage"
            kind = CoverageCalibrator if is_coverage else ScoringRuleCalibrator
            self._first = kind._from_content(content)
