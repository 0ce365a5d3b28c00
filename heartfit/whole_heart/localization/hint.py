"""The user's hint at the location of the heart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.errors import InvalidOptionError
from heartfit.geometry.grid import Grid, compute_grid_corners
from heartfit.options import WholeHeartOptions

POINT_SEARCH_RADIUS_MM = 220.0
BOX_MARGIN_FRACTION = 0.3
MIN_SEARCH_EXTENT_MM = 12.0
# The largest heart size that a box allows, relative to its longest edge.
MAX_SIZE_TO_BOX_RATIO = 1.2


@dataclass(frozen=True, eq=False)
class LocationHint:
    """A point or a box, in LPS mm. With neither, the whole scan is searched.

    Attributes:
        point: (3,) a point inside the heart.
        box: (2, 3) the lower and upper bounds of a box around the heart.
    """

    point: np.ndarray | None = None
    box: np.ndarray | None = None

    @classmethod
    def from_options(cls, options: WholeHeartOptions, grid: Grid) -> Self:
        """Build the hint of `options.point` or `options.box`.

        Raises:
            InvalidOptionError: The hint lies outside `grid`, or the box is too small.
        """
        if options.point:
            hint = cls(point=np.array(options.point))
            hint._check_inside(grid, "point", f"`point={options.point}`")
        elif options.box:
            hint = cls(box=np.sort(options.box, axis=0))
            if np.ptp(hint.search_bounds, axis=0).min() < MIN_SEARCH_EXTENT_MM:
                message = f"`box={options.box}` is too small to contain a heart. Give opposite corners, in millimeters."
                raise InvalidOptionError(message, "box")
            hint._check_inside(grid, "box", f"The center of `box={options.box}`")
        else:
            hint = cls()
        return hint

    @property
    def is_given(self) -> bool:
        return self.point is not None or self.box is not None

    @property
    def search_bounds(self) -> np.ndarray:
        """(2, 3) lower and upper bounds of the region to search. Defined only if `is_given`."""
        if self.box is not None:
            return self.box + BOX_MARGIN_FRACTION * (self.box - self.box[::-1])
        return np.asarray(self.point) + POINT_SEARCH_RADIUS_MM * np.array([[-1], [1]])

    def translate(self, translation: np.ndarray) -> "LocationHint":
        """Return the hint moved by a (3,) `translation` in mm."""
        return LocationHint(
            point=None if self.point is None else self.point + translation,
            box=None if self.box is None else self.box + translation,
        )

    def allows_centers(self, centers: np.ndarray, size_mm: float) -> np.ndarray:
        """Return which of the (3, ...) `centers` are consistent with the hint, for a heart of `size_mm`."""
        centers = np.moveaxis(centers, 0, -1)
        if self.box is not None:
            edges_mm = self.box[1] - self.box[0]
            is_central = (np.abs(centers - self.box.mean(axis=0)) < edges_mm / 3).all(axis=-1)
            return is_central & (size_mm < MAX_SIZE_TO_BOX_RATIO * edges_mm.max())
        if self.point is not None:
            return np.linalg.norm(centers - self.point, axis=-1) < size_mm
        return np.ones(centers.shape[:-1], bool)

    def _check_inside(self, grid: Grid, parameter: str, subject: str) -> None:
        index = grid.to_index(self.search_bounds.mean(axis=0))
        if (index < -0.5).any() or (index > np.array(grid.shape) - 0.5).any():
            corners = compute_grid_corners(grid)
            ranges = ", ".join(
                f"{axis} {lower:.0f} to {upper:.0f}"
                for axis, lower, upper in zip("LPS", corners.min(axis=0), corners.max(axis=0), strict=True)
            )
            raise InvalidOptionError(
                f"{subject} lies outside the image, which spans {ranges} mm. Give LPS millimeters; Slicer shows RAS, "
                "in which the first two signs are reversed.",
                parameter,
            )
