"""What is known of a simulation that failed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from skcalib._core.notes import warn
from skcalib._core.text import printable_lines

ON_ERROR = ("raise", "record")


@dataclass(frozen=True)
class Failure:
    """A simulation that raised, exited, crashed, ran out of time or gave no numbers.

    Attributes
    ----------
    index : int
        Its position among all that were attempted, counting from 0.
    theta : tuple of float
        Its parameters.
    seed : int or None
        ``numpy.random.default_rng(seed)`` is the generator that the simulator got and,
        unless either is vectorized, passed on to the sampler. None for a simulation
        made elsewhere.
    stage : {"simulator", "sampler"}
        The function that failed.
    message : str
        The exception's type and text, or what was wrong with the output.
    data : data set or None
        If the sampler failed, the data that it was given: as they came if they were
        arrays, numbers, or dicts, lists or tuples of them, and else as an array.
    """

    index: int
    theta: tuple[float, ...]
    seed: int | None
    stage: str
    message: str
    data: Any = field(default=None, compare=False, repr=False)


class SimulationError(RuntimeError):
    """Raised by ``simulate`` when a simulation fails and ``on_error="raise"``.

    Attributes
    ----------
    theta : ndarray of shape (n_params,) or (batch_size, n_params)
        The parameters of the call that failed.
    seed : int
        ``numpy.random.default_rng(seed)`` is the generator that it got.
    simulations : Simulations or None
        Those that had finished. Any error that ends a run has this, Ctrl-C included.
    unfitted : Simulations or None
        Those that had their data, and no draws yet.
    """

    theta: object
    seed: int
    simulations: Any = None
    unfitted: Any = None


class UnusableOutput(SimulationError, ValueError):
    """A simulator or a sampler returned something of the wrong form."""


def dropped(n_failed: int, n_total: int) -> str:
    """Say what it means that simulations were left out."""
    return (
        f"{n_failed} of {n_total} simulations failed and were dropped into .failures. "
        "If failing depends on the parameters, as crashes and timeouts often do, the "
        "rest follow another prior than yours. Unless it depends on the data alone, "
        "that biases a calibration test, a correction and a trained posterior."
    )


def report_failures(
    failures: Sequence[Failure], n_total: int, *, stacklevel: int = 3
) -> None:
    """Warn that simulations were dropped, or raise if none is left."""
    if not failures:
        return
    first = failures[0]
    example = f"simulation {first.index}, in the {first.stage}: {first.message}"
    if len(failures) == n_total:
        raise SimulationError(f"All {n_total} simulations failed. The first: {example}")
    text = f"{dropped(len(failures), n_total)} The first was {example}"
    warn(printable_lines(text), stacklevel=stacklevel)
