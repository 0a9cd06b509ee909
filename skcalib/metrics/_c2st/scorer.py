"""The classifier two-sample test as a scorer."""

from typing import Any

from skcalib._core.typing import RandomState
from skcalib.metrics._c2st.accuracy import c2st
from skcalib.metrics._inputs import check_simulations
from skcalib.metrics._two_sample import TwoSampleScorer


class C2STScorer(TwoSampleScorer):
    """Score draws by minus the accuracy of a classifier: -0.5 is best, -1 worst.

    ``fit(reference).score(draws)`` compares two samples. ``score(X, y, data=data)``,
    which ``scoring=`` uses, is the paired test on simulations: it tells (truth, data)
    from (draw, data). Without the data it checks calibration only, which the prior
    passes.

    Parameters
    ----------
    classifier : {"auto", "sbibm"} or classifier, default="auto"
        See `skcalib.metrics.c2st`.
    groups : "auto", None, array-like or pair of array-like, default="auto"
        Rows that must share a fold; see `skcalib.metrics.c2st`.
    n_draws : int, default=200
        Draws for each row, from an estimator that does not fix their number.
    n_jobs : int, default=None
        The number of folds fitted in parallel.
    random_state : int, Generator or None, default=0
        Seeds those draws, the folds and the classifier.

    Attributes
    ----------
    reference_ : array-like of shape (n_reference, n_params) or None
        The reference sample; None after a `fit` on simulations.
    n_features_in_ : int
        The length of the second axis of the ``X`` given to `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> reference = np.random.default_rng(0).normal(size=(200, 2))
    >>> C2STScorer().fit(reference).score(reference + 100)
    -1.0
    """

    def __init__(
        self,
        *,
        classifier: Any = "auto",
        groups: Any = "auto",
        n_draws: int = 200,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.classifier = classifier
        self.groups = groups
        self.n_draws = n_draws
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _on_samples(self, draws: Any, reference: Any, **paired: Any) -> float:
        return c2st(
            draws,
            reference,
            classifier=self.classifier,
            groups=self.groups,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
            **paired,
        )

    def _on_simulations(self, X: Any, y: Any, data: Any, sample_weight: Any) -> float:
        return self._on_samples(
            check_simulations(X, y), y, data=data, sample_weight=sample_weight
        )
