"""The tables of pandas, polars and PyArrow, and what in them is only bookkeeping."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from narwhals.exceptions import DuplicateError

from skcalib._core.typing import Array
from skcalib.interop._containers.variables import group_columns

SIM_NAMES = ("sim", "simulation", "sims", "simulations")
CHAIN_COUNTERS = ("chain", "chain__", ".chain")
DRAW_COUNTERS = ("draw", "draw__", ".draw", ".iteration")
_COUNTERS = CHAIN_COUNTERS + DRAW_COUNTERS
ROW_MARKS = (
    *_COUNTERS,
    "log_g__",
)  # They decide which rows are read, and in what order.
# What pandas, polars, PyArrow and readr call an index that was saved with a table.
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_0__|\.\.\.1")
_RESET_INDEX = ("index", "level_0")


@dataclass(frozen=True)
class Table:
    """Columns by name, the named levels of an index, and an index without a name."""

    columns: dict[str, Array]
    levels: dict[str, Array] = field(default_factory=dict)
    index: Array | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def get(self, name: str) -> Array | None:
        """Return a column or an index level."""
        return self.columns.get(name, self.levels.get(name))

    def label(self, name: str) -> Array | None:
        """Return a column or level unless it holds fractions, as a parameter would."""
        values = self.get(name)
        return values if values is not None and is_label(values) else None

    def take(self, rows: Any) -> "Table":
        """Return some rows."""
        return Table(
            {name: values[rows] for name, values in self.columns.items()},
            {name: values[rows] for name, values in self.levels.items()},
            None if self.index is None else self.index[rows],
        )

    def variables(
        self, wanted: Collection[str] | None, sim_dim: str | None = None
    ) -> dict[str, Array]:
        """Return the columns, less counters and labels, and any wanted level."""
        labels = {*_COUNTERS, *([sim_dim] if sim_dim else SIM_NAMES)}
        wanted = wanted or ()
        return {name: v for name, v in self.levels.items() if name in wanted} | {
            name: values
            for name, values in self.columns.items()
            if name in wanted or name not in labels or not is_label(values)
        }


def is_label(values: Array) -> bool:
    """Tell whether values could number or name rows."""
    is_float = values.dtype.kind == "f"
    return values.ndim == 1 and not (is_float and np.any(values != values.round()))


def is_frame(value: Any) -> bool:
    """Tell whether a value is a DataFrame of any library."""
    return type(value) is not np.ndarray and (
        isinstance(value, Table)
        or dependencies.is_pandas_like_dataframe(value)
        or dependencies.is_polars_dataframe(value)
        or dependencies.is_polars_lazyframe(value)
        or dependencies.is_pyarrow_table(value)
    )


def is_series(value: Any) -> bool:
    """Tell whether a value is a Series of any library."""
    return type(value) is not np.ndarray and (
        dependencies.is_pandas_like_series(value)
        or dependencies.is_polars_series(value)
        or dependencies.is_pyarrow_chunked_array(value)
    )


def is_table(value: Any) -> bool:
    """Tell whether a value is a DataFrame whose columns are more than numbered."""
    if not dependencies.is_pandas_like_dataframe(value):
        return is_frame(value)
    columns = value.columns
    return not (columns.dtype.kind in "iu" and columns.is_monotonic_increasing)


def as_table(value: Any) -> Table:
    """Read a DataFrame, or a Series as its only column."""
    if isinstance(value, Table):
        return value
    try:
        frame = nw.from_native(value, allow_series=True)
    except DuplicateError:
        raise ValueError(
            f"A table's columns must have distinct names; got {list(value.columns)}."
        ) from None
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if isinstance(frame, nw.Series):
        name = frame.name if isinstance(frame.name, str) else ""
        return Table({name: _to_numpy(frame)}, *_read_index(frame))
    names = _column_names(frame.columns)
    columns = dict(zip(names, map(_to_numpy, frame.iter_columns()), strict=True))
    levels, index = _read_index(frame)
    for name in names:
        if _is_saved_index(name, columns[name]):
            index = columns.pop(name)
    return Table(columns, levels, index)


def table_in(columns: Mapping[Any, Any]) -> Table | None:
    """Return the table that a dict's values form, if some are a table's bookkeeping."""
    if all(name not in columns for name in ROW_MARKS):
        return None
    values = list(columns.values())
    if not all(type(v) in (np.ndarray, np.recarray, list, range) for v in values):
        return None
    if not all(np.isscalar(x) for v in values if isinstance(v, list) for x in v):
        return None
    table = Table({str(name): np.asarray(v) for name, v in columns.items()})
    shapes = {column.shape[:1] for column in table.columns.values()}
    return table if len(shapes) == 1 and () not in shapes else None


def _column_names(labels: list[Any]) -> list[str]:
    """Name columns; of several levels the first will do, if it tells them apart."""
    if not all(isinstance(label, tuple) for label in labels):
        return [str(label) for label in labels]
    if len({label[0] for label in labels}) == len(labels):
        return [str(label[0]) for label in labels]
    rests = [",".join(map(str, label[1:])) for label in labels]
    return [
        f"{label[0]}[{rest}]" if rest else str(label[0])
        for label, rest in zip(labels, rests, strict=True)
    ]


def _to_numpy(column: Any) -> Array:
    """Return a column; where it holds objects, None stands for a missing one."""
    values = column.to_numpy()
    if values.dtype == object and column.null_count():
        values = values.copy()
        values[column.is_null().to_numpy()] = None
    return values


def _read_index(frame: Any) -> tuple[dict[str, Array], Array | None]:
    index = nw.maybe_get_index(frame)
    levels, bare = {}, []
    for j, name in enumerate(() if index is None else index.names):
        values = np.asarray(index.get_level_values(j))  # type: ignore[union-attr]
        if name is None:
            bare.append(values)
        else:
            levels[str(name)] = values
    return levels, bare[0] if len(bare) == 1 else None


def _is_saved_index(name: str, values: Array) -> bool:
    if name in _RESET_INDEX:  # A model may have an index, but not one for each row.
        return values.dtype.kind in "iu" and len(np.unique(values)) == len(values) > 1
    return bool(_SAVED_INDEX.fullmatch(name)) and is_label(values)


def frame_like(frame: Any, columns: dict[Any, Array]) -> Any:
    """Return columns as a DataFrame of the same library as another."""
    backend = nw.from_native(frame).implementation
    return nw.from_dict(columns, backend=backend).to_native()


def empty_like(frame: Any) -> Any:
    """Return a DataFrame without its rows."""
    return nw.from_native(frame).head(0).to_native()


def with_columns(frame: Any, columns: dict[str, Array]) -> Any:
    """Return a copy of a DataFrame in which some columns have new values."""
    if dependencies.is_pandas_dataframe(frame):
        # Setting thousands of columns one by one would take quadratic time.
        names = _column_names(list(frame.columns))
        where = {name: j for j, name in enumerate(names)}
        frame = frame.copy()
        for dtype in {values.dtype for values in columns.values()}:
            same = {where[k]: v for k, v in columns.items() if v.dtype == dtype}
            frame.isetitem(list(same), np.column_stack(list(same.values())))
        return frame
    table = nw.from_native(frame, eager_only=True)
    labels = dict(zip(_column_names(table.columns), table.columns, strict=True))
    backend = table.implementation
    new = [nw.new_series(labels[k], v, backend=backend) for k, v in columns.items()]
    return table.with_columns(new).to_native()


def collected(frame: Any) -> Any:
    """Return a DataFrame as it is, or the result of a lazy one."""
    return frame.collect() if dependencies.is_polars_lazyframe(frame) else frame


def series_like(series: Any, values: Array) -> Any:
    """Return values with the library, the name and any index of a Series."""
    if dependencies.is_pandas_like_series(series):
        return type(series)(values, index=series.index, name=series.name)
    old = nw.from_native(series, series_only=True)
    return nw.new_series(old.name, values, backend=old.implementation).to_native()


def draw_rows(table: Table, wanted: Collection[str] | None = None) -> Any:
    """Return the rows of one fit that are draws, in order; a slice if all are so."""
    rows, is_repeat = _sorted_rows(table, wanted)
    rows = rows[~is_repeat]
    return slice(None) if np.array_equal(rows, np.arange(len(table))) else rows


def draw_sources(table: Table, wanted: Collection[str] | None) -> Array:
    """Return for each row of one fit the row that is read for it; -1 for a mean."""
    rows, is_repeat = _sorted_rows(table, wanted)
    sources = np.full(len(table), -1)
    sources[rows] = rows[~is_repeat][np.cumsum(~is_repeat) - 1]
    return sources


def _sorted_rows(table: Table, wanted: Collection[str] | None) -> tuple[Array, Array]:
    """Return the rows of draws in order, and which repeat the draw before them."""
    rows = np.arange(len(table))
    log_p, log_g = table.get("log_p__"), table.get("log_g__")
    if log_p is not None and log_g is not None and log_p.ndim == 1:
        # Stan's variational output starts with the mean, which it marks by zeros.
        rows = rows[(log_p != 0) | (log_g != 0)]
    counters = {n: table.label(n) for n in _COUNTERS if n not in (wanted or ())}
    chains, draws = (
        [values[rows] for name in names if (values := counters.get(name)) is not None]
        for names in (CHAIN_COUNTERS, DRAW_COUNTERS)
    )
    is_repeat = np.zeros(len(rows), dtype=bool)
    if chains or draws:
        order = np.lexsort((chains + draws)[::-1])
        again = np.all([c[order[1:]] == c[order[:-1]] for c in chains + draws], axis=0)
        if draws and again.any() and _is_long(table, rows[order], again, wanted):
            is_repeat[1:] = again
        elif again.any():
            # Numbers that repeat are of unlabelled chains, which would interleave.
            order = np.lexsort(chains[::-1]) if chains else np.sort(order)
        rows = rows[order]
    return rows, is_repeat


def _is_long(
    table: Table, rows: Array, again: Array, wanted: Collection[str] | None
) -> bool:
    """Tell whether each draw has several rows, as from ``Dataset.to_dataframe``."""
    columns = table.variables(wanted)
    names = list(columns)
    same = {n: np.all((v[rows[1:]] == v[rows[:-1]])[again]) for n, v in columns.items()}
    repeated = [n for n in names if same[n] and np.any(columns[n] != columns[n][0])]
    has_chains = any(name in table.levels for name in CHAIN_COUNTERS)
    if not repeated and not (has_chains and {*table.levels} - {*_COUNTERS, *SIM_NAMES}):
        return False
    spread = [
        name
        for name, (positions, _) in group_columns(names).items()
        if name in (wanted or [name]) and not all(same[names[j]] for j in positions)
    ]
    if spread:
        raise ValueError(
            f"The table has several rows for each draw, in which {spread} differ. Give "
            "each element a column of its own, or pass the Dataset that it came from."
        )
    return True
