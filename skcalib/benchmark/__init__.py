"""Compare inference algorithms on problems whose posterior is known."""

from skcalib.benchmark._calibrated import Calibrated
from skcalib.benchmark._results import BenchmarkResults
from skcalib.benchmark._runner import run_benchmark

__all__ = ["BenchmarkResults", "Calibrated", "run_benchmark"]
