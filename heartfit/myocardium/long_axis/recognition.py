"""Recognizes the standard long-axis views by their position relative to the fitted short-axis stack.

Series descriptions are often wrong, and are never read.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.result.long_axis import ViewType
from heartfit.structures import LV, RV

# A view of the LV passes its axis within this many cavity radii, at both of these fractions of the LV's length.
MAX_AXIS_DISTANCE_RADII = 0.65
AXIS_CHECK_FRACTIONS = (0.15, 0.85)
RV_BASAL_FRACTION = 0.25
# Angles are about the LV's axis, from the RV (0) toward the anterior wall (90), and start here.
MIN_VIEW_ANGLE_DEGREES = -52.0
MAX_FOUR_CHAMBER_DEGREES = 20.0
MAX_THREE_CHAMBER_DEGREES = 72.0
# The 3-chamber view's range widens by this if the view shows the outflow tract, and otherwise narrows by half of it.
AMBIGUITY_DEGREES = 20.0


@dataclass(frozen=True, eq=False)
class LvAxis:
    """The LV's long axis at end diastole, to within half a slice spacing.

    Attributes:
        short_axes: (2, 3) LPS unit vectors in the slices: toward the RV's centroid, and toward the anterior wall.
        base: (3,) LPS center of the cavity's basal face.
        apex: (3,) LPS center of its apical face.
        radius_mm: Of the cavity's largest cross section.
    """

    short_axes: np.ndarray
    base: np.ndarray
    apex: np.ndarray
    radius_mm: float

    @classmethod
    def from_labels(cls, labels: np.ndarray, coordinate_system: HeartCoordinateSystem) -> Self:
        """Fit a line to the LV cavity of a label map on the stack's grid."""
        grid = coordinate_system.grid
        points = coordinate_system.to_local(grid.to_world(np.argwhere(labels == LV.label)))
        depths = points[:, 2]
        slope, intercept = np.polyfit(depths, points, 1)
        spacing_mm = coordinate_system.slice_spacing_mm
        ends = intercept + np.outer([depths.min() - spacing_mm / 2, depths.max() + spacing_mm / 2], slope)
        pixel_count = (coordinate_system.get_slices(labels) == LV.label).sum(axis=(1, 2)).max()
        area_mm2 = pixel_count * grid.spacing.prod() / spacing_mm
        base, apex = coordinate_system.to_world(ends)
        # The RV's basal part is omitted, because its outflow tract lies anteriorly.
        rv_points = coordinate_system.to_local(grid.to_world(np.argwhere(labels == RV.label)))
        rv_points = rv_points[rv_points[:, 2] > ends[0, 2] + RV_BASAL_FRACTION * np.ptp(ends[:, 2])]
        rv_offsets = rv_points - intercept - np.outer(rv_points[:, 2], slope)
        x, y = normalize_vectors(rv_offsets[:, :2].mean(axis=0)) if len(rv_points) else (1.0, 0.0)
        short_axes = np.array([[x, y], [-y, x]]) @ coordinate_system.axes[:2]
        return cls(short_axes, base, apex, float(np.sqrt(area_mm2 / np.pi)))

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(self.apex - self.base))

    @property
    def direction(self) -> np.ndarray:
        """(3,) unit vector toward the apex."""
        return (self.apex - self.base) / self.length_mm


@dataclass(frozen=True, eq=False)
class ViewGeometry:
    """How a plane cuts the LV.

    Attributes:
        axes: (3, 3) LPS unit vectors: the normal, and the directions of the standard window's rows and columns.
        base: (3,) the projection of the LV's base onto the plane.
        angle_degrees: Of the columns' direction.
        axis_distance_mm: The larger of the plane's distances from the LV's axis near the base and near the apex.
    """

    axes: np.ndarray
    base: np.ndarray
    angle_degrees: float
    axis_distance_mm: float


def locate_view(grid: Grid, lv_axis: LvAxis) -> ViewGeometry | None:
    """Relate a single-slice grid to the LV. Returns None unless the plane passes along the LV's axis."""
    normal = normalize_vectors(grid.steps[0])
    axis_points = lv_axis.base + np.outer(AXIS_CHECK_FRACTIONS, lv_axis.apex - lv_axis.base)
    distance_mm = float(np.abs((axis_points - grid.origin) @ normal).max())
    if distance_mm > MAX_AXIS_DISTANCE_RADII * lv_axis.radius_mm:
        return None
    row_direction = normalize_vectors(lv_axis.direction - (lv_axis.direction @ normal) * normal)
    column_direction = np.cross(normal, row_direction)
    x, y = lv_axis.short_axes @ column_direction
    half_turn_count, offset_degrees = divmod(np.degrees(np.arctan2(y, x)) - MIN_VIEW_ANGLE_DEGREES, 180)
    if half_turn_count % 2:
        column_direction = -column_direction
    return ViewGeometry(
        axes=np.array([np.cross(row_direction, column_direction), row_direction, column_direction]),
        base=lv_axis.base - ((lv_axis.base - grid.origin) @ normal) * normal,
        angle_degrees=float(MIN_VIEW_ANGLE_DEGREES + offset_degrees),
        axis_distance_mm=distance_mm,
    )


def classify_view(angle_degrees: float, has_aortic_valve: bool, has_tricuspid_valve: bool) -> ViewType:
    """Name a view by its angle. Near the limit between two views, the valves that it shows decide."""
    margin_degrees = AMBIGUITY_DEGREES if has_aortic_valve and not has_tricuspid_valve else -AMBIGUITY_DEGREES / 2
    if angle_degrees < MAX_FOUR_CHAMBER_DEGREES - margin_degrees:
        return ViewType.FOUR_CHAMBER
    if angle_degrees < MAX_THREE_CHAMBER_DEGREES + margin_degrees:
        return ViewType.THREE_CHAMBER
    return ViewType.TWO_CHAMBER
