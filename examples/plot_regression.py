"""
Intervals for any regressor
===========================

Boosted trees predict the progression of diabetes (Efron et al., 2004). Trees that are
fitted to the 5% and 95% quantiles promise 90% coverage, and give far less on new rows.
`CalibratedRegressor` learns the errors of one point regressor from held-out folds.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor as Boosting
from sklearn.model_selection import train_test_split

from skcalib import CalibratedRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True)
X, X_new, y, y_new = train_test_split(X, y, test_size=0.4, random_state=0)

ends = [Boosting(loss="quantile", quantile=q).fit(X, y) for q in (0.05, 0.95)]
model = CalibratedRegressor(Boosting(max_depth=3, max_iter=40), random_state=0)
intervals = {
    "Quantile boosting": np.column_stack([end.predict(X_new) for end in ends]),
    "CalibratedRegressor": model.fit(X, y).predict_interval(X_new, level=0.9),
}
print(model.report_[0])

place = model.predict(X_new).argsort().argsort()
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for ax, (name, interval) in zip(axes, intervals.items(), strict=True):
    low, high = interval.T
    inside = (low <= y_new) & (y_new <= high)
    ax.vlines(place, low, high, color="0.8", label="90% interval")
    ax.plot(place[inside], y_new[inside], ".", label="inside")
    ax.plot(place[~inside], y_new[~inside], "x", color="C3", label="outside")
    ax.set(
        title=f"{name}: {inside.mean():.0%} covered",
        xlabel="New patients, by prediction",
    )
axes[0].set_ylabel("Progression after one year")
axes[0].legend(loc="upper left")
figure.savefig("regression.png", dpi=150)
