"""The classifier two-sample test."""

from typing import Any, NamedTuple

import numpy as np

from skcalib._core.draws.two_samples import MIN_UNITS, check_n_groups
from skcalib._core.limits import progress_bar
from skcalib._core.models import check_classifier
from skcalib._core.notes import warn
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.random import make_rng
from skcalib._core.settings import check_alpha, check_count, check_n_resamples
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    as_floats,
)
from skcalib.interop import (
    DataForm,
    Paired,
    Posterior,
    holds_simulations,
    is_labelled,
    is_one_fit,
    is_series,
    read_truth,
)
from skcalib.metrics._c2st.classifiers import held_out_scores, sbibm_hits
from skcalib.metrics._c2st.folds import N_FOLDS, Table, paired_table, two_sample_table
from skcalib.metrics._c2st.pvalue import sequential_pvalue
from skcalib.metrics._inputs import check_samples, check_simulations


class _Figures(NamedTuple):
    accuracy: float
    stderr: float
    pvalue: float


class C2STResult(_Figures):
    """The result of `c2st_test`; it unpacks as (accuracy, stderr, pvalue).

    Attributes
    ----------
    accuracy : float
        The held-out accuracy, as `c2st` gives it.
    stderr : float
        Its standard error for the classifiers as trained. Training on other rows
        adds some more, so test by ``pvalue`` and not by this.
    pvalue : float
        The p-value of the hypothesis that both samples have one law.
    alpha : float
        The significance level.
    """

    alpha = 0.05

    @property
    def passed(self) -> bool:
        """Whether the p-value is above ``alpha``."""
        return self.pvalue > self.alpha


