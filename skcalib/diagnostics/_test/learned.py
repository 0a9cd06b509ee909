"""A statistic that a forest learns on half of the simulations and tests on the rest."""

import numpy as np

from skcalib._core.random import draw_seed
from skcalib._core.resampling import Resampler, pvalues
from skcalib._core.typing import Array
from skcalib.diagnostics._measure.covariates import Covariates
from skcalib.diagnostics._measure.features import Features
from skcalib.diagnostics._test.aspects import Aspect
from skcalib.diagnostics._test.data_dependence import responses
from skcalib.diagnostics._test.evidence import ALL, Evidence

_MIN_SIMS, _MAX_TRAINING, _MAX_COLUMNS = 40, 2000, 16


def learned_evidence(
    features: Features,
    covariates: Covariates,
    n_resamples: int,
    rng: np.random.Generator,
) -> Evidence | None:
    """Predict the truth's error from the covariates, and test the prediction.

    It finds errors confined to a region that no single covariate marks out. The
    forest has seen some truths, so the p-value needs resamples of its own.
    """
    from sklearn.ensemble import ExtraTreesRegressor

    inputs = covariates.smooth.values[:, : 2 * _MAX_COLUMNS]
    n_sims, n_candidates = features.normal.shape[:2]
    if n_sims < _MIN_SIMS or not inputs.size:
        return None
    order = rng.permutation(n_sims)
    train, test = np.split(order, [min(n_sims // 2, _MAX_TRAINING)])
    named = {k: v[..., :_MAX_COLUMNS] for k, (v, _) in responses(features).items()}
    errors: Array = np.dstack(list(named.values()))
    errors -= errors.mean(axis=1, keepdims=True)
    forest = ExtraTreesRegressor(
        16,
        min_samples_leaf=max(5, len(train) // 40),
        max_features=0.4,
        random_state=draw_seed(rng),
    ).fit(inputs[train], errors[train, 0])
    predicted = forest.predict(inputs[test]).astype(np.float32)
    agreement = errors[test] * (predicted - predicted.mean(axis=0))[:, None]
    by_aspect = np.add.reduceat(
        agreement, [0, named[Aspect.DATA_LOCATION].shape[2]], axis=2
    )
    engine = Resampler(len(test), n_candidates, n_resamples, rng)
    z = engine.z_scores(engine.sums(lambda rows: by_aspect[rows]))
    largest = z.max(axis=1)
    strength = largest * np.abs(largest) / 2
    aspect = list(named)[np.argmax(z[0])]
    pvalue = float(pvalues(largest[0], largest))
    return Evidence(aspect, strength, strength[:1], ALL[None], pvalue=pvalue)
