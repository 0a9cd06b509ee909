import sys

import pytest
from scipy.stats import norm

from skcalib import PosteriorSampler, simulate


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Annotations are not lazy.")
def test_annotations_may_name_what_only_type_checkers_import():
    def prior(rng: Generator):  # noqa: F821
        return rng.normal()

    def sampler(data, rng: Generator):  # noqa: F821
        return rng.normal(data, size=(9, 1))

    for law in (prior, norm()):
        sims = simulate(law, sampler, n_simulations=2, progress=False)
        assert sims.data.shape == (2, 9, 1)
    assert PosteriorSampler(sampler).transform([[0.0]]).shape == (1, 9, 1)
