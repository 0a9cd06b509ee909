"""Checks of scalar arguments."""

from collections.abc import Collection
from math import ceil, inf
from numbers import Integral, Real
from typing import Any

from skcalib._core.limits import Limit

# The most numbers in a data set that the conditional family takes; advice obeys it too.
MAX_CONDITIONAL_DATA = 2000
CONDITIONAL_DATA = Limit(
    MAX_CONDITIONAL_DATA,
    "numbers for each data set",
    "Pass summaries of the data as data=.",
)


def check_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Return ``value`` if it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise ValueError(
            f"{name} must be an integer of at least {minimum}; got {value!r}."
        )
    return int(value)


def check_number(
    value: Any, name: str, low: float = -inf, high: float = inf, *, ends: str = "()"
) -> float:
    """Return ``value`` if it lies in an interval; ``ends`` is "()", "[)" and so on."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return number
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{ends[1]}; "
        f"got {value!r}."
    )


def check_option(value: Any, name: str, options: Collection[str]) -> str:
    """Return ``value`` if it is one of the strings in ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")
    return value


def check_alpha(alpha: Any) -> float:
    """Return a valid significance level."""
    return check_number(alpha, "alpha", 0, 1)


def check_n_resamples(n_resamples: Any, alpha: float) -> int:
    """Return a number of resamples whose smallest p-value can reach ``alpha``.

    ``"auto"`` is 999, or more when ``alpha`` is small, so that the critical value
    rests on at least ten resamples.
    """
    if isinstance(n_resamples, str):
        check_option(n_resamples, "n_resamples", ["auto"])
        return max(999, ceil(10 / alpha) - 1)
    n_resamples = check_count(n_resamples, "n_resamples")
    if 1 / (n_resamples + 1) > alpha:
        raise ValueError(
            f"With n_resamples={n_resamples} the p-value is at least "
            f"{1 / (n_resamples + 1):.3g}, so the test could never reject at "
            f"alpha={alpha:g}. Use n_resamples={ceil(1 / alpha) - 1} or more."
        )
    return n_resamples