@progress_bar("C2ST")
def c2st(
    draws: Any,
    reference: Any,
    *,
    classifier: Any = "auto",
    groups: Any = "auto",
    data: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> float:
    """Compute how well a classifier tells two samples apart, from 0.5 to 1.

    The value is the accuracy over five held-out folds, with both samples counting
    equally whatever their sizes. It is not folded about 0.5, so 0.496 can occur.

    Given 3-D ``draws``, this is the paired test on simulations, which needs no
    reference posterior: it tells (truth, data) from (draw, data). For one parameter,
    ``draws`` may be (n_sims, n_draws) if the truths are 1-D.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params) or (n_sims, n_draws, n_params)
        Draws from the approximation.
    reference : array-like of shape (n_reference, n_params) or (n_sims, n_params)
        Draws from the exact posterior, or each simulation's true parameters.
    classifier : {"auto", "sbibm"} or classifier, default="auto"
        ``"auto"`` is a stack of discriminant analyses, boosted trees and a small
        network, for up to 2,000 features. ``"sbibm"`` is the protocol of Lueckmann et
        al. (2021), for comparing with published figures: on two samples it has its own
        folds and seed, ignores ``groups`` and does not balance the samples. A
        scikit-learn classifier is cloned and gets standardised, balanced rows.
    groups : "auto", None, array-like or pair of array-like, default="auto"
        Rows that must share a fold. ``"auto"`` finds repeated, shared and
        autocorrelated rows; ``None`` takes all rows as independent. Labels come as a
        pair (draws, reference), of which one may be None, or as one array in that
        order; in the paired test, as one label for each simulation.
    data : array-like of shape (n_sims, ...), default=None
        The simulated data, in the paired test.
    sample_weight : array-like of shape (n_sims,), default=None
        Importance weights, in the paired test.
    n_jobs : int, default=None
        The number of folds fitted in parallel.
    random_state : int, Generator or None, default=None
        Seeds the folds and the classifier.

    Returns
    -------
    accuracy : float
        0.5 if the classifier finds no difference, 1 if it separates the samples.

    See Also
    --------
    c2st_test : The accuracy with a standard error and a p-value.

    References
    ----------
    Lopez-Paz and Oquab (2017). Revisiting classifier two-sample tests.

    Lueckmann, Boelts, Greenberg, Gonçalves and Macke (2021). Benchmarking
    simulation-based inference.
    """
    rng = make_rng(random_state, "c2st")
    table = _table(draws, reference, classifier, groups, data, sample_weight, rng)
    return _accuracy(table, classifier, n_jobs, rng)[0]


@progress_bar("C2ST")
def c2st_test(
    draws: Any,
    reference: Any,
    *,
    classifier: Any = "auto",
    groups: Any = "auto",
    data: Any = None,
    sample_weight: Any = None,
    alpha: float = 0.05,
    n_resamples: int | str = 999,
    n_jobs: int | None = None,
    random_state: RandomState = None,
) -> C2STResult:
    """Test whether two samples have one law, by a classifier.

    The p-value does not come from the cross-validated accuracy, whose folds depend on
    each other. Each fold is scored by a classifier trained on the earlier folds only
    and tested by permutation, and the tests are combined. That is exact for
    independent rows and any classifier. It is approximate for repeated or
    autocorrelated rows and for given groups. With ``sample_weight`` it is approximate
    and weaker, as it uses only the simulations that rejection sampling keeps.

    Parameters
    ----------
    draws : array-like of shape (n_draws, n_params) or (n_sims, n_draws, n_params)
        Draws from the approximation; 3-D for the paired test on simulations.
    reference : array-like of shape (n_reference, n_params) or (n_sims, n_params)
        Draws from the exact posterior, or each simulation's true parameters.
    classifier : {"auto", "sbibm"} or classifier, default="auto"
        See `c2st`.
    groups : "auto", None, array-like or pair of array-like, default="auto"
        See `c2st`. Each sample needs at least ten groups.
    data : array-like of shape (n_sims, ...), default=None
        The simulated data, in the paired test.
    sample_weight : array-like of shape (n_sims,), default=None
        Importance weights, in the paired test.
    alpha : float, default=0.05
        The significance level.
    n_resamples : int or "auto", default=999
        Permutations of each fold, at least 19. ``"auto"`` is 999, or more for a small
        ``alpha``.
    n_jobs : int, default=None
        The number of folds fitted in parallel.
    random_state : int, Generator or None, default=None
        Seeds the folds, the classifier and the permutations.

    Returns
    -------
    result : C2STResult
        Has ``accuracy``, ``stderr``, ``pvalue`` and ``passed``.
    """
    alpha = check_alpha(alpha)
    if isinstance(n_resamples, str):
        n_resamples = check_n_resamples(n_resamples, alpha)
    n_resamples = check_count(n_resamples, "n_resamples", minimum=19)
    rng = make_rng(random_state, "c2st")
    table = _table(draws, reference, classifier, groups, data, sample_weight, rng)
    if groups is not None and not isinstance(groups, str):
        check_n_groups(table.group, table.label, MIN_UNITS)
    accuracy, stderr = _accuracy(table, classifier, n_jobs, rng)
    if np.ptp(table.weight) > 0:
        warn(
            "With sample_weight the test is approximate and weaker: it uses the "
            f"{np.sum(table.thinned & table.label)} of {table.label.sum()} simulations "
            "that rejection sampling by weight keeps. For an exact test on all of "
            "them, pass log_ratio to skcalib.diagnose.",
            stacklevel=2,
        )
        table = table._replace(weight=np.ones(len(table.weight)))
    splits = [
        (table.thinned & (table.fold < k), table.thinned & (table.fold == k))
        for k in range(1, N_FOLDS)
    ]
    if not isinstance(classifier, str):
        # An early stage may have very few rows, which many classifiers refuse.
        for train, _ in splits:
            train &= np.bincount(table.label[train], minlength=2).min() >= 3
    scores = _fit_splits(table, splits, classifier, n_jobs, rng)
    stages = [
        (np.flatnonzero(test), s) for (_, test), s in zip(splits, scores, strict=True)
    ]
    pvalue = sequential_pvalue(table, stages, n_resamples, rng)
    result = C2STResult(accuracy, stderr, pvalue)
    result.alpha = alpha
    return result


def _table(
    draws: Any,
    reference: Any,
    classifier: Any,
    groups: Any,
    data: Any,
    sample_weight: Any,
    rng: np.random.Generator,
) -> Table:
    check_classifier(classifier, ["auto", "sbibm"])
    if _is_paired(draws, reference):
        paired = check_simulations(draws, reference, min_sims=2)
        draws, theta = paired.draws, paired.theta
        data = None if data is None else DataForm.learn(paired.data(data))[1]
        weight = paired.sample_weight(sample_weight)
        table = paired_table(draws, theta, data, weight, groups, rng)
    elif data is not None or sample_weight is not None:
        raise ValueError(
            "data and sample_weight belong to the paired test on simulations, whose "
            "draws are (n_sims, n_draws, n_params), and not one sample. To "
            "compare a weighted sample, resample it by its weights."
        )
    else:
        table = two_sample_table(*check_samples(draws, reference), groups, rng)
    if groups is not None and not isinstance(groups, str):
        check_n_groups(table.group, table.label, 2)
    return table


def _is_paired(draws: Any, reference: Any) -> bool:
    """Tell simulations and their truths from two samples, by labels or by shapes."""
    if isinstance(draws, Paired | Posterior):
        return isinstance(draws, Paired)
    if isinstance(draws, dict) and is_one_fit(draws) and is_labelled(reference):
        try:
            return holds_simulations(draws, read_truth(reference).layout)
        except ValueError:  # It is no truth, so it may be a sample.
            return False
    if is_labelled(draws):
        return not is_one_fit(draws)
    draws = as_floats(draws, "draws")
    if is_labelled(reference) and not is_series(reference):
        return draws.ndim == 3
    reference = as_floats(reference, "reference")
    if draws.ndim == 3 and draws.shape[:1] != reference.shape[:1]:
        raise ValueError(
            "3-D draws are simulations, (n_sims, n_draws, n_params), and reference "
            f"holds their truths, (n_sims, n_params); got shapes {draws.shape} and "
            f"{reference.shape}. If draws come first, pass draws.swapaxes(0, 1). For "
            "the chains of one posterior, pass draws.reshape(-1, n_params)."
        )
    one_parameter = draws.ndim == 2 and reference.shape == draws.shape[:1]
    return draws.ndim == 3 or (one_parameter and draws.shape[1] > 1)


def _accuracy(
    table: Table, classifier: Any, n_jobs: int | None, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the cross-validated accuracy and its standard error."""
    label, fold = table.label, table.fold
    if isinstance(classifier, str) and classifier == "sbibm" and not table.n_members:
        hits = sbibm_hits(table.features[label], table.features[~label], n_jobs)
        accuracy = float(np.mean([part.mean() for part in hits]))
        return accuracy, float(np.sqrt(accuracy * (1 - accuracy) / len(label)))
    splits = [(table.training_rows(k), fold == k) for k in range(N_FOLDS)]
    credit = np.empty(len(label))
    for k, scores in enumerate(_fit_splits(table, splits, classifier, n_jobs, rng)):
        credit[fold == k] = (1 + np.sign(scores) * (2 * label[fold == k] - 1)) / 2
    side = label.astype(int)
    share = table.weight / np.bincount(side, table.weight)[side]
    by_side = np.bincount(side, share * credit)
    # Errors add up within a group, and within a stretch of a chain.
    stretch = np.floor(table.position / np.maximum(2 * table.gap, 1e-9)).astype(int)
    cluster = np.where(table.gap > 0, -1 - 2 * stretch - side, table.group)
    cluster = np.unique(cluster, return_inverse=True)[1]
    errors = np.bincount(cluster, share * (credit - by_side[side]) / 2)
    return float(np.clip(by_side.mean().round(12), 0, 1)), float(np.linalg.norm(errors))


def _fit_splits(
    table: Table,
    splits: list[tuple[Array, Array]],
    classifier: Any,
    n_jobs: int | None,
    rng: np.random.Generator,
) -> list[Array]:
    return Parallel(n_jobs=n_jobs)(
        delayed(_fit_split)(table, train, test, classifier, stream)
        for (train, test), stream in zip(splits, rng.spawn(len(splits)), strict=True)
    )


def _fit_split(
    table: Table, train: Array, test: Array, classifier: Any, rng: np.random.Generator
) -> Array:
    rows = np.flatnonzero(train & (table.weight > 0))
    if len(rows) and np.ptp(table.weight[rows]) > 0:
        # Not every classifier takes weights, so repeat rows in proportion to them.
        copies = table.weight[rows] / table.weight[rows].mean()
        rows = np.repeat(rows, (copies + rng.uniform(size=len(rows))).astype(int))
    held = table.position[rows] * N_FOLDS % 1 > 0.8
    features = table.features
    return held_out_scores(
        classifier, features[rows], table.label[rows], held, features[test], rng
    )
