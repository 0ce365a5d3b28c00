"""Fits the valve planes of a stack's frame to the hinges of its long-axis views."""

from collections.abc import Sequence

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.result.long_axis import LongAxisView, Valve
from heartfit.result.valve_plane import PlaneSource, ValvePlane
from heartfit.structures import LV, RV

# A hinge's error over the standard deviation of a plane's slope. It decides the tilt in a direction without hinges.
SLOPE_REGULARIZATION_MM = 6.0


def fit_valve_planes(views: Sequence[LongAxisView], frame_index: int, axes: np.ndarray) -> dict[int, ValvePlane]:
    """Return the LV's mitral plane and the RV's tricuspid plane by label, as far as the views have their hinges.

    Args:
        views: They may have other frame counts than the stack.
        frame_index: The frame's index in the stack.
        axes: (3, 3) the stack's heart axes. The last points to the apex.
    """
    planes = {}
    for valve, ventricle in ((Valve.MITRAL, LV), (Valve.TRICUSPID, RV)):
        hinges = [
            view.interpolate_at_frame(view.hinges[valve], frame_index) + view.translation_mm
            for view in views
            if valve in view.hinges
        ]
        if hinges:
            planes[ventricle.label] = _fit_plane(np.concatenate(hinges), axes)
    return planes


def _fit_plane(points: np.ndarray, axes: np.ndarray) -> ValvePlane:
    """Fit the depth of (N, 3) points as a linear function of x and y, by ridge regression."""
    center = points.mean(axis=0)
    offsets = (points - center) @ axes.T
    normal_matrix = offsets[:, :2].T @ offsets[:, :2] + SLOPE_REGULARIZATION_MM**2 * np.eye(2)
    slopes = np.linalg.solve(normal_matrix, offsets[:, :2].T @ offsets[:, 2])
    return ValvePlane(center, normalize_vectors(axes[2] - slopes @ axes[:2]), PlaneSource.LONG_AXIS)
