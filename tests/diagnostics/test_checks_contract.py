"""What the three checks at the observed data have in common."""

import pickle
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcalib import LocalC2ST, MisspecificationTest, PredictiveCheck
from tests.posteriors import gaussian


class LocalC2STWithData(LocalC2ST):
    """Supplies the data that scikit-learn's checks cannot pass."""

    def fit(self, X, y):
        data = np.arange(X.shape[0] if hasattr(X, "shape") else np.shape(X)[0])
        return super().fit(X, y, data=data)


@dataclass
class Noisy:
    """A simulator whose repr has no address, so that test ids agree across workers."""

    def __call__(self, theta, rng):
        return theta + rng.normal(size=theta.shape)


def expected_failures(estimator):
    if isinstance(estimator, MisspecificationTest):
        return {"check_fit1d": "A 1-D X holds one number for each simulation."}
    if isinstance(estimator, PredictiveCheck):
        return {"check_fit1d": "A 1-D X holds the draws of one parameter."}
    return {}


@parametrize_with_checks(
    [
        MisspecificationTest(alpha=0.1),
        PredictiveCheck(Noisy(), n_replicates=19, vectorized=True),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow  # Each fit grows four forests.
@parametrize_with_checks([LocalC2STWithData()])
def test_estimator_checks_of_local_c2st(estimator, check):
    check(estimator)


@pytest.fixture(scope="module", params=["misspecification", "local", "predictive"])
def fitted(request):
    """A fitted check and the arguments of its test, with names that look like TeX."""
    draws, theta, data = gaussian(0, 60)
    names = ["$a^{", "_b$$"]
    if request.param == "misspecification":
        check = MisspecificationTest().fit(pd.DataFrame(data, columns=names))
    elif request.param == "local":
        check = LocalC2ST(parameter_names=names).fit(draws, theta, data=data)
        return check, (draws[0], data[0])
    else:
        statistics = dict(zip(names, [np.min, np.max], strict=True))
        check = PredictiveCheck(Noisy(), statistics=statistics).fit(draws[0])
    return check, (data[0],)


def test_a_fitted_check_gives_one_answer_and_survives_pickling(fitted):
    check, arguments = fitted
    result = check.test(*arguments)
    copy = pickle.loads(pickle.dumps(check)).test(*arguments)
    assert (result.pvalue, result.effect) == (copy.pvalue, copy.effect)
    assert result.passed == (result.pvalue > 0.05)
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_the_plot_shows_users_names_as_text(fitted):
    check, arguments = fitted
    result = check.test(*arguments)
    display = result.plot()
    display.figure_.canvas.draw()
    texts = [text.get_text() for text in display.figure_.findobj(plt.Text)]
    assert any(r"\$a^{" in text for text in texts)
    assert f"p = {result.pvalue:.3g}" in display.figure_.get_suptitle()
    axis = plt.subplots()[1]
    assert list(result.plot(ax=axis).ax_) == [axis]
