"""The slices that a fit ignores, in heart coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from heartfit.errors import InputError
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.structures import LV, LV_WALL, RV

SHELLS_BY_BASE_LABEL = {LV.label: (LV.label, LV_WALL.label), RV.label: (RV.label,)}


@dataclass(frozen=True, eq=False)
class FitConstraints:
    """The constraints on one fit. Slices are indexed from the base.

    Attributes:
        missing_slices: The slices that were not acquired, or were left out.
        previous_extent: The extent of the frame's previous fit, if it has one.
    """

    missing_slices: tuple[int, ...] = ()
    previous_extent: SliceExtent | None = None

    @classmethod
    def from_missing_slices(cls, coordinate_system: HeartCoordinateSystem, grid_indices: Iterable[int]) -> Self:
        """Validate and convert missing slices that are indexed as in the grid."""
        return cls(tuple(sorted({convert_slice_index(coordinate_system, index) for index in grid_indices})))

    def constrain_extent(self, extent: SliceExtent) -> SliceExtent:
        """Apply the constraints to the extent that was estimated from the image.

        Leaving out an end slice does not shorten a shell that covered it in `previous_extent`.
        """
        first_slices = dict(extent.first_slices)
        last_slices = dict(extent.last_slices)
        previous = self.previous_extent or extent
        for shell in SHELLS:
            while first_slices[shell] > previous.first_slices[shell] and first_slices[shell] - 1 in self.missing_slices:
                first_slices[shell] -= 1
            while last_slices[shell] < previous.last_slices[shell] and last_slices[shell] + 1 in self.missing_slices:
                last_slices[shell] += 1
        return replace(extent, first_slices=first_slices, last_slices=last_slices, missing_slices=self.missing_slices)


def convert_slice_index(coordinate_system: HeartCoordinateSystem, grid_index: int) -> int:
    """Convert the grid index of a corrected slice to its index from the base, or raise `InputError`."""
    slice_indices = coordinate_system.slice_indices
    if not 0 <= grid_index < len(slice_indices):
        raise InputError(
            f"A correction in slice {grid_index} lies outside the stack. "
            f"Choose a slice from 0 to {len(slice_indices) - 1}."
        )
    return int(slice_indices[grid_index])
