"""Train the networks of one coordinate by the log score, one for each fold."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from skcalib._core.extras import import_extra
from skcalib._core.limits import tick
from skcalib._core.typing import Array
from skcalib._core.weights import effective_size
from skcalib.calibration._acceptance import N_FOLDS, estimate
from skcalib.calibration._density.network import (
    ANCHORS,
    CONDITIONAL,
    MARGINAL,
    Weights,
    initial_weights,
    log_density,
    mixture,
    plain_weights,
)

_BATCH, _RATE, _DECAY, _AVERAGING = 128, 0.015, 0.02, 0.025
_LASSO = 0.25  # Over the root of the number of rows; it removes useless inputs.
_PATIENCE, _SMALL_GAIN = 4, 0.005
_MAX_RESIDUAL = 1e6  # Its square must stay finite in single precision.


class Examples(NamedTuple):
    """What the networks of one coordinate learn from, a row for each simulation."""

    inputs: Array
    levers: Array
    residuals: Array
    log_widths: Array


@contextmanager
def _one_thread(torch: Any) -> Iterator[None]:
    """Threads slow such small products, and their number would change the result."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def train(
    examples: Examples,
    weight: Array,
    fold: Array,
    rng: np.random.Generator,
    max_checks: int = 60,
) -> Weights:
    """Return networks of which the k-th has not seen fold k.

    Each is a running average of Adam's steps. It stops where the other networks did
    best on their own folds, so that its score on its fold is not flattered.
    """
    torch = import_extra("torch", extra="torch")
    residuals = examples.residuals.clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
    table = [
        torch.from_numpy(column.astype(np.float32))
        for column in examples._replace(residuals=residuals)
    ]
    n_rows, n_inputs = examples.inputs.shape
    start = initial_weights(N_FOLDS, n_inputs, rng)
    now = Weights(*(torch.from_numpy(w).requires_grad_() for w in start))
    average, best = (Weights(*(w.detach().clone() for w in now)) for _ in range(2))
    optimiser = torch.optim.AdamW(
        [
            # Adam moves every weight alike, so many inputs would add up to noise.
            {"params": [now.first], "lr": _RATE * min(1, (16 / n_inputs) ** 0.5)},
            {"params": [now.second, now.last]},
            {"params": [*now[1::2], now.slopes], "weight_decay": 0},
        ],
        lr=_RATE,
        betas=(0.9, 0.99),
        weight_decay=_DECAY,
        fused=True,
    )
    lasso = _LASSO / np.sqrt(effective_size(weight))

    def scores(weights: Weights, rows: Array) -> Any:
        index = torch.from_numpy(rows.ravel())
        inputs, levers, residuals, log_widths = (
            column.index_select(0, index).view(*rows.shape, -1) for column in table
        )
        law = mixture(weights, inputs @ weights.first, levers, torch)
        return log_density(law, residuals, log_widths, torch)

    def step(rows: Array) -> None:
        optimiser.zero_grad()
        sizes = (now.first.square().sum(2) + 1e-6).sqrt()
        (lasso * sizes.sum() - scores(now, rows).mean(1).sum()).backward()
        # Each network is clipped alone, or one would learn of the rows of another.
        norms: Any = sum(w.grad.square().sum((1, 2), keepdim=True) for w in now)
        for w in now:
            w.grad /= norms.clamp(min=1).sqrt()
        optimiser.step()
        for mean, w in zip(average, now, strict=True):
            mean.lerp_(w.detach(), _AVERAGING)

    is_held = fold == np.arange(N_FOLDS)[:, None]
    held = np.argsort(~is_held, axis=1, kind="stable")[:, : is_held.sum(axis=1).max()]
    held_weight = np.take_along_axis(is_held * weight, held, axis=1)
    chances = [p / p.sum() for p in ~is_held * weight]
    n_steps = int(np.clip(n_rows // 100, 25, 100))  # Between checks.
    record, level, last_gain = np.full(N_FOLDS, -np.inf), -np.inf, 0
    with _one_thread(torch):
        for check in range(max_checks):
            tick()
            sums = np.sum(scores(average, held).numpy() * held_weight, axis=1)
            of_others = sums.sum() - sums
            if (gains := of_others > record).any():
                record = np.where(gains, of_others, record)
                for kept, w in zip(best, average, strict=True):
                    kept.numpy()[gains] = w.numpy()[gains]
            if sums.sum() > level + _SMALL_GAIN:
                level, last_gain = sums.sum(), check
            if check >= min(1.3 * last_gain + _PATIENCE, max_checks - 1):
                break
            batches = [rng.choice(n_rows, (n_steps, _BATCH), p=p) for p in chances]
            for rows in np.stack(batches, axis=1):
                step(rows)
        learned = scores(best, held).numpy()
    found = Weights(*(w.numpy() for w in best))
    return _unless_no_gain(
        found, learned.ravel(), examples, held.ravel(), held_weight.ravel()
    )


def _unless_no_gain(
    networks: Weights, scores: Array, examples: Examples, rows: Array, weight: Array
) -> Weights:
    """Return the draws' own normal law if the networks' held-out scores are no better.

    Each network adds a little noise, which among many right coordinates adds up.
    """
    plain = {}
    for anchor in (CONDITIONAL, MARGINAL):
        k = list(ANCHORS).index(anchor)
        standard = examples.residuals[rows, k].clip(-_MAX_RESIDUAL, _MAX_RESIDUAL)
        plain[anchor] = norm.logpdf(standard) - examples.log_widths[rows, k]
    best = max(plain, key=lambda anchor: weight @ plain[anchor])
    # One far truth would give any gain a standard error of its own size.
    gain = estimate(np.minimum(scores - plain[best], 10), weight)
    return networks if gain.value > gain.error else plain_weights(networks, best)
