"""What a regressor gets of the data, and draws that have not seen their own row."""

from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from skcalib._core.random import draw_seed, make_rng
from skcalib._core.typing import Array
from skcalib._core.validation import (
    check_sample_weight,
)
from skcalib.inference._base import (
    AmortizedAlgorithm,
    check_targets,
)
from skcalib.inference._simulator import flatten
from skcalib.interop import (
    Predictive,
    Prior,
    Structure,
    check_has_spread,
    check_same_rows,
    column_names,
    count_targets,
    empty_like,
    fit_on_rows,
    fit_params,
    fit_regressors,
    frame_like,
    has_density,
    is_frame,
    is_frozen,
    joint_predictive,
    make_splits,
    read_data_sets,
    select_columns,
    take_rows,
)


class RegressorStep(AmortizedAlgorithm):
    """The part of `PosteriorSampler` that serves a regressor."""

    sampler: Any
    _template: Any = None  # The table that it was fitted on, less its rows.

    def _fit(self, X: Any, y: Any, prior: Prior | None) -> Self:
        return self.fit(X, y)

    def _fit_regressor(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[Any, Array, dict[str, Any]]:
        """Fit; return the regressor's input, its targets and its keywords."""
        self._refuse("a regressor", "settings", "log_density")
        template = frame_template(X)
        inputs, values = regressor_input(X, None, template)
        theta = check_targets(X, y, values.shape)
        for name, rows in {"sample_weight": sample_weight, "groups": groups}.items():
            check_same_rows(rows, y, (name, "y"))
        weight = check_sample_weight(sample_weight, len(theta))
        params = fit_params(self.sampler, weight, groups)
        n_used = self._count_used(len(theta))
        rng = make_rng(self.random_state, "amortized fit")
        seed, arguments = draw_seed(rng), (inputs, theta, draw_seed(rng), params)
        if n_used == len(theta):
            regressors = fit_regressors(self.sampler, *arguments)
        else:
            regressors = fit_on_rows(self.sampler, *arguments, np.arange(n_used))
        law = joint_predictive(regressors, take_rows(inputs, [0, 1]))
        check_has_spread(law, regressors[0])
        if (n_params := count_targets(law, 2)) != theta.shape[1]:
            raise ValueError(
                f"The regressor gives {n_params} parameter(s), but y has "
                f"{theta.shape[1]}."
            )
        self.regressors_, self._seed = regressors, seed
        self._template, self._has_density = template, has_density(law)
        self._note_names(X, y)
        self.data_shape_, self.n_simulations_ = values.shape[1:], n_used
        self.n_features_in_ = int(np.prod(self.data_shape_))
        return inputs, theta, params

    def _out_of_fold(
        self, X: Any, inputs: Any, theta: Array, params: dict[str, Any], groups: Any
    ) -> Array:
        draws, used = self.transform(X), np.arange(self.n_simulations_)
        if is_frozen(self.sampler):
            return draws
        rng = make_rng(self._seed, "folds")
        groups = None if groups is None else take_rows(groups, used)
        splits = make_splits(self.cv, take_rows(inputs, used), theta[used], groups, rng)
        check_each_tested_once(splits, len(used))
        for train, test in splits:
            fits = fit_on_rows(
                self.sampler, inputs, theta, draw_seed(rng), params, train
            )
            law = joint_predictive(fits, take_rows(inputs, test))
            draws[test] = law.draw(draws.shape[1], [rng] * len(test))
        return draws

    def _predict(self, X: Any) -> tuple[Predictive, Any]:
        """Return the regressor's laws, and what identifies each row."""
        check_is_fitted(self, "data_shape_")
        structure = Structure.of(getattr(self, "_data_names", None))
        inputs, values = regressor_input(X, structure, self._template)
        self._check_shape(values)
        return joint_predictive(self.regressors_, inputs), row_keys(values)

    def _draw(
        self, data: Array, n_draws: int, rngs: list[np.random.Generator]
    ) -> Array:
        return joint_predictive(self.regressors_, data).draw(n_draws, rngs)

    def _refuse(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) not in (None, {}):
                raise ValueError(f"{name} has no effect on {kind}; leave it as None.")


def frame_template(X: Any) -> Any:
    """Return a table without its rows and labels of simulations; else None."""
    if not is_frame(X):
        return None
    sets = read_data_sets(X, "X")
    names = sets.structure.entry_names() if sets.structure else []
    if not sets.structure or not sets.structure.has_names:
        return empty_like(X)
    kept = [name for name in column_names(X) if str(name) in names]
    # Columns that hold arrays are spread out, as other data sets are.
    return select_columns(empty_like(X), kept) if len(kept) == len(names) else None


def regressor_input(
    X: Any, structure: Structure | None, template: Any
) -> tuple[Any, Any]:
    """Return X for a regressor, and as an array in the order that fit saw.

    Tables, sparse matrices and text stay as they are. Any other data set becomes one
    row of numbers.
    """
    if issparse(X):
        return X, X
    values = read_data_sets(X, "X").like(structure, "X").values
    if template is not None and values.shape[1:] == template.shape[1:]:
        names = column_names(template)
        if is_frame(X) and {*names} <= {*column_names(X)}:
            return select_columns(X, names), values
        return frame_like(template, dict(zip(names, values.T, strict=True))), values
    if values.dtype == object or values.ndim == 0 or values.size == 0:
        return X, values
    return flatten(values), values


def row_keys(values: Any) -> Any:
    """Return an array for each row, the same for equal rows."""
    if not issparse(values):
        return values if values.dtype == object else flatten(values).astype(float)
    rows = values.tocsr().sorted_indices()
    pairs = np.column_stack([rows.indices, rows.data])
    return np.split(pairs, rows.indptr[1:-1])


def check_each_tested_once(splits: list[tuple[Array, Array]], n_rows: int) -> None:
    """Refuse splits that leave a row without draws, or give it several sets."""
    tested = np.sort(np.concatenate([test for _, test in splits]))
    if not np.array_equal(tested, np.arange(n_rows)):
        raise ValueError(
            "fit_transform needs draws for every row, so cv must test each row once. "
            "TimeSeriesSplit has nothing to train on for its first rows; "
            "CalibratedRegressor takes it, and any other splitter."
        )
