"""The standard cardiac planes, from the landmarks of the whole-heart mesh.

The short-axis, two-chamber and four-chamber planes are oriented as in Cerqueira et al., Circulation 105:539, 2002.
The three-chamber plane is oriented like an echocardiogram's parasternal long axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from heartfit.errors import InputError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.result.frame import Frame

SHORT_AXIS = "short-axis"
TWO_CHAMBER = "two-chamber"
THREE_CHAMBER = "three-chamber"
FOUR_CHAMBER = "four-chamber"
PLANE_NAMES = (SHORT_AXIS, TWO_CHAMBER, THREE_CHAMBER, FOUR_CHAMBER)
FIELD_OF_VIEW_FACTOR = 1.25


@dataclass(frozen=True, eq=False)
class CardiacPlane:
    """A square field of view that contains the heart.

    Attributes:
        centre: (3,) LPS position in mm.
        right: (3,) LPS unit vector that points right on the screen.
        up: (3,) LPS unit vector that points up on the screen.
        width_mm: The side of the square.
        depth_range_mm: The heart's minimum and maximum signed distance from the plane, along `view_direction`.
    """

    centre: np.ndarray
    right: np.ndarray
    up: np.ndarray
    width_mm: float
    depth_range_mm: tuple[float, float]

    @property
    def view_direction(self) -> np.ndarray:
        """(3,) unit normal that points away from the viewer."""
        return np.cross(self.up, self.right)

    def build_grid(self, pixel_mm: float, step_mm: float | None = None) -> Grid:
        """Build a (slices, rows, columns) grid whose rows run down the screen.

        Args:
            pixel_mm: The side of a pixel.
            step_mm: The slice spacing of a stack that covers the heart and includes this plane. If None, the grid
                is this plane alone.
        """
        if step_mm:
            first_slice = int(np.rint(self.depth_range_mm[0] / step_mm)) - 1
            last_slice = int(np.rint(self.depth_range_mm[1] / step_mm)) + 1
        else:
            step_mm = pixel_mm
            first_slice = last_slice = 0
        half_width = int(np.ceil(self.width_mm / pixel_mm / 2))
        shape = (last_slice - first_slice + 1, 2 * half_width + 1, 2 * half_width + 1)
        steps = np.array([step_mm * self.view_direction, -pixel_mm * self.up, pixel_mm * self.right])
        return Grid(shape, self.centre + np.array([first_slice, -half_width, -half_width]) @ steps, steps)


def compute_cardiac_planes(frame: Frame) -> dict[str, CardiacPlane]:
    """Return the planes by name. The long-axis planes meet in the line from the mitral valve's center to the apex.

    Raises:
        InputError: The frame has no whole-heart mesh.
    """
    if frame.heart is None:
        raise InputError(
            "The result has no whole-heart mesh, whose landmarks give the planes. Segment a 3D scan of the whole "
            "heart. A heart with unusual connections has no mesh."
        )
    landmarks = frame.heart.landmarks
    points = frame.heart.mesh.points
    axis_midpoint = (landmarks["Mitral valve"] + landmarks["Apex"]) / 2
    offsets = points - axis_midpoint
    axes_by_name = _compute_screen_axes(landmarks)
    width_mm = FIELD_OF_VIEW_FACTOR * max(np.ptp(points @ axes.T, axis=0).max() for axes in axes_by_name.values())
    planes = {}
    for name, axes in axes_by_name.items():
        right, up = axes
        projected = offsets @ axes.T
        depths = offsets @ np.cross(up, right)
        planes[name] = CardiacPlane(
            centre=axis_midpoint + (projected.min(axis=0) + projected.max(axis=0)) / 2 @ axes,
            right=right,
            up=up,
            width_mm=float(width_mm),
            depth_range_mm=(float(depths.min()), float(depths.max())),
        )
    return planes


def _compute_screen_axes(landmarks: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each plane's (2, 3) right and up vectors. They depend on anatomy alone, so mirroring has no effect."""
    apical = normalize_vectors(landmarks["Apex"] - landmarks["Mitral valve"])
    anterior = _orthonormalize(landmarks["Anterior insertion"] - landmarks["Inferior insertion"], apical)
    tricuspid_to_mitral = landmarks["Mitral valve"] - landmarks["Tricuspid valve"]
    mitral_to_aortic = landmarks["Aortic valve"] - landmarks["Mitral valve"]
    return {
        SHORT_AXIS: np.array([_orthonormalize(tricuspid_to_mitral, apical, anterior), anterior]),
        TWO_CHAMBER: np.array([apical, anterior]),
        THREE_CHAMBER: np.array([-apical, _orthonormalize(mitral_to_aortic, apical)]),
        FOUR_CHAMBER: np.array([_orthonormalize(tricuspid_to_mitral, apical), apical]),
    }


def _orthonormalize(vector: np.ndarray, *axes: np.ndarray) -> np.ndarray:
    """Remove a vector's components along orthonormal axes, and scale the remainder to unit length."""
    return normalize_vectors(vector - sum(axis * (vector @ axis) for axis in axes))
