"""Measure `diagnose` and `FieldCalibrator` on fields.

    python fields.py power [n_repeats]    false alarms and power at 64 by 64
    python fields.py repair [n_repeats]   each band's power after the correction
    python fields.py pixels               the time for ten times the pixels
    python fields.py store FOLDER [kind]  4 GB under a 1 GB cap; npy, hdf5 or zarr
    python fields.py real                 approximate inference for two image models

Times are CPU seconds on one core.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter

from skcalib import FieldCalibrator, diagnose

NOISE = 0.5  # The variance of the data's white noise, for a field of variance 1.
EDGES = [0.03, 0.06, 0.12, 0.25, 0.35, 0.5]  # Of the bands that judge a repair.


def frequency(shape):
    return np.sqrt(sum(f**2 for f in np.ix_(*map(fft.fftfreq, shape))))


def filtered(values, factor):
    half = factor[:, : factor.shape[1] // 2 + 1].astype(np.float32)
    return fft.irfft2(fft.rfft2(values) * half, factor.shape)


def denoising(rng, fault="exact", n_sims=200, n_draws=50, shape=(64, 64)):
    """Return X, y and data of a Wiener filter with a fault, and the right spectrum."""
    k = frequency(shape)
    prior = 1 / (0.05**2 + k**2)
    prior /= prior.mean()
    exact = 1 / (1 / prior + 1 / NOISE)

    def white(*lead):
        return rng.standard_normal((*lead, *shape), dtype=np.float32)

    y = filtered(white(n_sims), prior**0.5)
    data = y + NOISE**0.5 * white(n_sims)
    blur = np.exp(-0.25 * k**2) if fault == "a blur of 0.11 pixels" else 1
    spectrum = {
        "independent pixels": np.full(shape, exact.mean()),
        "10% too little small-scale power": exact * np.where(k > 0.25, 0.9, 1),
        "50% too little small-scale power": exact * np.where(k > 0.25, 0.5, 1),
        "power that fades at small scales": exact * np.exp(-4 * k**2),
    }.get(fault, exact)
    X = filtered(white(n_sims, n_draws), spectrum**0.5)
    X += filtered(data, blur * exact / NOISE)[:, None]
    if fault == "a patch biased by 0.5 sd":
        row, column = rng.integers(np.array(shape) - 7)
        X[..., row : row + 8, column : column + 8] += 0.5 * exact.mean() ** 0.5
    return X, y, data, exact


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def power(n_repeats="60"):
    for fault in [
        "independent pixels",
        "10% too little small-scale power",
        "a patch biased by 0.5 sd",
        "a blur of 0.11 pixels",
        "exact",
    ]:
        count = int(n_repeats) // (1 if fault == "exact" else 6)
        kinds, seconds = [], []
        for rng in np.random.default_rng(len(fault)).spawn(count):
            X, y, data, _ = denoising(rng, fault)
            report, took = timed(diagnose, X, y, data=data, random_state=rng)
            kinds += [finding.kind for finding in report.findings[:1]]
            seconds.append(took)
        first = {kind: kinds.count(kind) for kind in kinds}
        print(
            f"{fault}: {len(kinds)} of {count}, {max(seconds):.1f} s at most, {first}"
        )


def band_power(draws, exact):
    """Return the draws' Fourier power over the right one, in each band."""
    found = np.var(fft.fft2(draws, norm="ortho"), axis=0, ddof=1)
    bands = np.digitize(frequency(exact.shape), EDGES, right=True).ravel()
    return np.bincount(bands, found.ravel()) / np.bincount(bands, exact.ravel())


def repair(n_repeats="2"):
    for fault in [
        "10% too little small-scale power",
        "50% too little small-scale power",
        "power that fades at small scales",
        "independent pixels",
        "exact",
    ]:
        gaps, seconds, changed = [], [], 0
        for rng in np.random.default_rng(len(fault)).spawn(int(n_repeats)):
            calibrator = FieldCalibrator(random_state=rng)
            seconds.append(timed(calibrator.fit, *denoising(rng, fault)[:2])[1])
            (draws,), _, _, exact = denoising(rng, fault, 1, 3000)
            both = draws, calibrator.transform(draws)
            gaps.append([np.abs(band_power(v, exact) - 1).max() for v in both])
            changed += bool(calibrator.report_.applied)
        before, after = np.max(gaps, axis=0)
        print(
            f"{fault}: the worst band is off by {before:.1%}, then by {after:.1%}; "
            f"{changed} of {n_repeats} changed; {np.median(seconds):.1f} s"
        )


def pixels():
    for shape in [(64, 64), (160, 256)]:
        rng, fault = np.random.default_rng(0), "50% too little small-scale power"
        X, y, data, _ = denoising(rng, fault, 40, 20, shape)
        calibrator = FieldCalibrator(random_state=0)
        seconds = [
            timed(diagnose, X, y, data=data, random_state=0)[1],
            timed(calibrator.fit, X, y)[1],
            timed(calibrator.transform, X)[1],
        ]
        print(shape, "diagnose {:.2f}, fit {:.2f}, transform {:.2f} s".format(*seconds))


