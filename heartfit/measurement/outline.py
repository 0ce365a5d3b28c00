"""A lumen's outline in one plane, which is what the search at each site returns."""

from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import UnmeasuredReason


@dataclass(frozen=True, eq=False)
class Outline:
    """A planar contour.

    Attributes:
        contour: (CONTOUR_POINT_COUNT, 3) points in LPS mm.
        normal: (3,) unit normal of their plane.
    """

    contour: np.ndarray
    normal: np.ndarray


type OutlineOrReason = Outline | UnmeasuredReason
