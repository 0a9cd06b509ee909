"""The calls of a user's simulator and sampler, as they run on a worker."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from traceback import format_exception
from typing import Any, NamedTuple

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence

from skcalib._core.random import draw_seed
from skcalib._core.signatures import signature
from skcalib._core.typing import Array
from skcalib.interop import (
    Coordinates,
    DataSets,
    Structure,
    is_labelled,
    is_ragged,
    layout_of,
    read_data_set,
    read_data_sets,
    read_fit,
    read_fits,
    read_stats,
    stack_data,
)
from skcalib.simulation._data import all_finite, data_bytes, failed_data, freeze, thaw
from skcalib.simulation._process import Lost

_MAX_ROUNDS = 10  # A batch may fail for a reason that no single row has.


class Labelled(NamedTuple):
    """One data set whose simulator labelled it."""

    values: Array
    structure: Structure


@dataclass(frozen=True)
class SamplerLike:
    """A sampler whose fits must be labelled like one that was made before the run."""

    sampler: Callable[..., Any]
    coordinates: Coordinates

    def __call__(self, data: Any, rng: Generator) -> Any:
        return self.sampler(data, rng)


class Midway(NamedTuple):
    """A simulation between its simulator and its sampler, from where it can go on."""

    data: Any  # Frozen; if that could not be done exactly, only their values.
    is_exact: bool
    state: dict[str, Any]  # Of the generator.
    n_spawned: int

    def thawed(self) -> Any:
        return self.data and thaw(self.data)

    def generator(self, seed: int) -> Generator:
        bits = PCG64(SeedSequence(seed, n_children_spawned=self.n_spawned))
        bits.state = self.state  # type: ignore[assignment]
        return Generator(bits)


class Unit(NamedTuple):
    """Consecutive simulations that share a call: one, unless it is vectorized."""

    seeds: list[int]  # One for each simulation; the call gets the first.
    theta: Any  # (n_sims, n_params); a single row as lists, which pickle faster.
    data: list[Array] | None  # From an earlier stage, for a sampler on its own.
    midway: Midway | None = None  # From a run in which only the sampler failed.

    def single(self, row: int) -> "Unit":
        rows = slice(row, row + 1)
        return Unit(self.seeds[rows], self.theta[rows], self.data and self.data[rows])


@dataclass
class Failed:
    """Why a call gave no result; ``fatal`` if its output has the wrong form."""

    stage: str
    message: str
    seed: int
    fatal: bool = False
    whole_batch: bool = False
    cause: BaseException | None = None
    trace: str = ""
    midway: Midway | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Many exceptions do not survive pickling, so a worker sends their text.
        trace = "".join(format_exception(self.cause)) if self.cause else ""
        return {**vars(self), "cause": None, "trace": trace}


@dataclass(frozen=True)
class Stage:
    """Runs a simulator, a sampler or, if neither is vectorized, both on a unit.

    A call returns, for each simulation, ``[data]``, ``[draws]``, ``[data, draws]``
    or a ``Failed``; any sampler statistics follow the draws, and then a tuple of any
    coordinates. It never raises, so finished neighbours are not lost with it.
    """

    simulator: Callable[..., Any] | None
    sampler: Callable[..., Any] | None
    vectorized: bool
    names: tuple[str, ...]
    isolate: bool  # Whether to look for the guilty rows of a batch that raises.

    def __call__(self, unit: Unit, tell: Any = None) -> list[Any]:
        seed, n_sims = unit.seeds[0], len(unit.seeds)
        rng = unit.midway.generator(seed) if unit.midway else Generator(PCG64(seed))
        outputs: list[Any] = []
        stage, reading, halfway = "simulator", False, None
        try:
            # Both functions get copies and their outputs are copied, so they may
            # write to their input or return the same buffer every time.
            if self.simulator is not None:
                theta = unit.theta if self.vectorized else unit.theta[0]
                if unit.midway:
                    data = unit.midway.thawed()
                else:
                    data = self.simulator(np.array(theta), rng)
                reading = True
                sets = self._read_data(data, n_sims)
                outputs.append(_data_outputs(sets))
                if failed := failed_data(sets.values):
                    why = Failed(
                        "simulator", "it returned None, infinity or only NaN", seed
                    )
                    return [
                        why if i in failed else [x] for i, x in enumerate(outputs[0])
                    ]
                if self.sampler is not None:
                    bits: Any = rng.bit_generator
                    halfway = data, sets, bits.state, bits.seed_seq.n_children_spawned
                    if tell is not None:
                        tell(_midway(halfway))
            elif unit.data is not None:
                copies = [np.array(row) for row in unit.data]
                data = stack_data(copies) if self.vectorized else copies[0]
            if self.sampler is not None:
                stage, reading = "sampler", False
                draws = self.sampler(data, rng)
                reading = True
                outputs += self._read_draws(draws, n_sims)
        except (Exception, SystemExit) as error:
            if self.isolate and n_sims > 1:
                is_random = stage == "simulator" and not reading
                is_random &= not isinstance(error, MemoryError)
                return self._row_by_row(unit, tell, _MAX_ROUNDS if is_random else 1)
            message = f"{type(error).__name__}: {error}"
            why = Failed(
                stage, message, seed, reading, True, error, midway=_midway(halfway)
            )
            return [why] * n_sims
        rows = [[output[i] for output in outputs] for i in range(n_sims)]
        if self.sampler is None:
            return rows
        column = int(self.simulator is not None)
        return [_check_draws(row, column, seed, halfway) for row in rows]

    def _row_by_row(self, unit: Unit, tell: Any, n_rounds: int) -> list[Any]:
        """Repeat a failed batch singly, until some row fails again.

        That draws from its law given that it failed. To keep a round without a failure
        would give unlucky data a second chance, and so favour their parameters.
        """
        for k in range(1, n_rounds + 1):
            rows = [self._alone(unit.single(i), tell) for i in range(len(unit.seeds))]
            if any(isinstance(row, Failed) for row in rows):
                break
            seeds = [draw_seed(Generator(PCG64([seed, k]))) for seed in unit.seeds]
            unit = unit._replace(seeds=seeds)
        return rows

    def _alone(self, unit: Unit, tell: Any) -> Any:
        if tell is not None:
            tell(None)  # Each call has its own time.
        return self(unit)[0]

    def lost(self, unit: Unit, lost: Lost) -> list[Any]:
        """Return the outcomes of a call that killed its process or ran out of time."""
        is_sampler = self.simulator is None or lost.progress is not None
        stage = "sampler" if is_sampler else "simulator"
        failed = Failed(
            stage, lost.reason, unit.seeds[0], whole_batch=True, midway=lost.progress
        )
        return [failed] * len(unit.seeds)

    def _read_data(self, data: Any, n_sims: int) -> DataSets:
        """Return (n_sims, ...); the parts of a dict or a tuple are laid end to end."""
        if isinstance(data, str | bytes):  # More likely a message than a data set.
            raise ValueError(f"It returned the text {data!r:.80}, and not data.")
        if not self.vectorized:
            values, structure = read_data_set(data)
            return DataSets(values[None], structure)
        if data is None:
            return DataSets(np.full(n_sims, np.nan))
        if isinstance(data, list):
            data = _without_messages(data)
        is_split = (
            isinstance(data, tuple)
            and not all(map(np.isscalar, data))
            and len({np.shape(part) for part in data}) > 1
        )
        if is_split:
            sets = self._read_data(
                {f"data[{j}]": part for j, part in enumerate(data)}, n_sims
            )
            return sets if is_labelled(data) else DataSets(sets.values)
        sets = read_data_sets(data)
        if sets.values.shape[:1] != (n_sims,):
            raise ValueError(
                f"With vectorized=True it must return one row for each of the {n_sims} "
                f"rows of theta; got shape {sets.values.shape}."
            )
        return sets._replace(values=np.array(sets.values))

    def _read_draws(self, draws: Any, n_sims: int) -> list[Any]:
        """Return the fits, then any sampler statistics, then any coordinates."""
        if draws is None or (isinstance(draws, list) and not draws):
            return [[np.empty((0, len(self.names)))] * n_sims]
        if self.vectorized:
            fits, stats, coordinates = read_fits(draws, layout_of(self.names), n_sims)
            outputs = [deepcopy(fits)] if stats is None else [deepcopy(fits), stats]
        else:
            (fit, coordinates), row = read_fit(draws, self.names), read_stats(draws)
            outputs = [[fit]] if row is None else [[fit], [row]]
        return [*outputs, [coordinates] * n_sims] if coordinates else outputs


def _data_outputs(sets: DataSets) -> Any:
    rows: Any = sets.values
    if rows.dtype == object and not is_ragged(rows):
        rows = [rows[i, ...] for i in range(len(rows))]  # A lone word stays an array.
    if sets.structure is None:
        return rows
    pairs = [(row, sets.structure_of(i)) for i, row in enumerate(rows)]
    return [row if held is None else Labelled(row, held) for row, held in pairs]


def _without_messages(rows: list[Any]) -> list[Any]:
    """Turn the text among a batch's numerical data sets into failed ones."""
    arrays = [row for row in rows if isinstance(row, np.ndarray)]
    if not arrays or arrays[0].dtype.kind not in "biuf":
        return rows
    failed = np.full(arrays[0].shape, np.nan)
    return [failed if isinstance(row, str | bytes) else row for row in rows]


