"""With only the required packages, the core works and each missing extra is named."""

import numpy as np
from scipy.stats import norm

from skcalib import ScoringRuleCalibrator, diagnose, inference, simulate


def simulator(theta, rng):
    return theta + rng.normal(size=1)


def too_narrow(data, rng):
    return data / 2 + 0.3 * rng.normal(size=(50, 1))


sims = simulate(norm(), simulator, too_narrow, n_simulations=300, random_state=0)
report = diagnose(sims.draws, sims.theta, data=sims.data, random_state=0)
assert report.findings[0].kind == "too_narrow"
assert "too_narrow" in report.to_html()
calibrator = ScoringRuleCalibrator(random_state=0).fit(sims.draws, sims.theta)
assert 0.5 < np.std(calibrator.transform(sims.draws[0])) < 1

for extra, call in {
    "plot": report.plot,
    "pandas": report.to_frame,
    "sbi": lambda: inference.NPE().fit(sims.data, sims.theta),
}.items():
    try:
        call()
    except ImportError as error:
        assert f"[{extra}]" in str(error), error
    else:
        raise AssertionError(f"The {extra} extra is installed.")
