"""What is known of a simulation that failed."""

from collections.abc import Sequence
from dataclasses import dataclass

from skcalib._core.notes import warn

ON_ERROR = ("raise", "record")


@dataclass(frozen=True)
class Failure:
    """A simulation that raised an exception, or gave NaN or infinity.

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
    """

    index: int
    theta: tuple[float, ...]
    seed: int | None
    stage: str
    message: str


class SimulationError(RuntimeError):
    """Raised by ``simulate`` when a simulation fails and ``on_error="raise"``.

    Attributes
    ----------
    theta : ndarray of shape (n_params,) or (batch_size, n_params)
        The parameters of the call that failed.
    seed : int
        ``numpy.random.default_rng(seed)`` is the generator that it got.
    """

    theta: object
    seed: int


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
    warn(
        f"{len(failures)} of {n_total} simulations failed and were dropped from every "
        "array; see .failures. If failing depends on the parameters and not on the "
        "data alone, this filtering biases a calibration test. The first was "
        f"{example}",
        stacklevel=stacklevel,
    )
