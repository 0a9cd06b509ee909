"""What ``calibrate`` returns."""

from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from skcalib._core.constraints.scale import Constraints
from skcalib._core.notes import warn
from skcalib._core.typing import Array
from skcalib._core.validation import as_floats
from skcalib.calibration._base import BaseCalibrator
from skcalib.calibration._calibrate.fit import Outcome
from skcalib.calibration._calibrate.held_out import build_report
from skcalib.calibration._calibrate.report import CalibrationReport
from skcalib.calibration._calibrate.rounds import data_for
from skcalib.calibration._calibrate.space import Space
from skcalib.calibration._mean_row import constrained_mean
from skcalib.diagnostics import plot_corner
from skcalib.interop import (
    Coordinates,
    Layout,
    as_posterior,
    find_places,
    is_labelled,
    layout_of,
    read_fit,
    read_truth,
    take_coordinates,
    to_dataset,
)
from skcalib.plot import CornerDisplay, PosteriorDisplay


class CalibrationResult:
    """The corrected posterior that `calibrate` returns, and the evidence for it.

    Attributes
    ----------
    draws : ndarray of shape (n_draws, n_params)
        The corrected draws at the observed data, in the order of the prior. `transform`
        and `to_xarray` give them with labels.
    posterior : InferenceData, DataTree, dict or None
        If a model was calibrated, ``draws`` in its library's container.
    observed_draws : ndarray of shape (n_draws, n_params)
        The same draws before the correction.
    parameter_names : list of str
        One name for each column.
    calibrator : calibrator
        The fitted map. It takes the columns of the corrected parameters alone.
    simulations : Simulations
        All rounds, in order. ``sample_weight`` holds the weights of the fit, and
        ``log_ratio`` each row's ratio under its own proposal, if that is known exactly.
    proposal : distribution
        The law of the last round, which `simulate` takes as a prior or a proposal, for
        fresh simulations. Pickling leaves it out, since it holds the prior.
    round_sizes : list of int
        The number of rows from each round.
    report : CalibrationReport
        The checks on held-out simulations. It is computed when first read.
    """

    # The first release pickled none of these.
    posterior: Any = None
    _space: Space | None = None
    _observed: Array | None = None
    _coordinates: Coordinates = ()

    def __init__(
        self, outcome: Outcome, notes: list[str], alpha: float, seed: int
    ) -> None:
        rounds = outcome.rounds
        self.draws = outcome.draws
        self.observed_draws = rounds.observed_draws
        self.parameter_names = rounds.space.names
        self.calibrator = outcome.calibrator
        self.simulations = rounds.sims
        self.proposal = rounds.proposals[-1]
        self.round_sizes = rounds.sizes
        self._chosen = rounds.space.chosen
        self._space = copy(rounds.space)
        del self._space.prior, self._space.pool  # Only its bounds are needed.
        self._observed = rounds.observed
        self._evidence = (outcome, notes, alpha, seed)
        self._coordinates = rounds.sims._coordinates
        if isinstance(self.calibrator, BaseCalibrator):  # It saw only arrays.
            own = take_coordinates(self._coordinates, self._chosen)
            self.calibrator._layout = self.calibrator._fitted_layout().following(own)

    @cached_property
    def report(self) -> CalibrationReport:
        """The checks on held-out simulations."""
        return build_report(*self._evidence)

    @property
    def _layout(self) -> Layout:
        return layout_of(tuple(self.parameter_names)).following(self._coordinates)

    def __getstate__(self) -> dict[str, Any]:
        # The proposals hold the user's prior, which need not survive pickling.
        return {
            **vars(self),
            "report": self.report,
            "proposal": None,
            "_evidence": None,
        }

    def __repr__(self) -> str:
        return (
            f"<CalibrationResult draws: {self.draws.shape}, simulations: "
            f"{len(self.simulations)}; print its report>"
        )

    def transform(self, X: Any) -> Any:
        """Correct a fit of the observed data, and return it in its own container.

        The fit that `calibrate` got as ``observed_draws`` comes back holding ``draws``.
        As there, a draw outside the prior's support is replaced by another.

        Parameters
        ----------
        X : array-like of shape (n_draws, n_params) or any container of one fit
            Uncorrected draws of all the parameters, as the sampler returns them.

        Returns
        -------
        draws : same type as ``X``
            The corrected draws, with the labels, chains and precision of ``X``.
            NumPyro's ``MCMC`` gives a dict of (n_chains, n_draws, ...).

        Warns
        -----
        UserWarning
            If ``X`` holds other variables. They are kept, so derived ones are stale.
        """
        names, chosen = self.parameter_names, self._chosen
        places = find_places(X, self._layout, names, "X")
        values = as_floats(X, "X") if places is None else places.values()
        if isinstance(values, list) or values.ndim > 2:
            raise ValueError(
                "X must be one fit of the observed data, as (n_draws, n_params), a "
                "dict of (n_draws, ...) or a container that labels its chains; got "
                f"{len(values)} fits. Join the chains one after another."
            )
        draws = as_posterior(values, names)[None]
        if self._space is not None:
            self._space.check_observed_draws(draws[0])
            if n_outside := self._space.confine(draws):
                warn(
                    f"{n_outside} draws of X lay outside the prior's support, and "
                    "were replaced by others.",
                    stacklevel=2,
                )
        data = None if self._observed is None else self._observed[None]
        draws[..., chosen] = self.calibrator.transform(
            draws[..., chosen], **data_for(self.calibrator, data)
        )
        corrected = draws.reshape(values.shape)
        if places is None:
            return corrected
        constraints = Constraints() if self._space is None else self._space.constraints
        mean = partial(constrained_mean, constraints=constraints)
        return places.replace(corrected, "X", mean, stacklevel=2)

    def to_xarray(self) -> Any:
        """Return ``draws`` as a Dataset of one chain, which ArviZ takes.

        To keep a fit's own chains and attributes, pass that fit to `transform`.

        Returns
        -------
        posterior : xarray.Dataset
            A variable (chain, draw, ...) for each of the prior's, with the dimensions
            and labels that the sampler gave it.
        """
        return to_dataset(self.draws, self.parameter_names, self._coordinates)

    def plot(
        self, *, reference: Any = None, truth: Any = None, ax: Any = None
    ) -> PosteriorDisplay:
        """Draw each corrected parameter's posterior, before and after.

        Parameters
        ----------
        reference : array-like of shape (n_draws, n_params), default=None
            Draws from the exact posterior, to compare with.
        truth : array-like of shape (n_params,) or dict, default=None
            The true parameters, to mark.
        ax : array-like of Axes, default=None
            One for each corrected parameter; by default, a new figure.

        Returns
        -------
        display : PosteriorDisplay
            Holds ``figure_`` and ``ax_``.
        """
        names, chosen = self.parameter_names, self._chosen
        reference, truth = self._beside(reference, truth)
        samples = {"approximate": self.observed_draws, "corrected": self.draws}
        if reference is not None:
            samples["reference"] = reference
        samples = {label: draws[:, chosen] for label, draws in samples.items()}
        truth = None if truth is None else truth[chosen]
        names = [names[j] for j in chosen]
        return PosteriorDisplay(samples, names=names, truth=truth).plot(ax=ax)

    def plot_corner(
        self, *, reference: Any = None, truth: Any = None, **options: Any
    ) -> CornerDisplay:
        """Draw each corrected parameter and each pair, before and after.

        Parameters
        ----------
        reference, truth
            As for `plot`.
        **options : dict
            ``parameters``, ``levels``, ``labels`` or ``ax`` of `skcalib.plot_corner`.

        Returns
        -------
        display : CornerDisplay
            Holds ``figure_`` and ``ax_``.
        """
        names = self.parameter_names
        reference, truth = self._beside(reference, truth)
        options = {"parameters": [names[j] for j in self._chosen]} | options
        samples = self.observed_draws, self.draws, reference
        return plot_corner(*samples, truth=truth, parameter_names=names, **options)

    def _beside(self, reference: Any, truth: Any) -> tuple[Any, Any]:
        """Return a reference sample and a truth, if given, in the order of `draws`."""
        names = self.parameter_names
        if reference is not None:
            reference = read_fit(reference, names, self._coordinates)[0]
        if truth is not None:
            truth = _read_point(truth, names, self._layout)
        return reference, truth


def _read_point(truth: Any, names: list[str], layout: Layout) -> Array:
    """Return one value of each parameter, from a row or from anything labelled."""
    if not is_labelled(truth):
        return as_posterior(np.reshape(truth, (1, -1)), names)[0]
    return read_truth([truth], like=layout).theta[0]
