"""Test whether the posterior is right at one observation."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skcalib._core.limits import Limit, progress_bar
from skcalib._core.models import check_classifier
from skcalib._core.notes import warn, warn_of
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_alpha, check_n_resamples
from skcalib._core.stages import Stage, staged_folds, staged_test
from skcalib._core.typing import Array, RandomState
from skcalib.diagnostics._observation.expected_draws import UsualDraws
from skcalib.diagnostics._observation.local_classifiers import learn_stage, local_scores
from skcalib.diagnostics._observation.neighbourhoods import Quantiles, local_means
from skcalib.diagnostics._observation.positions import (
    find_positions,
    position_names,
    posterior_summaries,
    summary_names,
)
from skcalib.diagnostics._prepare.inputs import prepare
from skcalib.interop import layout_of, read_posterior
from skcalib.plot import normal_display

_PARAMETERS = Limit(10_000, "parameters", "Test those that matter, or summaries.")
_MIN_SIMS = 10


class LocalC2ST(BaseEstimator):
    """Test whether the posterior is right at one observation.

    A classifier learns to tell each simulation's truth from its draws, by their
    positions among all of those draws. It is tested on later simulations that are like
    the observation, against a null law that swaps each truth with a draw of its row.

    The p-value is exact if the posterior is right in that neighbourhood, for any
    classifier. The neighbourhood shrinks as simulations are added; an observation at
    the edge of a faulty region can be rejected with it.

    Parameters
    ----------
    classifier : "auto" or classifier, default="auto"
        ``"auto"`` is a linear discriminant fitted around each observation. A
        scikit-learn classifier is cloned and fitted four times, on positions and data.
    alpha : float, default=0.05
        The significance level.
    thin : "auto", int or None, default="auto"
        Keep every ``thin``-th draw; ``"auto"`` thins dependent draws, with a warning.
    n_resamples : "auto" or int, default="auto"
        The number of swaps of all truths; ``"auto"`` is 999, or more for a small alpha.
    parameter_names : sequence of str, default=None
        By default, the columns of a DataFrame ``y``.
    n_jobs : int, default=None
        The number of joblib workers in ``fit``.
    random_state : int, Generator or None, default=None
        Seeds the folds, the models and the swaps.

    Attributes
    ----------
    parameter_names_ : list of str
        The names of the parameters.
    thin_ : int
        The step by which the draws were thinned.
    notes_ : list of str
        What was done to the input.

    References
    ----------
    Linhart, Gramfort and Rodrigues (2023). L-C2ST: local diagnostics for posterior
    approximations in simulation-based inference.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import LocalC2ST
    >>> rng = np.random.default_rng(0)
    >>> theta = rng.normal(size=(500, 1))
    >>> data = rng.normal(theta)
    >>> narrow = rng.normal(data[:, None] / 2, 0.3, size=(500, 100, 1))
    >>> check = LocalC2ST(random_state=0).fit(narrow[1:], theta[1:], data=data[1:])
    >>> check.test(narrow[0], data[0]).passed
    False
    """

    __metadata_request__fit = {"data": True, "sample_weight": True, "log_ratio": True}

    def __init__(
        self,
        *,
        classifier: Any = "auto",
        alpha: float = 0.05,
        thin: Any = "auto",
        n_resamples: Any = "auto",
        parameter_names: Any = None,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.classifier = classifier
        self.alpha = alpha
        self.thin = thin
        self.n_resamples = n_resamples
        self.parameter_names = parameter_names
        self.n_jobs = n_jobs
        self.random_state = random_state

    @progress_bar("Fitting")
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        data: Any = None,
        sample_weight: Any = None,
        log_ratio: Any = None,
    ) -> Self:
        """Learn where and how the truths differ from the draws.

        Parameters
        ----------
        X : array-like of shape (n_sims, n_draws, n_params)
            Posterior draws for simulations that the method was not trained on.
        y : array-like of shape (n_sims, n_params)
            The true parameters.
        data : array-like of shape (n_sims, ...)
            The simulated data. Required.
        sample_weight : array-like of shape (n_sims,), default=None
            Importance weights, if ``y`` came from a proposal. Without ``log_ratio``
            the test is approximate and weaker.
        log_ratio : array-like of shape (n_sims, n_draws + 1), default=None
            The log of proposal over prior at the truth, then at each draw.

        Returns
        -------
        self : LocalC2ST
            The fitted test.
        """
        check_n_resamples(self.n_resamples, check_alpha(self.alpha))
        classifier = None if self.classifier in ("auto", None) else self.classifier
        if classifier is not None:
            check_classifier(classifier, ["auto"])
        rng = make_rng(self.random_state, "local c2st")
        members = prepare(
            X,
            y,
            thin=self.thin,
            parameter_names=self.parameter_names,
            random_state=self.random_state,
            data=data,
            sample_weight=sample_weight,
            log_ratio=log_ratio,
            min_sims=_MIN_SIMS,
        )
        _PARAMETERS.check(len(members.names), "LocalC2ST")
        if members.data is None or members.data_form is None:
            raise ValueError(
                "LocalC2ST needs the simulated data, to find those like the "
                "observation: call fit(X, y, data=data)."
            )
        rows = members.prior_rows(rng)
        if len(rows) < _MIN_SIMS:
            raise ValueError(
                f"sample_weight is so uneven that only {len(rows)} simulations can "
                "stand for the prior. Pass log_ratio, which uses all of them."
            )
        warn_of(members.notes)
        self._positions = find_positions(members, self.n_jobs, rng)
        self._form = members.data_form
        flat = members.data.reshape(members.n_sims, -1)
        summaries = self._positions.summaries
        self._usual = UsualDraws(flat, summaries) if summaries.size else None
        context = np.hstack([flat, summaries])
        self._quantiles = Quantiles(context)
        context = self._quantiles(context)
        folds = staged_folds(len(rows), rng)
        self._models = Parallel(n_jobs=self.n_jobs)(
            delayed(learn_stage)(
                self._positions, context, rows[a], rows[b], classifier, own
            )
            for (a, b), own in zip(folds, rng.spawn(len(folds)), strict=True)
        )
        self._seed, self._n_members = draw_seed(rng), members.n_members
        self._named = members.paired.layout.names is not None
        self._layout = members.paired.layout
        self.parameter_names_, self.notes_ = members.names, members.notes
        self.thin_ = members.thinning.usual_step
        self.n_features_in_ = members.given.shape[1]
        return self

    def test(self, draws: Any, observed: Any) -> CheckResult:
        """Test the posterior at an observation.

        The p-value comes from the simulations, since the observation's truth is
        unknown; its draws help to choose which simulations are like it. Draws whose
        location or spread is far from what the simulations lead one to expect give a
        warning, as the result then does not speak for them.

        Parameters
        ----------
        draws : array-like of shape (n_draws, n_params)
            Draws at the observation, by the method that made ``X``.
        observed : array-like
            One data set, shaped like a row of ``data``.

        Returns
        -------
        result : CheckResult
            ``effect`` is the chance that the classifier puts a nearby truth above a
            draw, minus 0.5: about 0 for a right posterior and at most 0.5. ``details``
            holds a z-score for each aspect of the nearby truths' positions; positive
            means that the truths lie higher, or are more spread out, than the draws.
        """
        check_is_fitted(self)
        alpha = check_alpha(self.alpha)
        draws = self._draws(draws)
        summaries = posterior_summaries(draws.T[None], self._n_members)
        flat = self._form.exactly(1, observed).reshape(1, -1)
        caveats = self._compare_run(flat, summaries, len(draws))
        point = self._quantiles(np.hstack([flat, summaries]))
        # Weights for the description: each row has those of the stage that tests it.
        weight = np.zeros(len(self._positions.truth))
        stages, wins = [], 0.0
        for model in self._models:
            near = model.neighbourhoods.weights(point)
            rows = model.test[near[model.test] > 0]
            scores = local_scores(model, self._positions, rows, near, point)
            truth, weight[rows] = self._positions.truth[rows], near[rows]
            stages.append(Stage(scores * near[rows, None], truth))
            margins = scores[np.arange(len(rows)), truth][:, None] - scores
            wins += near[rows] @ np.sign(margins).sum(axis=1) / (scores.shape[1] - 1)
        rng = make_rng(self._seed, "swaps")
        z, pvalue = staged_test(stages, check_n_resamples(self.n_resamples, alpha), rng)

        effect = float(wins / max(2 * weight.sum(), 1e-9))
        n_near = weight.sum() ** 2 / max(weight @ weight, 1e-9)
        rows = np.flatnonzero(weight)
        each = local_means(self._positions.residuals(rows), weight[rows])[1]
        names = position_names(self.parameter_names_)
        details = dict(zip(names, each.tolist(), strict=True))
        limit = float(-ndtri(alpha / 2 / len(details)))
        reading = _reading(pvalue <= alpha, effect, n_near, details, limit)
        return CheckResult(
            name="Local C2ST",
            pvalue=pvalue,
            effect=effect,
            alpha=alpha,
            details=details,
            reading="\n".join([*caveats, *reading, *self.notes_]),
            display=normal_display(
                z,
                statistic="classifier's success (z)",
                parts=details,
                unit="truths against draws (z)",
                limit=limit,
            ),
        )

    def _compare_run(self, data: Array, summaries: Array, n_draws: int) -> list[str]:
        """Warn of what the simulations cannot vouch for; return the warning."""
        if self._usual is None:
            return []
        noise = np.sqrt(self._n_members * self.thin_ / n_draws)
        unusual = np.flatnonzero(self._usual.unusual(data, summaries, noise))
        if self._usual.outside(data):
            caveat = (
                "The observation lies far outside the simulations, so this result does "
                "not speak for it. Run MisspecificationTest."
            )
        elif len(unusual):
            names = summary_names(self.parameter_names_)
            caveat = (
                "The draws are unlike those of simulations with such data, in the "
                f"{listing([names[j] for j in unusual], 4)}, so this result does not "
                "speak for them. Check that their run converged, and that they come "
                "from the same method, for this observation."
            )
        else:
            return []
        warn(caveat, stacklevel=3)
        return [caveat]

    def _draws(self, draws: Any) -> Array:
        names = self.parameter_names_
        like = getattr(self, "_layout", None) or layout_of(
            tuple(names) if self._named else None
        )
        values = read_posterior(draws, "draws", like=like).by_position("draws")
        if values.shape[1] != len(names):
            raise ValueError(
                f"draws must be (n_draws, {len(names)}), with the parameters of the "
                f"simulations; got shape {values.shape}. The call is test(draws, "
                "observed)."
            )
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags


def _reading(
    failed: bool, effect: float, n_near: float, details: dict[str, float], limit: float
) -> list[str]:
    lines = [
        f"In about {n_near:.0f} simulations like the observation, a classifier ranks "
        f"the truth above a draw {0.5 + effect:.0%} of the time (50% if all is well)."
    ]
    if not failed:
        return [
            *lines,
            "A fault that is slight, or confined to fewer of them, can pass.",
        ]
    worst = sorted(details, key=lambda name: -abs(details[name]))
    if named := [f"{k} ({details[k]:+.1f})" for k in worst if abs(details[k]) > limit]:
        lines.append(f"Truths differ from draws (z) in: {listing(named, 4)}.")
    return [*lines, "The posterior is wrong around this observation."]
