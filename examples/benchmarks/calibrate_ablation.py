"""Take out each step of ``calibrate(weights="auto")`` in turn.

    python examples/benchmarks/calibrate_ablation.py [--replications 10] [step ...]

A cell is the root mean square error of the corrected means and sds, in exact posterior
sds, on a model of calibrate_observation.py.
"""

import argparse
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from calibrate_observation import errors, models, run

from skcalib.calibration._calibrate import steering, trend

MODELS = [
    "curve + 2",
    "plateau",
    "radial, 10-D",
    "width",
    "breakdown",
    "informative, 5-D",
    "far",
    "bioassay, 400",
]


def without_terms(which):
    """Zero the columns of `curved_terms` that ``which(n_params, n_features)`` gives."""

    def terms(offsets, log_widths, data):
        found, n_params = trend.curved_terms(offsets, log_widths, data), len(offsets.T)
        found.values[:, which(n_params, n_params + len(data.T))] = 0
        return found

    return patch.object(steering, "curved_terms", terms)


WITHOUT = {
    "nothing": nullcontext(),
    "importance ratio": patch.object(
        steering, "stabilized", lambda r: np.zeros(len(r))
    ),
    "row totals": patch.object(
        steering, "stabilized", lambda r: np.where(np.isfinite(r), -r, -np.inf)[:, 0]
    ),
    "pilot correction": patch.object(
        steering.Steering, "_pilot", lambda self, draws, *_: draws
    ),
    "tempering": patch.object(steering, "_tempered", lambda new, base, _: new + base),
    "kernel on widths": patch.object(steering, "_BANDWIDTH", np.inf),
    "trend in bias": patch.object(trend, "_BIAS_EVIDENCE", 1e9),
    "curved terms": patch.object(
        steering, "curved_terms", lambda offsets, *_: trend.linear_terms(offsets)
    ),
    "local terms": without_terms(lambda d, k: slice(d + 2 * k, d + 4 * k)),
    "distances": without_terms(lambda d, k: slice(d + 4 * k, None)),
    "trend in width": patch.multiple(
        trend, _WIDTH_EVIDENCE=1e9, _OWN_WIDTH_EVIDENCE=1e9
    ),
}


def error(model, n_replications):
    runs = [errors(run(model, i).draws, model) for i in range(n_replications)]
    bias, ratio, _ = np.swapaxes(runs, 0, 1)
    return np.sqrt(np.mean(bias**2 + (ratio - 1) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*")
    parser.add_argument("--replications", type=int, default=10)
    arguments, cases = parser.parse_args(), models()
    warnings.simplefilter("ignore", UserWarning)  # Poor settings are the point.
    print(f"| without | {' | '.join(MODELS)} |\n|{'---|' * (len(MODELS) + 1)}")
    for step in arguments.steps or WITHOUT:
        with WITHOUT[step]:
            cells = [error(cases[name], arguments.replications) for name in MODELS]
        print(f"| {step} | {' | '.join(f'{cell:.2f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
