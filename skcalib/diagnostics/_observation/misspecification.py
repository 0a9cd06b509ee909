"""Test whether an observation is like anything that the simulator makes."""

from dataclasses import dataclass, field
from math import ceil, prod
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.validation import check_is_fitted

from skcalib._core.limits import Limit, progress_bar
from skcalib._core.models import seeded_clone
from skcalib._core.random import draw_seed, make_rng
from skcalib._core.resampling import pvalues
from skcalib._core.result import CheckResult, listing
from skcalib._core.settings import check_alpha
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import check_rows
from skcalib.diagnostics._observation.multiple_observations import joint_pvalue
from skcalib.diagnostics._observation.outlier_score import OutlierScore, Outlyingness
from skcalib.interop import (
    DataForm,
    check_same_rows,
    empty_like,
    frame_like,
    is_frame,
    is_labelled,
    is_series,
    read_data_sets,
    read_parameters,
)
from skcalib.plot import CheckDisplay

_MIN_ROWS = 9
_MAX_REFITTED_ROWS = 500
_MAX_REFERENCE_ROWS = 2000
_OBSERVED = Limit(10_000, "observations together", "Test a random subset of them.")
# The score is fitted to such a table, at about 150 bytes for each entry.
_ENTRIES = Limit(
    40_000_000,
    "entries (features times simulations, counting up to 4,000 of those)",
    "Pass summaries of the data, or an embedding that gives fewer features.",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class MisspecificationResult(CheckResult):
    """The result of `MisspecificationTest.test`: a `CheckResult`, and the following.

    Attributes
    ----------
    features : list of str
        The features that are out of line, worst first. Empty after a pass, and when
        only a combination of many features is unusual.
    pvalues : ndarray of shape (n_observed,)
        The p-value of each observation alone, not adjusted for their number.
    """

    features: list[str]
    pvalues: Array = field(repr=False)


class MisspecificationTest(BaseEstimator):
    """Test whether an observation is like anything that the simulator makes.

    The observation's outlier score is ranked among those of the simulations. This
    conformal p-value is exact for any number of simulations and features (ties make it
    conservative), and is at least 1 / (n_null + 1). Above 500 simulations, some fit
    the score and the others give its null law. With fewer, the score is refitted with
    the observation among them, each row left out in turn, so that all give the null.

    Parameters
    ----------
    embedding : transformer or callable, default=None
        Maps data (n, ...) to features (n, n_features). A transformer is cloned and
        fitted on up to half of the simulations, which the test then leaves out. Wrap
        one that was trained on other simulations in ``FrozenEstimator``.
    alpha : float, default=0.05
        The significance level.
    random_state : int, Generator or None, default=None
        Seeds the split of the rows, and the joint test of several observations.

    Attributes
    ----------
    embedding_ : transformer or None
        The fitted embedding.
    feature_names_ : list of str
        The names of the features that are scored.
    n_features_in_ : int
        The number of entries in one data set.
    n_null_ : int
        The number of simulations that an observation is ranked among.

    References
    ----------
    Vovk, Gammerman and Shafer (2005). Algorithmic learning in a random world.

    Examples
    --------
    >>> import numpy as np
    >>> from skcalib import MisspecificationTest
    >>> data = np.random.default_rng(0).normal(size=(200, 2)) * [1000, 1]
    >>> MisspecificationTest(random_state=0).fit(data).test([0, 10]).features
    ['data[1]']
    """

    def __init__(
        self,
        *,
        embedding: Any = None,
        alpha: float = 0.05,
        random_state: RandomState = None,
    ) -> None:
        self.embedding = embedding
        self.alpha = alpha
        self.random_state = random_state

    @progress_bar("Fitting")
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn what simulated data look like.

        Parameters
        ----------
        X : array-like of shape (n_sims, ...)
            Data sets or their summaries, simulated independently from the prior.
        y : array-like of shape (n_sims, n_params), default=None
            Their parameters, if the embedding learns from them.

        Returns
        -------
        self : MisspecificationTest
            The fitted test.
        """
        alpha = check_alpha(self.alpha)
        rng = make_rng(self.random_state, "misspecification")
        sets = read_data_sets(X, "X")
        needed = max(ceil(1 / alpha) - 1, _MIN_ROWS)
        learns = _learns(self.embedding)
        _check_size(sets.values.shape, needed + 5 * learns, alpha)
        if self.embedding is None:
            _check_entries(sets.values)  # Before any copy is made.
        self._form, data = DataForm.learn(sets, "X")
        self.n_features_in_ = prod(self._form.shape)
        self._frame = empty_like(X) if is_frame(X) and sets.values.ndim == 2 else None
        if self.embedding is not None and self._form.coding is not None:
            data = sets.values  # The embedding is the user's own coding.
        if self.embedding is not None and y is not None:
            check_same_rows(X, y, ("X", "y"))
        order = rng.permutation(len(data))
        n_learning = min(len(data) // 2, len(data) - needed) * learns
        self.embedding_ = None
        if self.embedding is not None:
            rows = order[:n_learning] if learns else order
            self._fit_embedding(data, y, rows, rng)
        features, self.feature_names_ = self._features(data[order[n_learning:]], "X")
        _check_entries(features)
        n_reference = min(len(features) // 2, len(features) - 2 * needed)
        if len(features) > _MAX_REFITTED_ROWS and n_reference >= 100:
            n_reference = min(n_reference, _MAX_REFERENCE_ROWS)
            self._score: OutlierScore | None = OutlierScore(features[:n_reference])
            features = features[n_reference:]
            self._null = self._score.new(features)
        else:
            self._score = None
        self._rows, self.n_null_ = features, len(features)
        self._seed = draw_seed(rng)
        return self

    @progress_bar("Testing")
    def test(self, observed: Any) -> MisspecificationResult:
        """Rank an observation among the simulations.

        Parameters
        ----------
        observed : array-like of shape (...) or (n_observed, ...)
            One data set, or up to 10,000. Several are tested together, for outliers and
            for a common shift, as independent data sets with parameters of their own.
            Replicates that share their parameters form one data set.

        Returns
        -------
        result : MisspecificationResult
            ``effect`` is the (mean) outlier score, in robust standard deviations
            above that of a typical simulation. ``details`` holds each feature's
            largest deviation, on the scale of a standard normal.
        """
        check_is_fitted(self)
        alpha, n = check_alpha(self.alpha), self.n_null_
        if self.embedding_ is not None and self._form.coding is not None:
            observed = self._form.read(observed).values
        else:
            observed = self._form.several(observed)
        _OBSERVED.check(len(observed), "MisspecificationTest")
        rows, _ = self._features(observed, "observed")
        (scores, alone, paired), partner = self._scores(rows)
        each = self._each_pvalue(rows, scores)
        pvalue, shifted = float(each[0]), np.zeros(rows.shape[1], dtype=bool)
        if len(rows) > 1:
            rng = make_rng(self._seed, "several observations")
            pvalue, shifted = joint_pvalue(scores, alone, len(rows), alpha, rng)

        worst, limit = _worst_deviations(alone, n, alpha)
        out = (np.abs(worst) > limit) | shifted
        broken, pair_limit = _worst_deviations(paired, n, alpha)
        if not out.any():
            out = np.abs(broken) > pair_limit
            out[partner[out]] = True
        names = self.feature_names_
        order = np.argsort(-np.abs(worst), kind="stable")
        features = [names[j] for j in order if out[j] and pvalue <= alpha]
        low, middle, high = np.quantile(scores[:n], [0.16, 0.5, 0.84])
        standard = (scores - middle) / max((high - low) / 2, 0.1)
        effect = float(standard[n:].mean())
        details = dict(zip(names, worst.tolist(), strict=True))
        return MisspecificationResult(
            name="Misspecification test",
            pvalue=pvalue,
            effect=effect,
            alpha=alpha,
            details=details,
            features=features,
            pvalues=each,
            reading=_reading(pvalue <= alpha, effect, features, n, len(rows)),
            display=CheckDisplay(
                standard[:n],
                standard[n:],
                statistic="outlier score (sd)",
                parts=details,
                unit="deviation of each feature (sd)",
                limit=limit,
            ),
        )

    def _fit_embedding(
        self, data: Array, y: Any, rows: Array, rng: np.random.Generator
    ) -> None:
        embedding = self.embedding
        if not hasattr(embedding, "transform"):
            embedding = FunctionTransformer(embedding)
        if y is not None:
            theta = check_rows(read_parameters(y, "y")[0], "y", len(data))
            y = _safe_indexing(
                y if is_frame(y) or is_series(y) else theta if is_labelled(y) else y,
                rows,
            )
        self.embedding_ = seeded_clone(embedding, rng)
        self.embedding_.fit(self._as_given(data[rows]), y)

    def _as_given(self, data: Array) -> Any:
        """Restore the DataFrame whose columns an embedding may select by name."""
        if self._frame is None:
            return data
        structure = self._form.structure
        labels: Any = structure.parts[0].labels[0] if structure else self._frame.columns
        columns = (
            [
                np.array(c.tolist()) if not any(isinstance(v, str) for v in c) else c
                for c in data.T
            ]
            if data.dtype == object
            else data.T
        )
        return frame_like(self._frame, dict(zip(labels, columns, strict=True)))

    def _features(self, data: Array, name: str) -> tuple[Array, list[str]]:
        if self.embedding_ is None:
            return data.reshape(len(data), -1).astype(float), self._form.feature_names()
        output = self.embedding_.transform(self._as_given(data))
        output = output.toarray() if sparse.issparse(output) else output
        features = check_rows(output, f"The embedding of {name}", len(data))
        features = features.reshape(len(data), -1).astype(float)
        if not np.isfinite(features).all():
            raise ValueError(
                f"The embedding of {name} contains NaN or infinity. It must give "
                "finite features for every simulation and for the observation."
            )
        default = [f"embedding[{j}]" for j in range(features.shape[1])]
        return features, [str(label) for label in getattr(output, "columns", default)]

    def _scores(self, rows: Array) -> tuple[Outlyingness, Array]:
        """Score the null rows, then ``rows``; also return each feature's partner."""
        if self._score is None:
            score = OutlierScore(np.vstack([self._rows, rows]))
            return score.own(), score.partner
        parts = zip(self._null, self._score.new(rows), strict=True)
        return Outlyingness(*map(np.concatenate, parts)), self._score.partner

    def _each_pvalue(self, rows: Array, scores: Array) -> Array:
        n = self.n_null_
        if self._score is None and len(rows) > 1:
            # Scored together, similar outliers would vouch for each other.
            pools = (self._scores(row[None])[0].score for row in rows)
        else:
            pools = (np.append(scores[:n], score) for score in scores[n:])
        return np.array([pvalues(pool[-1], pool) for pool in pools])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _worst_deviations(values: Array, n_null: int, alpha: float) -> tuple[Array, float]:
    """Return each feature's most extreme observed value, and the null rows' limit."""
    null, observed = np.abs(values[:n_null]).max(axis=1), values[n_null:]
    worst = observed[np.abs(observed).argmax(axis=0), np.arange(values.shape[1])]
    return worst, float(np.quantile(null, 1 - alpha / len(observed), method="higher"))


def _learns(embedding: Any) -> bool:
    if not hasattr(embedding, "transform"):
        if embedding is None or callable(embedding):
            return False
        raise TypeError(
            "embedding must be a scikit-learn transformer, a function or None; got "
            f"{embedding!r}."
        )
    return (
        not isinstance(embedding, FrozenEstimator) and get_tags(embedding).requires_fit
    )


def _check_entries(table: Array) -> None:
    size = table[: 2 * _MAX_REFERENCE_ROWS].size
    _ENTRIES.check(size, "MisspecificationTest")


def _check_size(shape: tuple[int, ...], needed: int, alpha: float) -> None:
    if not shape or 0 in shape[1:]:
        raise ValueError(
            f"X must be simulated data, (n_sims, ...). It has 0 feature(s) "
            f"(shape={shape}) while a minimum of 1 is required."
        )
    if shape[0] < needed:
        raise ValueError(
            f"At alpha={alpha:g} the test needs at least {needed} simulations (rows of "
            f"X) to be able to reject; got {shape[0]} (n_samples={shape[0]}). Run more "
            "simulations."
        )


def _reading(failed: bool, effect: float, features: list[str], n: int, m: int) -> str:
    subject = "The observation's" if m == 1 else f"The {m} observations' mean"
    lines = [
        f"{subject} outlier score is {effect:+.1f} sd from that of {n} simulations."
    ]
    if not failed:
        lines.append("A pass does not show that the simulator is right.")
        return "\n".join(lines)
    if features:
        lines.append(f"Out of line: {listing(features)}.")
    else:
        lines.append("No one feature is out of line, but their combination is.")
    lines.append(
        "Inference here is an extrapolation. Revise the simulator or the prior, or "
        "check how the data were prepared."
    )
    return "\n".join(lines)
