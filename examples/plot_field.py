"""
Mean-field deconvolution of an image
====================================

Mean-field variational inference gets the posterior mean of a blurred image right, and
treats its pixels as independent. Coverage hardly shows it, but the spectrum does, and a
scale for each frequency band puts it right.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import fft

from skcalib import FieldCalibrator, diagnose

SHAPE, NOISE_SD = (32, 32), 0.15
rng = np.random.default_rng(0)
k = np.hypot(*np.ix_(*map(fft.fftfreq, SHAPE)))
prior, blur = 0.02 / (0.01 + k**2), np.exp(-20 * k**2)
precision = 1 / prior + (blur / NOISE_SD) ** 2


def convolve(images, response):
    return fft.ifft2(fft.fft2(images) * response).real


y = convolve(rng.normal(size=(150, *SHAPE)), prior**0.5)
data = convolve(y, blur) + NOISE_SD * rng.normal(size=y.shape)
mean = convolve(data, blur / NOISE_SD**2 / precision)
# The best factorised normal law has the diagonal of the posterior's precision.
X = mean[:, None] + rng.normal(size=(150, 20, *SHAPE)) / precision.mean() ** 0.5

report = diagnose(X, y, data=data, random_state=0)
print(report)
report.plot()

# %%
# Correct it, and compare the spectra on simulations that the fit did not see.

calibrator = FieldCalibrator(random_state=0).fit(X[:100], y[:100])
print(calibrator.report_)

figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained", sharey="col")
figure.suptitle("As given (top) and corrected (bottom)")
for row, draws in zip(axes, [X[100:], calibrator.transform(X[100:])], strict=True):
    diagnose(draws, y[100:], random_state=0).plot("spectrum", ax=row)
figure.savefig("field.png", dpi=150)