def _midway(halfway: Any) -> Midway | None:
    """Freeze the data only once that is needed, unless the sampler has changed them."""
    if halfway is None:
        return None
    data, sets, state, n_spawned = halfway
    values = sets.values[0, ...]
    if type(data) is np.ndarray and data.dtype.kind in "biufc":
        return Midway(freeze(values), True, state, n_spawned)
    with suppress(TypeError, ValueError):
        if frozen := freeze(data):
            now, structure = read_data_set(data)
            if structure == sets.structure and data_bytes(now) == data_bytes(values):
                return Midway(frozen, True, state, n_spawned)
    return Midway(freeze(values), False, state, n_spawned)


def _check_draws(
    row: list[Array], column: int, seed: int, halfway: Any
) -> list[Array] | Failed:
    if len(row[column]) and all_finite(row[column]):
        return row
    found = "NaN or infinity" if len(row[column]) else "no draws"
    return Failed("sampler", f"it returned {found}", seed, midway=_midway(halfway))


def check_function(
    function: Any, name: str, first: str, settings: Mapping[str, Any] | None = None
) -> None:
    """Refuse a function that cannot take ``(first, rng)`` before the run starts."""
    try:
        signature(function, follow_wrapped=False).bind(None, None, **settings or {})
    except ValueError:  # Compiled functions may have no signature.
        return
    except TypeError as error:
        more = "".join(f", {key}=..." for key in settings or {})
        raise TypeError(
            f"The {name} is called as {name}({first}, rng{more}), with a numpy "
            f"Generator from which it takes all its randomness; {error}."
        ) from None


def check_arguments(function: Any, name: str, *arguments: str) -> None:
    """Refuse any other function that cannot take its arguments, before it is due."""
    try:
        with suppress(ValueError):  # Compiled functions may have no signature.
            signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise TypeError(
            f"{name} must take ({', '.join(arguments)}); {error}."
        ) from None
