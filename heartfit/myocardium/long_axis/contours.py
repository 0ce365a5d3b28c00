"""The LV wall's contours in a labeled long-axis view, as points that correspond between frames."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import normalize_vectors
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.structures import LV, LV_WALL

# Rays leave the LV's axis at these fractions of the way from the valve to the apex, and at these angles to it.
_SIDE_RAYS = ((0.14, 90), (0.28, 90), (0.42, 90), (0.56, 90), (0.7, 90), (0.7, 60), (0.7, 30))
RAY_FRACTIONS, RAY_DEGREES = np.array(
    [*((fraction, -degrees) for fraction, degrees in _SIDE_RAYS), (0.7, 0), *reversed(_SIDE_RAYS)]
).T
APEX_RAY = len(_SIDE_RAYS)
RAY_STEP_PIXELS = 0.5
RAY_LENGTH_PIXELS = 45
# The apex is the centroid of the pixels that are at most this much nearer to the valve than the farthest one.
APEX_DEPTH_PIXELS = 4.0


@dataclass(frozen=True, eq=False)
class WallContours:
    """Both sides of the wall in each of a view's F frames, from the first mitral hinge over the apex to the second.

    Attributes:
        endocardium: (F, N, 3) LPS mm in the view's plane, without the hinges. Point `APEX_RAY` is the apex.
        epicardium: The same.
    """

    endocardium: np.ndarray
    epicardium: np.ndarray


@lru_cache(len(ViewType))  # The measurements, the bullseyes and the curves all need them.
def trace_wall_contours(view: LongAxisView) -> WallContours:
    """Intersect rays from the LV's axis with the borders of the cavity and of the wall."""
    valve_centers = view.to_pixels(view.hinges[Valve.MITRAL]).mean(axis=1)
    contours = view.to_world(np.array(list(map(_trace_frame, view.labels, valve_centers))))
    return WallContours(contours[:, 0], contours[:, 1])


def _trace_frame(labels: np.ndarray, valve_center: np.ndarray) -> np.ndarray:
    """Return the (2, N, 2) endocardial and epicardial points as (row, column) indices."""
    cavity_mask = labels == LV.label
    epicardial_mask = cavity_mask | (labels == LV_WALL.label)
    offsets = np.argwhere(epicardial_mask) - valve_center
    distances = np.linalg.norm(offsets, axis=1)
    axis = distances.max() * normalize_vectors(offsets[distances > distances.max() - APEX_DEPTH_PIXELS].mean(axis=0))
    angles = np.arctan2(axis[1], axis[0]) + np.radians(RAY_DEGREES)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    origins = valve_center + np.outer(RAY_FRACTIONS, axis)
    steps = np.arange(RAY_STEP_PIXELS / 2, RAY_LENGTH_PIXELS, RAY_STEP_PIXELS)
    coordinates = origins.T[..., None] + directions.T[..., None] * steps
    points = []
    for mask in (cavity_mask, epicardial_mask):
        samples = ndimage.map_coordinates(mask.view(np.uint8), coordinates, np.float32, order=1)
        radii = RAY_STEP_PIXELS * np.minimum.accumulate(samples, axis=1).sum(axis=1)
        points.append(origins + radii[:, None] * directions)
    return np.array(points)
