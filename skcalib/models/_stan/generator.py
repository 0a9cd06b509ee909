"""A generating program, which draws parameters and data together."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np

from skcalib._core.random import draw_seed
from skcalib._core.typing import Array
from skcalib.interop import Prior
from skcalib.models._backend import Columns, Data, refuse
from skcalib.models._stan.program import DIGITS, Program, scratch
from skcalib.simulation import NEEDS_SIMULATOR

_BLOCK = 256  # The most draws of one run, and so the most that a simulation repeats.


class Generator(Prior):
    """The prior that a program draws from, and the data that came with each draw.

    A program cannot be run at a given theta. So each draw is remembered by its seed and
    row, and ``simulate`` runs that seed again.
    """

    def __init__(
        self, program: Program, model: Program, data: Mapping[str, Any]
    ) -> None:
        if parameters := program.names("parameters"):
            raise ValueError(
                f"The generator has the parameters {parameters}. It must draw "
                "everything in generated quantities, with _rng functions."
            )
        self.program, self.inputs = program, program.inputs(data)
        example = self._run(0, 2)
        for name in model.names("parameters"):
            if name not in example:
                refuse(name, "is not among the generator's generated quantities.")
            if np.array_equal(*example[name]):
                refuse(
                    name,
                    "is the same in every draw of the generator. Draw it in generated "
                    "quantities, and not in transformed data.",
                )
        self.columns = Columns.of(
            {k: example[k].shape[1:] for k in model.names("parameters")}
        )
        self.example = {k: example[k][0] for k in model.names("inputs") if k in example}
        self.origins: dict[bytes, tuple[int, int]] = {}

    def _run(self, seed: int, n: int) -> Data:
        with scratch() as folder:
            fit = self.program.model.sample(
                self.inputs,
                chains=1,
                iter_sampling=n,
                fixed_param=True,
                seed=seed,
                sig_figs=DIGITS,
                output_dir=folder,
                show_progress=False,
            )
            return fit.stan_variables()

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return draws (n, n_params)."""
        theta = np.empty((n, self.columns.size))
        for start in range(0, n, _BLOCK):
            seed, block = draw_seed(rng), theta[start : start + _BLOCK]
            block[:] = self.columns.join(self._run(seed, len(block)), len(block))
            self.origins.update({_key(row): (seed, i) for i, row in enumerate(block)})
        return theta

    def simulate(self, theta: Array, rng: np.random.Generator) -> Data:
        """Return the data that were drawn with theta."""
        if (origin := self.origins.get(_key(theta))) is None:
            raise ValueError(NEEDS_SIMULATOR)
        seed, row = origin
        values = self._run(seed, row + 1)
        return {name: values[name][row] for name in self.example}


def _key(theta: Any) -> bytes:
    return blake2b(np.asarray(theta, np.float64).tobytes(), digest_size=12).digest()
