"""What the calibrators share: reading draws, keeping their form, scoring, saving."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from skcalib._core.base import Calibrator
from skcalib._core.blocks import row_blocks
from skcalib._core.bounds import check_inside, read_bounds
from skcalib._core.constraints.scale import Constraints
from skcalib._core.draws.summaries import check_are_draws
from skcalib._core.energy import standard_score
from skcalib._core.notes import warn
from skcalib._core.parallel import Parallel, delayed
from skcalib._core.storage import FilePath, read_archive, write_archive
from skcalib._core.typing import Array, RandomState
from skcalib._core.validation import (
    as_floats,
    check_finite,
    check_magnitude,
)
from skcalib.calibration._acceptance import (
    CorrectionReport,
    CorrectionWarning,
    Nearby,
    Training,
)
from skcalib.calibration._jacobian import Points, check_has_density, unconstrain_points
from skcalib.calibration._mean_row import constrained_mean
from skcalib.calibration._relations import Relations, learn_relations
from skcalib.calibration._saving import (
    Group,
    Reader,
    pack_constraints,
    plain_setting,
    unpack_constraints,
)
from skcalib.calibration._support import Support, learn_support
from skcalib.calibration._wrap.posterior import CorrectedPosterior
from skcalib.interop import (
    DataForm,
    Layout,
    Paired,
    Places,
    find_places,
    group_columns,
    is_labelled,
    layout_of,
    read_constraints,
    read_parameters,
    read_simulations,
    stated_constraints,
    stored_coordinates,
)

_SUPPORT = Group(
    "support",
    bounds=("f", "params", 2),
    known=("b", "params"),
    whole=("b", "params"),
    seen=("f", "params", 2),
    walls=("b", "params", 2),
    edges=("f", "params", 2),
)
_FREE_SUPPORT = Group("free_support", **_SUPPORT.keys)


class Reading(NamedTuple):
    """Draws as (n_sims, n_draws, n_params), and the form in which they came."""

    draws: Any  # A list of (n_draws, n_params) if the fits differ in length.
    single: bool  # One posterior, with no axis of simulations.
    scalar: bool  # One parameter, with no axis of parameters.
    places: Places | None = None  # Where they are in a container.

    def squeeze(self, values: Array, parameter_axis: int) -> Array:
        """Drop the axes that the input did not have."""
        values = values.squeeze(parameter_axis) if self.scalar else values
        return values[0] if self.single else values

    def blocks(self) -> Iterable[slice]:
        """Split the simulations into blocks that each fit in a small array."""
        if isinstance(self.draws, list):
            return [slice(i, i + 1) for i in range(len(self.draws))]
        return row_blocks(len(self.draws), self.draws[0].size)

    def block(self, rows: slice) -> Array:
        """Return the draws of one of the `blocks`."""
        return np.asarray(self.draws[rows])

    def restore(self, draws: Any, constraints: Constraints) -> Any:
        """Return corrected draws in the form of the input."""
        values = self.squeeze(draws, 2)
        if self.places is None:
            return values
        mean = partial(constrained_mean, constraints=constraints)
        return self.places.replace(values, "X", mean, stacklevel=3)


def _joined(draws: Any) -> Array:
    """Return an array as it is, and the draws of unequal fits end to end."""
    return np.concatenate(draws) if isinstance(draws, list) else draws


class BaseCalibrator(Calibrator):
    """Reads draws in the forms that ``fit`` allows, and corrects them in blocks."""

    __metadata_request__fit = {"sample_weight": True}
    __metadata_request__score = {"sample_weight": True}

    bounds: Any
    parameter_names: Any
    n_jobs: int | None
    report_: CorrectionReport
    _data_form: DataForm | None = None
    _report_class = CorrectionReport
    _nearby: Nearby | None = None
    # The defaults serve pickles of the first release.
    constraints: Any = None
    _constraints, _relations = Constraints(), Relations()

    @property
    def _free_support(self) -> Support:
        """The support on the free scale, where all fitting and correcting is done."""
        return self._support_if_free if self._constraints else self._support

    @property
    def _free_names(self) -> list[str]:
        return self._constraints.free_names(self.parameter_names_)

    @contextmanager
    def _judged_on(self, nearby: Nearby | None) -> Iterator[None]:
        """Make a fit keep only the steps that also help the ``nearby`` rows."""
        self._nearby = nearby
        try:
            yield
        finally:
            del self._nearby

    @contextmanager
    def _fitting(self, X: Any, y: Any, sample_weight: Any) -> Iterator[Training]:
        """Yield simulations on the free scale; a failed fit leaves the last whole."""
        before = vars(self).copy()
        for name in before:
            if name.endswith("_"):
                delattr(self, name)
        try:
            yield self._read_training(X, y, sample_weight)
        except BaseException:
            self.__dict__ = before
            raise

    def _pair(self, X: Any, y: Any) -> Paired:
        names = self.parameter_names
        return read_simulations(X, y, parameter_names=names, min_sims=2, min_draws=2)

    def _beside_y(self, corrected: Any) -> Any:
        """Refuse to hand a pipeline's next step bare draws in another order than y."""
        if not self._keeps_rows and not is_labelled(corrected):
            raise ValueError(
                "The labels of X and y name the simulations in another order, and the "
                "corrected draws would lose them. Convert both with as_draws first."
            )
        return corrected

    def _read_training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        paired = self._pair(X, y)
        draws, theta, names = paired.draws, paired.theta, paired.names
        check_are_draws(draws, theta, refuse=False)  # Intervals stay conformal.
        n_sims, n_draws, _ = draws.shape
        weight = paired.sample_weight(sample_weight)
        weight = np.ones(n_sims) if weight is None else weight / weight.max()
        kept = np.flatnonzero(weight)
        if len(kept) < 2:
            raise ValueError(
                "At least 2 simulations need a positive sample_weight; got 1 sample. "
                "Use a proposal closer to the prior, or clip the weights."
            )
        self._relations = learn_relations(draws, theta, kept, names)
        draws, theta, nearby = self._learn_scale(draws, theta, kept, names)
        self._flat = paired.is_flat
        self._named = paired.layout.names is not None
        self._layout, self._keeps_rows = paired.layout, paired.keeps_rows
        self.parameter_names_ = names
        self.n_features_in_ = n_draws
        share = weight[kept] / weight.sum()
        return Training(draws, kept, theta[kept], share, nearby, self._constraints)

    def _learn_scale(
        self, draws: Array, theta: Array, kept: Array, names: list[str]
    ) -> tuple[Array, Array, Nearby | None]:
        """Learn the constraints and supports; return simulations on the free scale."""
        bounds, stated = read_bounds(self.bounds, names)
        constraints = read_constraints(self.constraints, names, bounds, theta)
        constraints.check(draws, "X", names)
        stated[constraints.columns] = True
        self._constraints, nearby = constraints, self._nearby
        self._support = learn_support(
            draws, theta, kept, constraints.other_bounds(bounds), stated, names
        )
        if not constraints:
            return draws, theta, nearby
        centres = constraints.centres(draws, theta)
        draws, theta = (constraints.to_free(v, centres) for v in (draws, theta))
        self._support_if_free = learn_support(
            draws, theta, kept, constraints.free_bounds(bounds), stated, names
        )
        if nearby is not None:
            nearby = nearby._replace(draws=constraints.to_free(nearby.draws, centres))
        return draws, theta, nearby

    def _read(self, X: Any) -> Reading:
        check_is_fitted(self)
        places = find_places(
            X, self._fitted_layout(), self.parameter_names_, "X", flat=self._flat
        )
        values = as_floats(X, "X") if places is None else places.values()
        if not isinstance(values, list):
            is_array = places is None or places.is_array
            return self._check_values(values, is_array)._replace(places=places)
        for row, fit in enumerate(values):
            try:
                self._check_values(fit, False)
            except ValueError as error:
                raise ValueError(
                    f"In simulation {row} (counting from 0): {error}"
                ) from None
        return Reading(values, False, False, places)

    def _features(self, data: Any, n_sims: int) -> Array | None:
        """Return each posterior's data as numbers, if the correction uses them."""
        if self._data_form is None:
            return None
        if data is None:
            raise ValueError(
                "This calibrator was fitted with data=, so it needs the data of these "
                "draws too: pass data=. In a pipeline or a search, call "
                "sklearn.set_config(enable_metadata_routing=True) first."
            )
        return self._data_form.exactly(n_sims, data, "data")

    def _check_values(self, values: Array, is_array: bool) -> Reading:
        self._check_shape(values.shape, self._flat and is_array)
        scalar = values.ndim == 1 or (values.ndim == 2 and self._flat and is_array)
        values = values[..., None] if scalar else values
        single = values.ndim == 2
        if values.shape[-2] < 2 or not values.size:
            raise ValueError(
                "X must hold at least one posterior with at least 2 draws, since draws "
                "are corrected relative to each other; got shape "
                f"{values.shape[: values.ndim - scalar]}."
            )
        check_finite(values, "X", row="draw" if single else "simulation")
        check_inside(values, self._support.bounds, "X", self.parameter_names_)
        draws = values[None] if single else values
        self._constraints.check(draws, "X", self.parameter_names_)
        return Reading(draws, single, scalar)

    def _fitted_layout(self) -> Layout:
        """Return the layout that fit saw; the first release kept only its names."""
        names = tuple(self.parameter_names_) if self._named else None
        return getattr(self, "_layout", None) or layout_of(names)

    def _check_shape(self, shape: tuple[int, ...], is_flat: bool) -> None:
        n_params = len(self.parameter_names_)
        if len(shape) == 2 and is_flat:
            if shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {shape[1]} features, but {type(self).__name__} is "
                    f"expecting {self.n_features_in_} features as input: it was fitted "
                    "on a 2-D X, read as (n_sims, n_draws). For another number of "
                    "draws pass X[..., None], or a 1-D array for one posterior."
                )
        elif len(shape) not in (1, 2, 3) or (1, *shape[1:])[-1] != n_params:
            hint = ""
            if len(shape) in (2, 3) and shape[-2] == n_params:
                hint = " If draws come last, pass X.swapaxes(-2, -1)."
            elif len(shape) == 2 and n_params == 1:
                hint = " If X is (n_sims, n_draws), pass X[..., None]."
            raise ValueError(
                f"X must be (n_sims, n_draws, {n_params}), or (n_draws, {n_params}) "
                f"for one posterior, as fit saw {n_params} parameters; got shape "
                f"{shape}.{hint}"
            )

    def _correct(
        self,
        reading: Reading,
        correct: Callable[[Array, slice], Array],
        pilots: Array | None = None,
        *,
        stacklevel: int = 3,
    ) -> Any:
        """Gather ``correct(free, rows)`` over blocks of rows, and watch the support.

        It takes and returns the draws of those rows on the free scale. Circles are cut
        by each row's own draws, or by its ``pilots``.
        """
        constraints, support = self._constraints, self._support
        names, held = self.parameter_names_, reading.draws
        is_array = isinstance(held, np.ndarray)
        corrected: Any = np.empty(held.shape, held.dtype) if is_array else list(held)

        def fill(rows: slice) -> Array:
            given = reading.block(rows)
            centres = constraints.centres(given if pilots is None else pilots[rows])
            free = constraints.to_free(given, centres)
            moved = constraints.restore(correct(free, rows), free, given, support.whole)
            corrected[rows] = moved = moved.astype(given.dtype, copy=False)
            return support.count_escapes(given, moved)

        escapes = Parallel(n_jobs=self.n_jobs, require="sharedmem")(
            delayed(fill)(rows) for rows in reading.blocks()
        )
        before, after = _joined(held), _joined(corrected)
        if not constraints.are_known:
            source = "The result of your own constraints"
            check_inside(after, support.bounds, source, names)
        shares = np.sum(escapes, axis=0) / before[..., 0].size
        support.warn_of_escapes(shares, names, stacklevel + 1)
        if broken := self._relations.describe_break(before, after, names):
            warn(
                f"The correction broke {broken}, which held in every draw and truth in "
                "fit. If the model requires it, state it in constraints=. Leave a "
                "derived parameter out, and compute it from the corrected draws.",
                CorrectionWarning,
                stacklevel=stacklevel,
            )
        return corrected

    def wrap(
        self,
        sampler: Any,
        *,
        log_prob: Callable[[Array, Any], Any] | None = None,
        n_pilot: int = 1000,
        random_state: RandomState = None,
    ) -> CorrectedPosterior:
        """Join a sampler and its correction into one posterior, for any observation.

        Parameters
        ----------
        sampler : callable, sbi posterior or estimator
            What made the draws in ``fit``: a function ``sampler(data, rng)`` as
            `skcalib.simulate` takes it, a trained posterior of sbi, or a fitted
            posterior estimator, which may end a pipeline.
        log_prob : callable, default=None
            For a function, the normalised log density of its draws:
            ``log_prob(theta, observed)`` maps theta (m, n_params), in the order of
            ``parameter_names_``, and one data set to (m,).
        n_pilot : int, default=1000
            The draws, at least 50, from which a posterior's centre and spread are
            taken. A function without ``log_prob`` has each run corrected on its own.
        random_state : int, Generator or None, default=None
            Seeds the draws. The density is repeatable even without it.

        Returns
        -------
        posterior : CorrectedPosterior
            Has ``sample(observed, n_draws)`` and ``log_prob(theta, observed)``.
        """
        check_is_fitted(self)
        return CorrectedPosterior(
            self, sampler, log_prob=log_prob, n_pilot=n_pilot, random_state=random_state
        )

    def _correct_about(self, draws: Array, pilots: Array, data: Any) -> Array:
        """Correct draws (n_sims, n_draws, n_params) as each row's ``pilots`` would be.

        The results follow `_log_density` of those pilots: here up to the noise of a
        mean of that many draws, and exactly in a subclass that can fix its map.
        """
        metadata = {"data": data} if has_fit_parameter(self, "data") else {}
        together = np.concatenate([pilots, draws], axis=1)
        return self.transform(together, **metadata)[:, pilots.shape[1] :]

    def _points(self, theta: Array, draws: Array) -> Points:
        """Return ``theta`` on the unconstrained scale, with the log Jacobian."""
        constraints, support = self._constraints, self._free_support
        check_has_density(constraints, support, self.parameter_names_)
        return unconstrain_points(theta, draws, constraints, support)

    def _log_density(
        self,
        theta: Array,
        draws: Array,
        data: Any,
        given_log_prob: Callable[[Array], Array] | None,
    ) -> Array:
        """Return the log density (m,) of one corrected posterior, or say why not.

        ``theta`` (m, n_params) and the uncorrected ``draws`` (n_draws, n_params) are
        on the natural scale, in the fitted order. ``data`` is their one data set, for
        `DataForm.exactly`. ``given_log_prob`` maps (k, n_params) to the (k,) log
        densities of the uncorrected posterior, and is None if it has none. Where no
        density exists, a ``TypeError`` names the cause.
        """
        raise TypeError(f"{type(self).__name__} gives draws, but no density.")

    def _score(self, X: Any, y: Any, sample_weight: Any, **metadata: Any) -> float:
        check_is_fitted(self)
        if self._flat and not is_labelled(X) and np.ndim(X) == 2:
            self._check_shape(np.shape(X), True)
        own = read_parameters(y, "y")[1] if is_labelled(y) else None
        renames = (
            self.parameter_names is not None
            and own is not None
            and {*group_columns(own)}.isdisjoint(group_columns(self.parameter_names_))
        )
        like = self._fitted_layout()
        like = Layout({}).following(like.coordinates) if renames else like
        paired = read_simulations(X, y, like=like, min_draws=2)
        check_are_draws(paired.draws, paired.theta)
        check_magnitude(paired.draws, "X")
        check_magnitude(paired.theta, "y")
        if metadata.get("data") is not None:
            metadata["data"] = paired.data(metadata["data"])
        corrected = self.transform(paired.draws, **metadata)
        return standard_score(
            corrected, paired.theta, paired.sample_weight(sample_weight)
        )

    def save(self, path: FilePath) -> None:
        """Write the fitted calibrator to a file that holds no code.

        A family, a scoring rule or a constraint of your own is refused with a
        ``TypeError``. A ``random_state`` that is a generator is saved as None.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced only once the new one is complete.
        """
        check_is_fitted(self)
        # The first release would apply a map of the free scale to the natural one.
        version = 2 if self._constraints else 1
        write_archive(path, type(self).__name__, self._content(), version=version)

    def _content(self) -> dict[str, Any]:
        """Return all that a file holds."""
        settings = self.get_params(deep=False)
        del settings["constraints"]  # The first release knows no such argument.
        content = {
            "settings": {key: plain_setting(value) for key, value in settings.items()},
            "parameter_names": self.parameter_names_,
            "named": self._named,
            "variables": self._fitted_layout().pack(),
            "flat": self._flat,
            "n_draws": self.n_features_in_,
            **_SUPPORT.pack(self._support),
            **self._pack(),
        }
        if hasattr(self, "report_"):  # The first release kept none.
            content["report"] = vars(self.report_)
        if coordinates := self._fitted_layout().coordinates:
            content["coordinates"] = coordinates
        if any(self._relations):
            content["relations"] = self._relations.pack()
        if self._constraints:
            names = self.parameter_names_
            stated = stated_constraints(self.constraints, names)
            content["constraints"] = pack_constraints(self._constraints, stated, names)
            content |= _FREE_SUPPORT.pack(self._free_support)
        return content

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a calibrator that `save` wrote; this runs no code from the file.

        Parameters
        ----------
        path : str or path-like
            The file. A damaged or newer one raises a ``ValueError``.

        Returns
        -------
        calibrator : estimator
            The fitted calibrator.
        """
        with read_archive(path, cls.__name__) as content:
            return cls._from_content(content)

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        """Undo `_content`."""
        self, read = cls(**content["settings"]), Reader(content)
        self.parameter_names_ = content["parameter_names"]
        self._named, self._flat = content["named"], content["flat"]
        self.n_features_in_ = content["n_draws"]
        names = self.parameter_names_
        known = stored_coordinates(content.get("coordinates"), len(names))
        layout = self._fitted_layout().unpack(content.get("variables"))
        self._layout = layout.following(known)
        self._keeps_rows = True
        self._support = Support(*read(_SUPPORT))
        self._constraints, self._relations = Constraints(), Relations()
        if "relations" in content:
            self._relations = Relations.unpack(content["relations"], names)
        if "constraints" in content:
            held = unpack_constraints(content["constraints"], len(names))
            self._constraints, self.constraints = held
            self._support_if_free = Support(*read(_FREE_SUPPORT))
        self._unpack(read)
        if "report" in content:
            self.report_ = self._report_class(**content["report"])
        return self

    def _pack(self) -> dict[str, Any]:
        """Return the content of a file that is the subclass's own."""
        raise NotImplementedError

    def _unpack(self, read: Reader) -> None:
        """Undo `_pack`."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
