"""A network with one hidden layer: the form of the conditional family's functions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skcalib._core.typing import Array


def activate(index: Array, bump: Array) -> tuple[Array, Array]:
    """Return the units' values and slopes: tanh, or where ``bump`` its slope."""
    step = np.tanh(index)
    slope = 1 - step**2
    return np.where(bump, slope, step), np.where(bump, -2 * step * slope, slope)


class Network(NamedTuple):
    """x -> x @ linear + activate(x @ inputs) @ amplitude; x starts with a 1."""

    linear: Array  # (n_features, n_outputs)
    inputs: Array  # (n_features, n_units)
    bump: Array  # (n_units,)
    amplitude: Array  # (n_units, n_outputs)

    @classmethod
    def without_units(cls, linear: Array) -> "Network":
        """Make a linear function."""
        inputs, amplitude = linear[:, :0], linear[:0]
        return cls(linear, inputs, np.empty(0, dtype=bool), amplitude)

    def predict(self, x: Array) -> Array:
        """Return (n_rows, n_outputs) values."""
        units = activate(x @ self.inputs, self.bump)[0]
        return x @ self.linear + units @ self.amplitude

    def times(self, matrix: Array) -> "Network":
        """Return the network whose outputs are those of this one @ ``matrix``."""
        return self._replace(
            linear=self.linear @ matrix, amplitude=self.amplitude @ matrix
        )


def add_networks(networks: Sequence[Network]) -> Network:
    """Return the network that is the sum of several."""
    linear, inputs, bump, amplitude = zip(*networks, strict=True)
    return Network(
        np.sum(linear, axis=0), np.hstack(inputs), np.hstack(bump), np.vstack(amplitude)
    )
