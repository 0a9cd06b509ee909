"""Recognise quantiles and class probabilities that were passed as draws."""

import numpy as np
from scipy.special import betaincinv, logit

from skcalib._core.notes import warn
from skcalib._core.typing import Array

_MIN_ROWS, _MAX_ROWS = 20, 500
_MANY_DRAWS = 50  # From here on, reading quantiles as draws changes little.
_QUANTILES = "If these are quantiles, convert them with as_draws(X, y, levels=[...])."


def check_are_draws(draws: Array, theta: Array, *, refuse: bool = True) -> None:
    """Refuse, or only warn of, summaries in place of (n_sims, n_draws, n_params)."""
    if len(draws) < _MIN_ROWS or draws.shape[1] < 2:
        return
    step = -(-len(draws) // _MAX_ROWS)
    found = _as_probabilities(draws[::step]) or _as_quantiles(
        draws[::step], theta[::step]
    )
    text, is_sure = found or ("", False)
    if is_sure and refuse:
        raise ValueError(text)
    if text:
        warn(text, stacklevel=4)


def _as_probabilities(draws: Array) -> tuple[str, bool] | None:
    values = draws[..., 0]
    if draws.shape[2] > 1 or values.min() < 0 or not np.ptp(values):
        return None
    # They may have been rounded to two decimals.
    slack = min(0.005 * values.shape[1] + 1e-9, 0.03)
    if np.abs(values.sum(axis=1) - 1).max() > slack or values.std(axis=0).max() < slack:
        return None
    return (
        "Each row of X sums to 1, as class probabilities do and draws do not. Check "
        "and correct probabilities with sklearn.calibration, or draw labels from them.",
        True,
    )


def _as_quantiles(draws: Array, theta: Array) -> tuple[str, bool] | None:
    n_draws = draws.shape[1]
    lag = max(1, (n_draws - 1) // 4)
    # Quantiles that were fitted one by one may cross their neighbours.
    direction = _direction(draws[..., 0], lag)
    if not direction or any(
        _direction(draws[..., j], lag) == -direction or _is_mixed(draws[..., j], lag)
        for j in range(1, min(draws.shape[2], 20))
    ):
        return None
    values = direction * draws[..., 0].astype(np.float64)
    if np.any(np.diff(values) < 0):
        # A chain on its way to the truth deserves its verdict; quantiles surround it.
        truth = direction * theta[:, 0]
        return (
            "The columns of X are nearly in order in every row, unlike draws from a "
            f"posterior. {_QUANTILES} A chain like this is still drifting.",
            bool(np.mean((values[:, 0] < truth) & (truth < values[:, -1])) > 0.5),
        )
    if any(_is_too_even(values, step) for step in {1, lag}):
        return (
            "Each row of X is in order, and more evenly spaced than sorted draws can "
            f"be. {_QUANTILES}",
            bool(np.ptp(values, axis=0).any()),  # One grid for all predicts nothing.
        )
    if n_draws >= _MANY_DRAWS:
        return None
    return (
        f"Each row of X is in order, and is read as {n_draws} random draws. "
        f"{_QUANTILES} Otherwise the result is wrong.",
        False,
    )


def _direction(values: Array, lag: int) -> int:
    """Return 1 if rows nearly always rise over a lag, -1 if they fall, or else 0."""
    steps = values[:, lag:] - values[:, :-lag]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    is_sure = rises + falls >= max(steps.size / 5, _MIN_ROWS)
    if not is_sure or min(rises, falls) > 0.05 * (rises + falls) - 1:
        return 0
    return 1 if rises > falls else -1


def _is_mixed(values: Array, lag: int) -> bool:
    return bool(np.ptp(values, axis=1).any()) and not _direction(values, lag)


def _is_too_even(ordered: Array, step: int) -> bool:
    """Tell whether the ratios of neighbouring gaps vary too little between rows.

    Gaps between sorted independent draws are locally exponential (Pyke, 1965), so the
    share of one in two neighbours, each ``step`` wide, is about Beta(step, step).
    """
    if ordered.shape[1] <= 2 * step or np.mean(np.diff(ordered) == 0) > 0.1:
        return False
    gaps = np.diff(ordered[:, ::step])
    logs = np.log(gaps + 1e-9 * gaps.mean())
    low, high = np.quantile(np.diff(logs), [0.1, 0.9], axis=0)
    expected = 2 * logit(betaincinv(step, step, 0.9))
    return bool(np.median(high - low) < 0.4 * expected)
