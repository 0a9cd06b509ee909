"""The table of aspects: what a statistic looks at, and how a report speaks of it."""

from enum import Enum


class Aspect(Enum):
    """What a statistic responds to. To add an aspect, add a row.

    A row holds the aspect in words, its group in the plot of the evidence, and the
    kind of finding that it supports once shift, width and correlation are ruled out.
    """

    LOCATION = "location", "location", "bias"
    # Too narrow or too wide, as the coverage decides.
    SPREAD = "spread", "spread", "width"
    JOINT_SPREAD = "joint spread", "spread", "dependence"
    SHAPE = "marginal shape", "shape", "shape"
    DENSITY = "joint density", "shape", "shape"
    CORRELATION = "correlation", "dependence", "dependence"
    CURVATURE = "nonlinear dependence", "dependence", "dependence"
    DATA_LOCATION = "location given the data", "data", "data_dependent"
    DATA_SPREAD = "spread given the data", "data", "data_dependent"
    DATA_FORM = "skewness or correlation given the data", "data", "data_dependent"
    # The learned statistic names its own kind of finding.
    REGION = "a rare region", "shape", "other"
    SUBGROUP = "the errors on a few data sets", "data", "other"
    QUANTITY = "the ranks of a quantity", "quantities", "other"

    def __init__(self, words: str, group: str, kind: str) -> None:
        self.words, self.group, self.kind = words, group, kind