def open_store(kind, path, shape=None):
    """Open an array for reading, or make one of ``shape``."""
    mode = "r" if shape is None else "w"
    if kind == "npy":
        return np.lib.format.open_memmap(path, mode.replace("w", "w+"), "f4", shape)
    if kind == "hdf5":
        import h5py

        file = h5py.File(path, mode)
        return file["X"] if shape is None else file.create_dataset("X", shape, "f4")
    import zarr

    new = shape and {"shape": shape, "chunks": (1, *shape[1:]), "dtype": "f4"}
    return zarr.open(path, mode=mode, **new or {})


def store(folder, kind="zarr"):
    shape, fault = (154, 100, 256, 256), "50% too little small-scale power"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        X = open_store(kind, Path(scratch, "X"), shape)
        y = open_store(kind, Path(scratch, "y"), (shape[0], *shape[2:]))
        for row, rng in enumerate(np.random.default_rng(0).spawn(shape[0])):
            draws, truth, _, _ = denoising(rng, fault, 1, shape[1], shape[2:])
            X[row], y[row] = draws[0], truth[0]
        del X, y
        print(f"{kind}: {4 * np.prod(shape) / 1e9:.1f} GB of draws", flush=True)
        subprocess.run([sys.executable, __file__, "capped", scratch, kind], check=True)


def capped(folder, kind):
    # This bounds all private memory, touched or not; a mapped file is the kernel's.
    resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
    try:
        np.empty(10**9, np.uint8)
        sys.exit("This system does not enforce the cap.")
    except MemoryError:
        pass
    X, y = (open_store(kind, Path(folder, name)) for name in "Xy")
    report, took = timed(diagnose, X, y, random_state=0)
    print(f"diagnose, {took:.0f} s: {report.findings[0].effect}", flush=True)
    calibrator, took = timed(FieldCalibrator(random_state=0).fit, X, y)
    print(f"fit, {took:.0f} s: {calibrator.report_}", flush=True)
    out = open_store(kind, Path(folder, "out"), X.shape)
    print(f"transform, {timed(calibrator.transform, X, out=out)[1]:.0f} s")
    exact = denoising(np.random.default_rng(0), "exact", 1, 1, X.shape[2:])[3]
    ratios = np.mean([band_power(out[row], exact) for row in range(-5, 0)], axis=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"power over the right one: {ratios.round(3)}; resident peak {peak:.0f} MiB")


def image_model(name, shape=(24, 36)):
    """Return a Markov field's prior precision, and the response over the noise."""
    steps = [np.diff(np.eye(n), axis=0) for n in shape]
    rows, columns = (step.T @ step for step in steps)
    laplacian = np.kron(rows, np.eye(shape[1])) + np.kron(np.eye(shape[0]), columns)
    pixels = np.eye(len(laplacian))
    if name == "deconvolution":
        blurred = gaussian_filter(
            pixels.reshape(-1, *shape), (0, 1, 1), mode="constant"
        )
        response = blurred.reshape(pixels.shape) / 0.2
    else:
        seen = np.ones(shape, bool)
        seen[6:16, 10:24] = False
        response = pixels[seen.ravel()] / 0.3
    return 0.05 * pixels + laplacian, response, shape


def infer(name, method, rng, n_sims=400, n_draws=40):
    prior, response, shape = image_model(name)

    def normal(precision, *lead):
        root = np.linalg.inv(np.linalg.cholesky(precision))
        return rng.standard_normal((*lead, len(root))) @ root

    y = normal(prior, n_sims)
    data = y @ response.T + rng.standard_normal((n_sims, len(response)))
    precision, pull = prior + response.T @ response, data @ response
    mean = np.linalg.solve(precision, pull.T).T[:, None]
    if method == "exact":
        X = mean + normal(precision, n_sims, n_draws)
    elif method == "mean field":
        X = mean + normal(np.diag(np.diag(precision)), n_sims, n_draws)
    else:  # Independent runs of unadjusted Langevin from 0, stopped early.
        rates, axes = np.linalg.eigh(precision)
        step = 0.5 / rates.max()
        left = (1 - step * rates) ** 100
        variance = 2 * step * (1 - left**2) / (1 - (1 - step * rates) ** 2)
        noise = rng.standard_normal((n_sims, n_draws, len(rates))) * variance**0.5
        X = (mean @ axes * (1 - left) + noise) @ axes.T
    return X.reshape(n_sims, n_draws, *shape), y.reshape(n_sims, *shape)


def real():
    warnings.simplefilter("ignore")  # The reports are printed.
    for name in ("deconvolution", "inpainting"):
        for method in ("exact", "mean field", "Langevin"):
            X, y = infer(name, method, np.random.default_rng(0))
            calibrator = FieldCalibrator(random_state=0).fit(X[:300], y[:300])
            print(f"\n{name}, {method}\n{calibrator.report_}")
            for draws in (X[300:], calibrator.transform(X[300:])):
                report = diagnose(draws, y[300:], random_state=0)
                ratio = report.to_frame("bands").ratio
                print(
                    f"  p {report.pvalue:.2g}; coverage {report.coverage.mean():.1%}; "
                    f"ratio of powers {ratio.min():.2f} to {ratio.max():.2f}; "
                    f"{[(f.kind, f.parameters[0]) for f in report.findings]}"
                )


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (power, repair, pixels, store, capped, real)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
