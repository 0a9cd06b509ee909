"""Approximate Bayesian computation with random forests."""

from typing import Any

import numpy as np

from skcalib._core.blocks import row_blocks
from skcalib._core.energy import truth_scale
from skcalib._core.limits import Limit, progress_bar, tick
from skcalib._core.parallel import in_turn
from skcalib._core.random import draw_seed
from skcalib._core.settings import check_count
from skcalib._core.typing import Array, RandomState
from skcalib.inference._base import AmortizedAlgorithm
from skcalib.interop import Prior

_MEMBERS = Limit(
    2_000_000_000,
    "members of leaves",
    "They are simulations times trees times parameters: lower n_simulations or "
    "n_trees.",
)


class RandomForestABC(AmortizedAlgorithm):
    """Weight the simulations by one regression forest for each parameter.

    Each parameter is resampled on its own, so the draws hold the marginal posteriors
    and none of the dependence between them. The data are not extended by the
    partial-least-squares scores and noise columns of the abcranger library.

    Parameters
    ----------
    n_simulations : int, default=None
        The budget. ``fit`` uses the first that many rows, or all if None;
        ``sample_posterior`` runs that many simulations, or 1,000 if None.
    n_trees : int, default=100
        Trees in each forest; the published setting is 500.
    min_samples_leaf : int, default=5
        The fewest simulations in a leaf.
    max_features : int or float, default=1/3
        The number or share of the features tried at each split.
    n_draws : int, default=None
        None gives 200 draws a row in ``transform``, 10,000 in ``sample_posterior``.
    cv : int, default=5
        The number of folds in ``fit_transform``.
    vectorized : bool, default=False
        Whether the simulator takes a batch of parameters.
    n_jobs : int, default=None
        The number of trees grown at once.
    random_state : int, Generator or RandomState, default=None
        Seeds the simulations, the forests and the draws.

    Attributes
    ----------
    forests_ : list of RandomForestRegressor
        One for each parameter, fitted to standardised data and parameters.
    n_simulations_ : int
        The number of simulations learned from.
    n_simulator_calls_ : int
        The number of simulations that ``sample_posterior`` ran.

    References
    ----------
    Raynal, Marin, Pudlo, Ribatet, Robert and Estoup (2019). ABC random forests for
    Bayesian parameter inference.
    """

    _published = {"n_trees": 500}

    def __init__(
        self,
        *,
        n_simulations: int | None = None,
        n_trees: int = 100,
        min_samples_leaf: int = 5,
        max_features: float = 1 / 3,
        n_draws: int | None = None,
        cv: int = 5,
        vectorized: bool = False,
        n_jobs: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.n_simulations = n_simulations
        self.n_trees = n_trees
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.n_draws = n_draws
        self.cv = cv
        self.vectorized = vectorized
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _check_run(self, prior: Prior, budget: int) -> None:
        self._check_size(budget * prior.count_parameters())

    def _check_size(self, n_values: int) -> None:
        n_trees = check_count(self.n_trees, "n_trees")
        _MEMBERS.check(n_values * n_trees, type(self).__name__)

    @in_turn()
    def _learn(
        self, data: Array, theta: Array, prior: Prior | None, rng: np.random.Generator
    ) -> None:
        from sklearn.ensemble import RandomForestRegressor

        self._check_size(theta.size)
        # Trees work in float32 with absolute tolerances, so units would matter.
        self._centre, self._scale = data.mean(axis=0), truth_scale(data)
        features = (data - self._centre) / self._scale
        targets = (theta - theta.mean(axis=0)) / truth_scale(theta)
        with progress_bar("Forests", theta.shape[1]) as bar:
            self.forests_ = [
                RandomForestRegressor(
                    self.n_trees,
                    min_samples_leaf=self.min_samples_leaf,
                    max_features=self.max_features,
                    n_jobs=self.n_jobs,
                    random_state=draw_seed(rng),
                ).fit(features, target)
                for target in bar.over(targets.T)
            ]
        self._leaves = [_index_leaves(forest, features) for forest in self.forests_]
        self._theta = theta

    @in_turn()
    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        features = (data - self._centre) / self._scale
        draws = np.empty((len(data), n_draws, len(self.forests_)))
        for j, forest in enumerate(self.forests_):
            members, starts, first_node = self._leaves[j]
            for rows in row_blocks(len(data), len(first_node)):
                tick()
                leaves = forest.apply(features[rows]) + first_node
                for i, row_leaves in enumerate(leaves, rows.start):
                    # A random tree, then a random member of its leaf, follows the
                    # forest's weights without computing them.
                    leaf = rngs[i].choice(row_leaves, n_draws)
                    picked = members[rngs[i].integers(starts[leaf], starts[leaf + 1])]
                    draws[i, :, j] = self._theta[picked, j]
        return draws


def _index_leaves(forest: Any, features: Array) -> tuple[Array, Array, Array]:
    """Return the bootstrap rows by node, where each node starts, and each tree's root.

    Nodes are numbered through the whole forest.
    """
    members, counts = [], []
    for tree, rows in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        leaf = tree.apply(features[rows])
        members.append(rows[np.argsort(leaf, kind="stable")])
        counts.append(np.bincount(leaf, minlength=tree.tree_.node_count))
    starts = np.cumsum(np.concatenate([[0], *counts]))
    first_node = np.cumsum([0, *map(len, counts[:-1])])
    return np.concatenate(members), starts, first_node
