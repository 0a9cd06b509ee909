"""Fits of a Stan program, through CmdStanPy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skcalib._core.notes import warn
from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.interop import Samples
from skcalib.models._backend import Backend, Columns, Data
from skcalib.models._stan.program import DIGITS, Program, scratch

# CmdStanPy's method for each name, and the options that differ from its defaults.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "nuts": ("sample", {"chains": 1, "parallel_chains": 1, "show_progress": False}),
    # Whether such a fit is good enough is what is being checked.
    "vi": ("variational", {"require_converged": False}),
    "laplace": ("laplace_sample", {}),
    "pathfinder": ("pathfinder", {}),
}


@dataclass
class StanBackend(Backend):
    """See `Backend`; the prior and the simulator come from elsewhere."""

    program: Program
    fixed: Mapping[str, Any]
    columns: Columns
    template: Data
    observed: Data | None
    method: str | None
    options: Mapping[str, Any]

    def log_likelihood(self, theta: Array, data: Data) -> Array:
        try:
            return self.program.log_likelihood(
                theta, self.columns, {**self.fixed, **data}
            )
        except RuntimeError as error:
            # Equal values favour no member, and the finished fits are kept.
            warn(
                f"A fit's log likelihood is left out, since Stan refused it: {error}",
                stacklevel=2,
            )
            return np.zeros(len(theta))

    def run(self, data: Mapping[str, Any], rng: np.random.Generator) -> Samples:
        """Fit any data, which may replace fixed ones such as a size."""
        assert self.method is not None
        name, defaults = METHODS[self.method]
        inputs, seed = self.program.inputs({**self.fixed, **data}), draw_seed(rng)
        with scratch() as folder:
            shared = {"seed": seed, "sig_figs": DIGITS, "output_dir": folder}
            if self.method == "laplace":
                defaults = {"opt_args": shared}
            fit = getattr(self.program.model, name)(
                data=inputs, **defaults | shared | dict(self.options)
            )
            draws = {name: fit.stan_variable(name) for name in self.columns}
            if self.method != "nuts":
                return Samples(draws)
            stats = {name: v.T for name, v in fit.method_variables().items()}
        depth = self.options.get("max_treedepth") or 10
        stats["reached_max_treedepth"] = stats["treedepth__"] >= depth
        return Samples(draws, n_chains=fit.chains, stats=stats)

    def container(self, draws: Array) -> Any:
        return self.columns.split(draws)
