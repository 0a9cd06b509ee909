"""Read observed data in the form of the simulated data."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from skcalib._core.typing import Array
from skcalib._core.validation import as_floats, check_finite
from skcalib.interop._coding import Coding, learn_coding, needs_coding
from skcalib.interop._containers.data.many import DataSets, read_data_sets
from skcalib.interop._containers.data.one import read_data_set, without_sim_label
from skcalib.interop._containers.data.structure import Structure
from skcalib.interop._containers.data.values import is_ragged, numbers_in
from skcalib.interop._containers.kinds import as_dicts, is_list
from skcalib.interop._containers.libraries import is_labelled
from skcalib.interop._containers.tables import is_frame


class DataForm(NamedTuple):
    """The shape and labels of one simulated data set, and how it becomes features."""

    shape: tuple[int, ...]  # That of the first, if they are ragged.
    columns: list[str] | None = None  # The names of the features, if they have any.
    dtype: Any = None  # If given, observations are rounded to it.
    structure: Structure | None = None
    coding: Coding | None = None

    @classmethod
    def learn(cls, data: Any, name: str = "data") -> tuple["DataForm", Array]:
        """Describe simulated data, and return them as finite floats (n_sims, ...)."""
        sets = read_data_sets(data, name)
        check_no_infinity(sets.values, name)
        values, structure = sets.values, sets.structure
        shape = values[0].shape if is_ragged(values) else values.shape[1:]
        columns = structure.entry_names() if structure and structure.has_names else None
        form = cls(shape, columns, None, structure)
        if not needs_coding(sets):
            values = as_floats(values, name)
            return form._replace(dtype=values.dtype), values
        coding = learn_coding(sets, form.feature_names())
        return form._replace(columns=coding.names, coding=coding), coding.apply(sets)

    def pack(self) -> dict[str, Any]:
        """Return what a file stores."""
        content = {"data_shape": self.shape, "data_columns": self.columns}
        return content | {"data_structure": self.structure, "data_coding": self.coding}

    @classmethod
    def unpack(cls, content: Mapping[str, Any]) -> "DataForm":
        """Undo `pack`; the first release stored only the shape and the columns."""
        coding = content.get("data_coding")
        return cls(
            content["data_shape"],
            content["data_columns"],
            structure=Structure.of(content.get("data_structure")),
            coding=coding and Coding(*coding),
        )

    def feature_names(self) -> list[str]:
        """Name each feature."""
        if self.columns is not None:
            return self.columns
        if not self.shape:
            return ["data"]
        return [f"data{list(index)}" for index in np.ndindex(self.shape)]

    def several(self, observed: Any, name: str = "observed") -> Array:
        """Return one observation or several as features, (n_observed, ...)."""
        sets = self.read(observed, name)
        if self.coding is not None:
            return self.coding.apply(sets)
        values = as_floats(sets.values, name)
        if self.dtype is None:
            return values
        # Rounded like the simulations, it ties with them wherever it should.
        largest = np.finfo(self.dtype).max
        return np.clip(values.astype(float), -largest, largest).astype(self.dtype)

    def exactly(self, n: int, observed: Any, name: str = "observed") -> Array:
        """Return the features of ``n`` observations; one needs no first axis."""
        values = self.several(observed, name)
        if len(values) != n:
            wanted = self.shape if n == 1 else (n, *self.shape)
            raise ValueError(
                f"{name} must have shape {wanted}, one data set for each posterior; "
                f"got shape {(len(values), *self.shape)}."
            )
        return values

    def read(self, observed: Any, name: str = "observed") -> DataSets:
        """Return one observation or several, stored as the simulated data are."""
        structure = self.structure
        if structure is None and self.coding is None:
            structure = Structure.of(self.columns)
        if structure is not None and structure.has_names:
            observed = as_dicts(observed)
        sets = self._read_one_or_several(observed, structure, name)
        if structure is None and sets.structure and len(sets.structure.parts) > 1:
            raise TypeError(
                f"{name} must be an array; got a dict, and the simulated data have no "
                "names to match it with. Pass those by name too, or flatten its values "
                "and join them in the simulator's order."
            )
        if (
            self._is_ragged
            and sets.structure is None
            and structure
            and structure.parts[0].name
        ):
            raise ValueError(f"{name} must have the names of the simulated data.")
        if not self._fits(sets):
            shape = sets.values.shape
            raise ValueError(
                f"{name} must hold data sets of the simulator's shape {self.shape}; "
                f"got shape {shape[1:] if shape[:1] == (1,) else shape}. Apply the same"
                " summaries to it as to the simulations."
            )
        if not self._is_ragged:
            sets = sets._replace(values=sets.values.reshape(-1, *self.shape))
        self._check_values(sets.values, name)
        return sets

    @property
    def _is_ragged(self) -> bool:
        return self.coding is not None and self.coding.parts is not None

    def _read_one_or_several(
        self, observed: Any, structure: Structure | None, name: str
    ) -> DataSets:
        if isinstance(observed, DataSets):
            return observed.like(structure, name)
        one = failure = None
        try:
            values, held = read_data_set(without_sim_label(observed), name)
            one = DataSets(values[None], held).like(structure, name)
            # Unlabelled parts of unequal shapes are one data set only if it is regular.
            is_split = (
                held is None and is_list(observed) and len(values) != len(observed)
            )
            if self._fits(one) and not (is_split and self._is_ragged):
                return one
        except ValueError as error:
            failure = error
        try:
            several = read_data_sets(observed, name).like(structure, name)
        except ValueError as error:
            is_rows = is_list(observed) or (is_frame(observed) and len(self.shape) == 1)
            if one is None or is_rows:
                raise (error if is_rows else failure or error) from None
            return one
        if failure is not None and not self._fits(several):
            raise failure
        is_exact = self._is_ragged or several.values.shape[1:] == self.shape
        return several if is_exact or is_labelled(observed) or one is None else one

    def _fits(self, sets: DataSets) -> bool:
        """Tell whether each row is a data set of this form."""
        values = sets.values
        if values.ndim == 0 or not len(values):
            return False
        if not self._is_ragged:
            squeezed = [
                tuple(n for n in s if n != 1) for s in (values.shape[1:], self.shape)
            ]
            return squeezed[0] == squeezed[1] and not is_ragged(values)
        assert self.coding is not None and self.coding.parts is not None
        own = self.structure.parts if self.structure else None
        for i, row in enumerate(values):
            held = sets.structure_of(i)
            ours = [p.shape for p in held.parts] if held else [np.shape(row)]
            theirs = [p.shape for p in own] if own else [self.shape]
            if len(ours) != len(theirs):
                return False
            for a, b, (_, width, _) in zip(
                ours, theirs, self.coding.parts, strict=True
            ):
                if a != b and not (
                    width and len(a) == len(b) and width in (1, prod(a[1:]))
                ):
                    return False
        return True

    def _check_values(self, values: Array, name: str) -> None:
        if self.coding is not None and (len(self.coding.gaps) or self._is_ragged):
            return check_no_infinity(values, name)
        missing = np.argwhere(~np.isfinite(numbers_in(values).reshape(len(values), -1)))
        if len(missing):
            row, column = missing[0]
            structure = self.structure
            names = self._replace(
                columns=structure.entry_names() if structure else None
            )
            names = self if self.coding is None else names
            raise ValueError(
                f"{name} contains NaN or infinity in {names.feature_names()[column]}"
                + f" of data set {row}" * (len(values) > 1)
                + ", where the model's data are finite. Simulate its gaps too, or "
                "leave those features out of it and the simulations."
            )
        return None


def check_no_infinity(data: Array, name: str) -> None:
    """Refuse infinite data; NaN is a gap, and says something of the parameters."""
    if is_ragged(data):
        is_infinite = np.array([np.isinf(numbers_in(row)).any() for row in data])
    else:
        is_infinite = np.isinf(numbers_in(np.atleast_1d(data)))
    if is_infinite.any():
        check_finite(np.where(is_infinite, np.inf, 0), name, found="infinity")


def read_observation(
    observed: Any,
    shape: tuple[int, ...],
    name: str = "observed",
    structure: Structure | None = None,
) -> Array:
    """Return one data set of a given shape and structure, as float64."""
    columns = structure.entry_names() if structure and structure.has_names else None
    return DataForm(shape, columns, np.float64, structure).exactly(1, observed, name)[0]
