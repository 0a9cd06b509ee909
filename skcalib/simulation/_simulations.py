"""A table of simulations, one to a row."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import softmax

from skcalib._core.draws.sampler_stats import STATS, stats_of, with_stats
from skcalib._core.notes import warn
from skcalib._core.settings import check_option
from skcalib._core.storage import FilePath, read_archive, write_archive
from skcalib._core.typing import Array
from skcalib._core.validation import (
    check_finite,
    check_log_values,
    check_names,
    check_rows,
    check_sample_weight,
)
from skcalib.interop import (
    Coordinates,
    Fits,
    Pairing,
    Source,
    Structure,
    agree,
    arrange,
    is_labelled,
    is_ragged,
    read_truth,
    stack_data,
    stack_fits,
    stored_coordinates,
    take_coordinates,
)
from skcalib.simulation._data import bad_rows, failed_data, freeze, thaw
from skcalib.simulation._failures import ON_ERROR, Failure, report_failures

_COLUMNS = ("theta", "data", "draws", "sample_weight", "log_ratio", "log_likelihood")


class Simulations:
    """Parameters, the data simulated from them, and posterior draws given those data.

    ``simulate`` returns one. Build one yourself from simulations made elsewhere, and
    join tables with ``+``. ``len`` counts the rows, and a slice, a mask or a list of
    rows selects some.

    Parameters
    ----------
    theta : array-like of shape (n_sims, n_params), DataFrame or dict
        The parameters that generated each simulation.
    data : array-like of shape (n_sims, ...), default=None
        The simulated data, in any container that `diagnose` takes. A dict's values are
        stored end to end, and text in an array of objects.
    draws : array-like of shape (n_sims, n_draws, n_params), default=None
        Posterior draws, in any container that ``as_draws`` takes without ``axes``.
    parameter_names : sequence of str, default=None
        Names for the columns of theta, if it has none.
    sample_weight : array-like of shape (n_sims,), default=None
        Prior over proposal, if theta came from a proposal.
    log_ratio : array-like of shape (n_sims, n_draws + 1), default=None
        The log of proposal over prior at theta, then at each draw.
    on_error : {"raise", "record"}, default="raise"
        Whether a failed row raises an error, or is dropped from every array and listed
        in ``failures``. Its draws hold NaN or infinity, or its data hold infinity or
        nothing but NaN. Other NaN in the data are missing values.

    Attributes
    ----------
    theta, data, draws, sample_weight, log_ratio : ndarray or None
        As above. Data sets of unequal shape are held in a 1-D array of objects.
    log_likelihood : ndarray of shape (n_sims, n_draws + 1) or None
        From a model: the joint log likelihood at theta, then at each draw.
    data_names : list of str or None
        The name of each entry of a flattened data set, if the data came with names.
    parameter_names : list of str
        One name for each column of theta.
    failures : list of Failure
        The simulations that were dropped.

    Examples
    --------
    >>> sims = Simulations({"mu": [0.1, 0.4]}, data=[[0.3], [0.2]])
    >>> len(sims + Simulations({"mu": [0.7]}, data=[[0.9]]))
    3
    """

    theta: Array
    data: Any
    draws: Any
    sample_weight: Array | None
    log_ratio: Array | None
    parameter_names: list[str]
    failures: list[Failure]
    log_likelihood: Array | None = None
    _structure: Structure | None = None  # The labels in the first data set.
    _coordinates: Coordinates = ()  # The labels that the fits gave the parameters.

    def __init__(
        self,
        theta: Any,
        data: Any = None,
        draws: Any = None,
        *,
        parameter_names: Sequence[str] | None = None,
        sample_weight: Any = None,
        log_ratio: Any = None,
        on_error: str = "raise",
    ) -> None:
        check_option(on_error, "on_error", ON_ERROR)
        self.theta, layout, labels = read_truth(theta, parameter_names)
        check_finite(self.theta, "theta")
        n_sims, n_params = self.theta.shape
        self.parameter_names = check_names(None, layout.names, n_params)
        pairing, fits, stats = Pairing(labels, "theta"), None, None
        source = Source(Fits(np.empty(0), ("sim", "draw")), layout, pairing)
        if draws is not None:
            source.fits = Fits.of(draws, layout.wanted, n_sims).pair(pairing)
            pairing.may_move = source.fits.labels is not None
            fits, stats = source.fits.read_unweighted(layout, n_sims)
        self._coordinates = source.fits.coordinates
        self.data = None
        if data is not None:
            sets = source.data(data, n_sims)
            self.data, self._structure = sets.values, sets.structure
        sample_weight = source.rows(sample_weight, "sample_weight", n_sims)
        if log_ratio is not None and (is_labelled(log_ratio) or is_labelled(draws)):
            log_ratio = np.array(source.beside(log_ratio, "log_ratio", n_sims))[..., 0]
        self.failures = self._find_failures(fits, on_error)
        report_failures(self.failures, n_sims)
        kept: Any = slice(None)
        if self.failures:
            kept = np.delete(np.arange(n_sims), [f.index for f in self.failures])
        self.theta = self.theta[kept]
        self.data = None if self.data is None else self.data[kept]
        if isinstance(fits, list):
            self.draws = stack_fits([fits[i] for i in np.arange(n_sims)[kept]])
        else:
            self.draws = None if fits is None else fits[kept]
        if stats is not None:
            self.draws = with_stats(self.draws, stats[kept])
        self.sample_weight = self.log_ratio = None
        if sample_weight is not None:
            weight = check_rows(sample_weight, "sample_weight", n_sims)[kept]
            self.sample_weight = check_sample_weight(weight, len(self))
        if log_ratio is not None:
            ratio = check_rows(log_ratio, "log_ratio", n_sims)[kept]
            width = 1 if self.draws is None else self.draws.shape[1] + 1
            self.log_ratio = check_log_values(ratio, "log_ratio", (len(self), width))

    def _find_failures(self, fits: Any, on_error: str) -> list[Failure]:
        failures = {}
        for message, rows, find, stage in [
            ("NaN or infinity in the draws", fits, bad_rows, "sampler"),
            ("NaN or infinity in the data", self.data, failed_data, "simulator"),
        ]:
            for i in [] if rows is None else find(rows):
                if on_error == "raise":
                    raise ValueError(
                        f"There is {message} of simulation {i} (counting from 0). Pass "
                        'on_error="record" to drop failed simulations from every array.'
                    )
                theta = tuple(self.theta[i].tolist())
                data = None
                if stage == "sampler" and self.data is not None:
                    data = np.array(self.data[i])
                failures[i] = Failure(i, theta, None, stage, message, data)
        return [failures[i] for i in sorted(failures)]

    @classmethod
    def _assemble(
        cls,
        names: list[str],
        failures: list[Failure],
        structure: Structure | None,
        coordinates: Coordinates,
        **columns: Any,
    ) -> "Simulations":
        """Build a table from arrays that have been checked already."""
        sims = cls.__new__(cls)
        vars(sims).update({name: columns.get(name) for name in _COLUMNS})
        sims.parameter_names, sims.failures = list(names), failures
        sims._structure, sims._coordinates = structure, coordinates
        return sims

    def _columns(self) -> dict[str, Array]:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return {name: values for name, values in columns.items() if values is not None}

    @property
    def data_names(self) -> list[str] | None:
        """The name of each entry of a flattened data set, if they came with names."""
        if (
            self._structure is None
            or not self._structure.has_names
            or is_ragged(self.data)
        ):
            return None
        return self._structure.entry_names()

    @property
    def quantities(self) -> dict[str, tuple[Array, Array]] | None:
        """Any log likelihood, as `diagnose` takes it in ``quantities=``."""
        if (values := self.log_likelihood) is None:
            return None
        return {"log likelihood": (values[:, 1:], values[:, 0])}

    @property
    def sampler_stats(self) -> dict[str, Array]:
        """What the sampler said of each fit: arrays (n_sims,), with NaN if unknown.

        Those of "n_chains", "divergences", "max_depth_hits" and "bfmi" that any fit
        gave. ``draws`` carries them to `diagnose`.
        """
        columns = zip(STATS, stats_of(self.draws, len(self)).T, strict=True)
        return {name: v.copy() for name, v in columns if not np.isnan(v).all()}

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Any) -> "Simulations":
        if isinstance(rows, str):
            raise TypeError(f"Brackets select rows; for an array, use sims.{rows}.")
        if isinstance(rows, int | np.integer):
            rows = [rows]
        columns = {name: values[rows] for name, values in self._columns().items()}
        return self._assemble(
            self.parameter_names,
            list(self.failures),
            self._structure,
            self._coordinates,
            **columns,
        )

    def __add__(self, other: "Simulations") -> "Simulations":
        if not isinstance(other, Simulations):
            return NotImplemented
        return self.concatenate([self, other])

    def __repr__(self) -> str:
        shapes = [f"{name}: {values.shape}" for name, values in self._columns().items()]
        return f"<Simulations {', '.join(shapes)}, failures: {len(self.failures)}>"

    @classmethod
    def concatenate(cls, tables: Iterable["Simulations"]) -> "Simulations":
        """Join tables of the same model, matching their parameters by name.

        Fits of unequal length are treated as in `as_draws`, with a warning. If only
        some tables have weights, the others are taken to come from the prior.

        Parameters
        ----------
        tables : iterable of Simulations
            The tables, in order.

        Returns
        -------
        sims : Simulations
            All their rows.
        """
        return _join(list(tables))

    def save(self, path: FilePath) -> None:
        """Write the table to one file, which holds no pickle.

        Parameters
        ----------
        path : str or path-like
            The file's exact name. It is replaced only once the new one is complete.
        """
        content: dict[str, Any] = self._columns()
        if self.data is not None and is_ragged(self.data):
            content["data"] = list(self.data)
        content["parameter_names"] = self.parameter_names
        content["failures"] = [
            {name: value for name, value in vars(failure).items() if name != "data"}
            for failure in self.failures
        ]
        if any(unfitted := [freeze(failure.data) for failure in self.failures]):
            content["failure_data"] = unfitted
        if stats := self.sampler_stats:
            content["sampler_stats"] = stats
        if self._structure is not None:
            content["data_structure"] = self._structure
        if self._coordinates:
            content["coordinates"] = self._coordinates
        has_text = self.data is not None and any(
            np.asarray(row).dtype.kind in "OU" for row in self.data
        )
        is_plain = not (stats or self._structure or self._coordinates or has_text)
        is_plain &= self.log_likelihood is None
        version = 3 if "failure_data" in content else 1 if is_plain else 2
        write_archive(path, "Simulations", content, version=version)

    @classmethod
    def load(cls, path: FilePath) -> "Simulations":
        """Read a file that ``save`` wrote; no code in it can run.

        Parameters
        ----------
        path : str or path-like
            The file.

        Returns
        -------
        sims : Simulations
            The table.
        """
        with read_archive(path, "Simulations") as content:
            failures = [Failure(**failure) for failure in content.pop("failures")]
            for k, frozen in enumerate(content.pop("failure_data", [])):
                failures[k] = replace(failures[k], data=frozen and thaw(frozen))
            names = content.pop("parameter_names")
            if isinstance(content.get("data"), list):
                content["data"] = np.fromiter(content["data"], object)
            stats = content.pop("sampler_stats", None)
            structure = Structure.of(content.pop("data_structure", None))
            known = stored_coordinates(content.pop("coordinates", None), len(names))
            if "data" in content and content["data"].dtype.kind == "U":
                content["data"] = content["data"].astype(object)
            _check_stored(content, len(names))
            if stats:
                unknown = np.full(len(content["theta"]), np.nan)
                table = np.column_stack(
                    [unknown, *(stats.get(k, unknown) for k in STATS)]
                )
                content["draws"] = with_stats(content["draws"], table[:, 1:])
            return cls._assemble(names, failures, structure, known, **content)


def _check_stored(columns: dict[str, Array], n_params: int) -> None:
    """Check shapes alone, so that whatever ``save`` wrote opens as it was."""
    n_sims = len(columns["theta"])
    n_draws = columns["draws"].shape[1] if "draws" in columns else 0
    shapes = {
        "theta": (n_sims, n_params),
        "data": (n_sims, *columns.get("data", columns["theta"]).shape[1:]),
        "draws": (n_sims, n_draws, n_params),
        "sample_weight": (n_sims,),
        "log_ratio": (n_sims, n_draws + 1),
        "log_likelihood": (n_sims, n_draws + 1),
    }
    for name, values in columns.items():
        if values.shape != shapes[name]:
            raise ValueError(f"{name} has shape {values.shape}, not {shapes[name]}")


def _join(tables: list[Simulations]) -> Simulations:
    """Concatenate tables; see ``Simulations.concatenate``."""
    if not tables:
        raise ValueError("There are no tables to join.")
    names = tables[0].parameter_names
    for name in ("data", "draws"):
        if len({getattr(table, name) is None for table in tables}) > 1:
            raise ValueError(f"Either all the tables must have {name}, or none.")
    orders = [_column_order(table.parameter_names, names) for table in tables]
    parts = list(zip(tables, orders, strict=True))
    columns = {"theta": np.concatenate([t.theta[:, order] for t, order in parts])}
    structure = next((t._structure for t in tables if t._structure), None)
    try:
        labels = reduce(agree, (take_coordinates(t._coordinates, o) for t, o in parts))
    except ValueError as error:
        raise ValueError(f"The tables cannot be joined. {error}") from None
    if tables[0].data is not None:
        shapes = {table.data.shape[1:] for table in tables if not is_ragged(table.data)}
        if len(shapes) > 1:
            raise ValueError(f"The tables' data must have one shape; got {shapes}.")
        columns["data"] = stack_data(
            [row for t in tables for row in _data_like(t, structure)]
        )
    if tables[0].draws is not None:
        draws = stack_fits([f for t, o in parts for f in t.draws[..., o]])
        stats = np.concatenate([stats_of(t.draws, len(t)) for t in tables])
        columns["draws"] = with_stats(draws, stats)
    if any(table.sample_weight is not None for table in tables):
        columns["sample_weight"] = np.concatenate([_weights(t) for t in tables])
    known = [t.log_ratio is not None or t.sample_weight is None for t in tables]
    if all(known) and any(table.log_ratio is not None for table in tables):
        n_draws = columns["draws"].shape[1] if "draws" in columns else 0
        columns["log_ratio"] = np.concatenate([_thin_ratio(t, n_draws) for t in tables])
    if all(table.log_likelihood is not None for table in tables):
        thinned = [_thin(t.log_likelihood, columns["draws"].shape[1]) for t in tables]
        columns["log_likelihood"] = np.concatenate(thinned)
    failures, offset = [], 0
    for table, order in parts:
        for failure in table.failures:
            theta = tuple(failure.theta[j] for j in order)
            failures.append(replace(failure, index=failure.index + offset, theta=theta))
        offset += len(table) + len(table.failures)
    _warn_of_copies([table.theta[:, order] for table, order in parts])
    return Simulations._assemble(names, failures, structure, labels, **columns)


def _data_like(table: Simulations, wanted: Structure | None) -> Array:
    """Return a table's data with their labels in the order of another's."""
    held = table._structure
    if held is None or wanted is None or not is_ragged(table.data):
        return arrange(table.data, held, wanted, "the tables' data")[0]
    # Only the first data set's structure is kept, so the others cannot be split.
    if held.outline() != wanted.outline():
        raise ValueError(
            "Ragged data must have their labels in the same order in every table; got "
            f"{wanted.outline()} and {held.outline()}."
        )
    return table.data


def _column_order(held: list[str], names: list[str]) -> list[int]:
    if sorted(held) != sorted(names):
        raise ValueError(
            f"The tables must have the same parameters; got {names} and {held}. Name "
            "the columns of an array with parameter_names=."
        )
    return [held.index(name) for name in names]


def _weights(table: Simulations) -> Array:
    """Return weights of mean 1; their unknown factor differs between proposals."""
    if table.sample_weight is not None:
        return table.sample_weight / table.sample_weight.mean()
    if table.log_ratio is not None:
        return len(table) * softmax(-table.log_ratio[:, 0])
    return np.ones(len(table))


def _thin_ratio(table: Simulations, n_draws: int) -> Array:
    if table.log_ratio is None:
        return np.zeros((len(table), n_draws + 1))
    return _thin(table.log_ratio, n_draws)


def _thin(values: Any, n_draws: int) -> Array:
    """Keep the values at the truth, and at the draws that `stack_fits` keeps."""
    kept = np.arange(n_draws) * (values.shape[1] - 1) // max(n_draws, 1)
    return values[:, [0, *(kept + 1)]]


def _warn_of_copies(thetas: list[Array]) -> None:
    """Warn of runs that had one seed, whose rows a test would count twice."""
    # Values that recur within a table, or are whole, are those of a discrete prior.
    theta = np.concatenate(thetas)
    if any(len(np.unique(part, axis=0)) < len(part) for part in thetas):
        return
    n_copies = len(theta) - len(np.unique(theta, axis=0))
    if n_copies and np.any(theta != np.round(theta)):
        warn(
            f"{n_copies} simulations repeat the parameters of another table, as runs "
            "with the same random_state do. Tests need independent simulations: give "
            "each run its own random_state.",
            stacklevel=4,
        )
