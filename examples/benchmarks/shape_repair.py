"""How near `AutoCalibrator` and `DensityCalibrator` come to the exact posterior.

    python shape_repair.py FOLDER laplace [--rows 2000 300 100] [--seeds 1]
    python shape_repair.py FOLDER others  [--rows ...] [--only NAME ...]
    python shape_repair.py FOLDER neural
    python shape_repair.py FOLDER train   [--rows ...] [--only NAME ...]

FOLDER holds shapes.py, whose Laplace approximations and whose C2ST are used, and
posteriors/npe_two_moons_5000.npz and npe_slcp_3000.npz. Each figure is the mean C2ST
against the exact posterior at fresh observations; 0.5 is perfect. Times are CPU times.
"""

import argparse
import runpy
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from _shape_cases import Case, own_cases

from skcalib import AutoCalibrator, DensityCalibrator
from skcalib.inference import NPE
from skcalib.tasks import get_task


def measure(name, seen, new, bounds, c2st, kinds):
    """Print and return the C2ST as the draws came, and after each calibrator."""
    (X, y, data), (draws, observed, exact) = seen, new
    scores, notes = [np.mean(list(map(c2st, draws, exact)))], []
    for kind in kinds:
        start = time.process_time()
        fitted = kind(bounds=bounds, random_state=0).fit(X, y, data=data)
        seconds = time.process_time() - start
        corrected = fitted.transform(draws, data=observed)
        scores.append(np.mean(list(map(c2st, corrected, exact))))
        if kind is AutoCalibrator:
            chosen = " + ".join(fitted.report_.chosen) or "identity"
        else:
            chosen = f"keeps {fitted.kept_share_:.0%}"
        notes.append(f"{chosen}, {seconds:.0f} s")
    figures = " ".join(f"{score:.3f}" for score in scores)
    print(f"{name:20}{len(y):5}  {figures}  {'; '.join(notes)}", flush=True)
    return scores


def run_cases(cases, options, c2st, kinds):
    """Fit to each number of rows, and judge at eight observations."""
    for seed in options.seeds:
        scores = {n: [] for n in options.rows}
        for name, case in cases.items():
            if options.only and name not in options.only:
                continue
            rng = np.random.default_rng(seed)
            seen = case.make(rng, 2000, 200)
            draws, _, observed = case.make(rng, 8, 2000)
            new = draws, observed, [case.exact(x, rng, 2000) for x in observed]
            for n in options.rows:
                part = [values[:n] for values in seen]
                scores[n].append(measure(name, part, new, case.bounds, c2st, kinds))
        for n, values in scores.items():
            worst = np.max(np.array(values).T[1:] - np.array(values).T[0], axis=1)
            mean = np.mean(values, axis=0).round(3)
            print(f"seed {seed}, {n} rows: mean {mean}, worst change {worst.round(3)}")


def run_neural(folder, c2st, kinds):
    """Hold out the last rows of each file; judge there and at its observation."""
    files = {"two_moons": ("5000", 1, 20), "slcp": ("3000", 3, 8)}
    for name, (budget, limit, n_new) in files.items():
        file, task = (
            np.load(folder / f"posteriors/npe_{name}_{budget}.npz"),
            get_task(name),
        )
        X, y, data = (file[key] for key in ("samples", "theta", "x"))
        exact = partial(task.reference_posterior, random_state=0)
        at = data[-n_new:]
        held_out = X[-n_new:], at, [exact(x, n_draws=X.shape[1]) for x in at]
        at = file["x_obs"][None]
        own = file["samples_obs"][None, :4000], at, [exact(at[0], n_draws=4000)]
        for n in (len(y) - n_new, 100):
            for label, new in (("held out", held_out), ("observed", own)):
                seen, bounds = (X[:n], y[:n], data[:n]), [(-limit, limit)] * y.shape[1]
                measure(f"{name}, {label}", seen, new, bounds, c2st, kinds)


def run_train(cases, options, c2st):
    """Spend the same simulations on repair, on a network, or on some of each."""
    print("case, rows, Laplace, Laplace repaired, NPE, NPE on 3/4 and repair on 1/4")
    for name, case in cases.items():
        if options.only and name not in options.only:
            continue
        rng = np.random.default_rng(options.seeds[0])
        X, y, data = case.make(rng, 2000, 200)
        draws, _, observed = case.make(rng, 8, 2000)
        exact = [case.exact(x, rng, 2000) for x in observed]
        for n in options.rows:
            auto, split = AutoCalibrator(random_state=0), 3 * n // 4
            auto.fit(X[:n], y[:n], data=data[:n])
            results = [draws, auto.transform(draws, data=observed)]
            for size in (n, split):
                network = NPE(n_draws=2000, random_state=0).fit(data[:size], y[:size])
                results.append(network.transform(observed))
            rest = network.set_params(n_draws=200).transform(data[split:n])
            auto.fit(rest, y[split:n], data=data[split:n])
            results[-1] = auto.transform(results[-1], data=observed)
            scores = [np.mean(list(map(c2st, result, exact))) for result in results]
            print(f"{name:20}{n:5} ", *(f"{s:.3f}" for s in scores), flush=True)


def main():
    """Run one part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["laplace", "others", "neural", "train"])
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 300, 100])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--kinds", nargs="+", default=["auto", "density"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    shapes = runpy.run_path(str(options.folder / "shapes.py"))
    kinds = {"auto": AutoCalibrator, "density": DensityCalibrator}
    if options.part != "train":
        print("case, rows, uncorrected,", ", ".join(options.kinds))

    def c2st(*samples):
        # It needs two columns, so a single parameter gets one of noise beside it.
        rng = np.random.default_rng(0)
        n_more = max(0, 2 - samples[0].shape[1])
        return shapes["c2st"](
            *(np.c_[s, rng.normal(size=(len(s), n_more))] for s in samples)
        )

    settings = c2st, [kinds[name] for name in options.kinds]
    if options.part == "neural":
        run_neural(options.folder, *settings)
    elif options.part == "others":
        run_cases(own_cases(), options, *settings)
    else:
        cases = {
            name: Case(partial(shapes["make"], name), partial(shapes["exact"], name))
            for name in shapes["MODELS"]
        }
        if options.part == "train":
            run_train(cases, options, c2st)
        else:
            run_cases(cases, options, *settings)


if __name__ == "__main__":
    main()
