"""What a report says of a tolerance."""

import numpy as np

from skcalib._core.result import listing
from skcalib.diagnostics._report.render import Section
from skcalib.diagnostics._test.tolerance import Acceptance

_WORDS = {True: "ACCEPTABLE", False: "NOT ACCEPTABLE", None: "UNDECIDED"}


def acceptance_section(
    acceptance: Acceptance, tolerance: float, names: list[str]
) -> Section:
    """Give the answer, the largest gap, and what the answer leaves open."""
    acceptable, n_needed, gaps, levels, outside = acceptance
    within = f"within {tolerance:g} of nominal"
    lines = [
        {
            True: f"Every parameter's coverage is {within}, at every level.",
            False: f"The coverage of {listing(np.array(names)[outside].tolist())} is "
            f"not {within}.",
            None: f"It takes roughly {n_needed or 0:,} more simulations to tell "
            f"whether every parameter's coverage is {within}.",
        }[acceptable]
    ]
    if not np.isnan(gaps).all():
        j = np.nanargmax(np.abs(gaps))
        lines.append(
            f"The largest gap, which noise enlarges, is in the {levels[j]:.0%} "
            f"intervals of {names[j]}: they cover {levels[j] + gaps[j]:.0%}."
        )
    lines.append(
        "This speaks only of each parameter's own central intervals, on average over "
        "the simulations. A small bias, a wrong dependence or unused data can leave "
        "those right; the findings tell of such faults."
    )
    return Section(f"{_WORDS[acceptable]} at tolerance {tolerance:g}", lines)
