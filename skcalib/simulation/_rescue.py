"""Hand over what a run had finished with the error that ends it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np

from skcalib._core.notes import silenced
from skcalib.simulation._run import Run
from skcalib.simulation._simulations import Simulations

_N_NAMED = 3
_KEPT = (
    "What had finished is in this error's .simulations and .unfitted (at a prompt, see "
    "sys.last_value); slow simulations are under-represented there. With checkpoint=, "
    "a run can be resumed."
)


@contextmanager
def rescuing(started: Sequence[Any]) -> Iterator[None]:
    """Give any error the tables of the experiments that have started by then."""
    try:
        yield
    except BaseException as error:
        with suppress(Exception), silenced():  # The error itself matters more.
            _rescue(error, started)
        raise


def _rescue(error: BaseException, started: Sequence[Any]) -> None:
    tables: dict[str, list[Simulations]] = {"simulations": [], "unfitted": []}
    for running in started:
        run = running.run
        has_data = run.outputs.get("data", {}).keys()
        finished = run.outputs.get("draws" if running.plan.sampler else "data", {})
        failures = running.failures(len(run.theta))
        parts = [sorted(finished), sorted(has_data - finished.keys())]
        for held, rows in zip(tables.values(), parts, strict=True):
            held += [running.rows(rows, failures)] if rows else []
    for name, held in tables.items():
        joined = Simulations.concatenate(held) if len(held) > 1 else None
        setattr(error, name, held[0] if len(held) == 1 else joined)
    is_unsaved = any(tables.values()) and started[0].run.pieces.folder is None
    is_interrupt = isinstance(error, KeyboardInterrupt) and started
    for note in [is_interrupt and _under_way(started[-1].run), is_unsaved and _KEPT]:
        if isinstance(note, str) and note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def _under_way(run: Run) -> str | None:
    """Name the earliest unfinished simulations, among which is any that hangs."""
    for name, column in [("simulator", "data"), ("sampler", "draws")]:
        rows = (
            i
            for i in range(run.reached.get(name, 0))
            if i not in run.outputs[column] and i not in run.failures
        )
        if first := list(islice(rows, _N_NAMED)):
            seeds = run.seeds(name)
            lines = [
                f"  simulation {i}, theta={np.array2string(run.theta[i], threshold=9)}"
                f", seed={seeds[i]}"
                for i in first
            ]
            advice = "To give up on calls that hang, pass timeout=."
            return "\n".join(["The earliest that had not finished:", *lines, advice])
    return None
