"""A compiled Stan program: what it declares, and its density at given points."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import cmdstanpy
import numpy as np

from skcalib._core.typing import Array
from skcalib.interop import stated_blocks
from skcalib.models._backend import Columns

DIGITS = 17  # With fewer, a simplex that is read back no longer sums to 1.
# The constraint of each type, and the number of axes that it spans.
_CONSTRAINTS = {
    "simplex": ("simplex", 1),
    "row_stochastic_matrix": ("simplex", 1),
    "ordered": ("ordered", 1),
    "positive_ordered": ("positive_ordered", 1),
    "corr_matrix": ("correlation", 2),
    "cholesky_factor_corr": ("corr_cholesky", 2),
    "cov_matrix": ("covariance", 2),
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BLOCK = re.compile(r"(?:^|\})\s*parameters\s*\{(.*?)\}", re.DOTALL)
_BOUND = re.compile(
    r"\b(lower|upper)\s*=\s*(-?)\s*([\d.]+(?:[eE][-+]?\d+)?|\w+)\s*[,>]"
)


class _Unlogged:
    """Switches off cmdstanpy's one logger, from the first thread in to the last out."""

    def __init__(self) -> None:
        self._lock, self._n_inside, self._stack = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._stack.enter_context(cmdstanpy.disable_logging())
            self._n_inside += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._stack.close()


_UNLOGGED = _Unlogged()


@contextmanager
def scratch() -> Iterator[Path]:
    """Give a folder for one run of CmdStan, which is not logged."""
    with _UNLOGGED, TemporaryDirectory() as folder:
        yield Path(folder)


class Program:
    """Its files and its variables; it pickles without compiling again."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, str) and "{" in source:
            raise ValueError(
                "Pass the path of a .stan file, and not the program's text."
            )
        with _UNLOGGED:
            is_model = isinstance(source, cmdstanpy.CmdStanModel)
            self.model = (
                source if is_model else cmdstanpy.CmdStanModel(stan_file=source)
            )
            self.info = self.model.src_info()
        self.code = _COMMENT.sub("", self.model.code())

    def names(self, *blocks: str) -> list[str]:
        return [name for block in blocks for name in self.info[block]]

    def inputs(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Return the data that it reads; Stan takes no float for an integer."""
        declared = self.info["inputs"]
        if missing := [name for name in declared if name not in data]:
            raise ValueError(f"{self.model.stan_file} needs the data {missing}.")
        arrays = {name: np.asarray(data[name]) for name in declared}
        return {
            name: v.astype(int)
            if declared[name]["type"] == "int" and np.all(v == np.round(v))
            else v
            for name, v in arrays.items()
        }

    def support(
        self, columns: Columns, data: Mapping[str, Any]
    ) -> tuple[Array, dict[tuple[int, ...], Any], list[str]]:
        """Return bounds and constraints, and the variables with bounds that vary."""
        unread = []
        bounds = np.tile([-np.inf, np.inf], (columns.size, 1))
        constraints: dict[tuple[int, ...], Any] = {}
        block = _BLOCK.search(self.code)
        for declaration in block[1].split(";") if block else []:
            # Without sizes and bounds, the words are a type and the names.
            bare = re.sub(r"<.*>|\[[^\]]*\]+", " ", declaration, flags=re.DOTALL)
            kind, *names = [w for w in re.findall(r"\w+", bare) if w != "array"] or [""]
            for name in filter(columns.__contains__, names):
                grid = columns[name]
                n_left = len(re.findall(r"\b(?:lower|upper)\s*=", declaration))
                for end, minus, text in _BOUND.findall(declaration):
                    if text in data or not text.isidentifier():
                        value = np.asarray(data.get(text, text), dtype=float)
                        bounds[grid, int(end == "upper")] = -value if minus else value
                        n_left -= 1
                unread += [name] * (n_left > 0)
                if kind in _CONSTRAINTS:
                    statement, n_axes = _CONSTRAINTS[kind]
                    stated = stated_blocks(statement, grid.shape, n_axes)
                    constraints |= {
                        tuple(grid.flat[list(key)].tolist()): s
                        for key, s in stated.items()
                    }
        return bounds, constraints, unread

    def log_likelihood(
        self, theta: Array, columns: Columns, data: Mapping[str, Any]
    ) -> Array:
        """Return the sum of ``log_lik`` at each theta, or else the log density."""
        header, order = [], []
        for name in self.names("parameters"):
            # Stan's files count from 1, with the first index fastest.
            for index in np.ndindex(columns[name].shape[::-1]):
                header.append(".".join([name, *(str(i + 1) for i in index[::-1])]))
                order.append(columns[name][index[::-1]])
        has_terms = "log_lik" in self.names("generated quantities")
        with scratch() as folder:
            points, inputs, output = (
                folder / n for n in ("in.csv", "in.json", "out.csv")
            )
            table = np.column_stack([np.zeros(len(theta)), theta[:, order]])
            np.savetxt(
                points,
                table,
                delimiter=",",
                header=",".join(["lp__", *header]),
                comments="",
            )
            cmdstanpy.write_stan_json(str(inputs), self.inputs(data))
            method = (
                ["generate_quantities", f"fitted_params={points}"]
                if has_terms
                else ["log_prob", "jacobian=0", f"constrained_params={points}"]
            )
            files = ["data", f"file={inputs}", "output", f"file={output}"]
            command = [self.model.exe_file, *method, *files, f"sig_figs={DIGITS}"]
            run = subprocess.run(command, capture_output=True, text=True, check=False)
            if run.returncode:
                raise RuntimeError(run.stderr.strip())
            first, *rows = (
                line for line in output.read_text().splitlines() if line[:1] not in "#"
            )
        wanted = "log_lik" if has_terms else "lp__"
        used = [j for j, n in enumerate(first.split(",")) if n.split(".")[0] == wanted]
        return np.loadtxt(rows, delimiter=",", usecols=used, ndmin=2).sum(axis=1)
