"""The LV's true apex, which short-axis slices show only to within their spacing."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import normalize_vectors
from heartfit.myocardium.long_axis.contours import APEX_RAY, trace_wall_contours
from heartfit.result.long_axis import LongAxisView, Valve
from heartfit.structures import LV

# The intensity profile through the apex extends this far beyond the labeled wall, on both sides.
PROFILE_MARGIN_MM = 9.0
PROFILE_STEP_MM = 0.25
# The least rise from the wall to either side, as a fraction of the blood's intensity.
MIN_EDGE_CONTRAST = 0.25


def find_apex(views: Sequence[LongAxisView], frame_index: int) -> np.ndarray:
    """Return the endocardial and the epicardial apex in a frame of the stack, as (2, 3) LPS mm: the views' mean."""
    points = []
    for view in views:
        contours = trace_wall_contours(view)
        apexes = np.stack([contours.endocardium[:, APEX_RAY], contours.epicardium[:, APEX_RAY]], axis=1)
        points.append(view.interpolate_at_frame(apexes, frame_index) + view.translation_mm)
    return np.mean(points, axis=0)


def measure_lv_length_mm(views: Sequence[LongAxisView]) -> float:
    """Return the largest distance in the cycle from the mitral valve to the cavity's apex: the views' mean."""
    axes = [
        trace_wall_contours(view).endocardium[:, APEX_RAY] - view.hinges[Valve.MITRAL].mean(axis=1) for view in views
    ]
    return float(np.mean([np.linalg.norm(view_axes, axis=1).max() for view_axes in axes]))


def measure_apical_thickness_mm(views: Sequence[LongAxisView], frame_index: int) -> float:
    """Return the wall's thickness at the apex in a frame of the stack: the median of the views that show both edges.

    It is the width of the dark band between blood and fat, because the network's own thickness there is drawn toward
    that of its training data. Returns NaN if no view shows such a band.
    """
    widths_mm = [width for view in views if (width := _measure_band_width_mm(view, view.find_view_frame(frame_index)))]
    return float(np.median(widths_mm)) if widths_mm else np.nan


def _measure_band_width_mm(view: LongAxisView, frame_index: int) -> float | None:
    """Return the full width at half depth of the intensity minimum in the apical wall; None if a side lacks an edge."""
    contours = trace_wall_contours(view)
    inner, outer = (points[frame_index, APEX_RAY] for points in (contours.endocardium, contours.epicardium))
    direction = normalize_vectors(outer - view.hinges[Valve.MITRAL][frame_index].mean(axis=0))
    wall_mm = np.linalg.norm(outer - inner)
    positions_mm = np.arange(-PROFILE_MARGIN_MM, wall_mm + PROFILE_MARGIN_MM, PROFILE_STEP_MM)
    offsets = np.outer([-1, 0, 1], np.cross(direction, view.grid.steps[0]))
    pixels = view.to_pixels(inner + np.outer(positions_mm, direction) + offsets[:, None])
    samples = ndimage.map_coordinates(view.images[frame_index], np.moveaxis(pixels, -1, 0), np.float32, order=1)
    profile = samples.mean(axis=0)
    minimum_index = np.where(
        (positions_mm >= 0) & (positions_mm <= wall_mm + PROFILE_STEP_MM), profile, np.inf
    ).argmin()
    blood_intensity = np.median(view.images[frame_index][view.labels[frame_index] == LV.label])
    width_mm = 0.0
    for side in (profile[minimum_index::-1], profile[minimum_index:]):
        rises = side - side[0]
        if rises.max() < MIN_EDGE_CONTRAST * blood_intensity:
            return None
        width_mm += PROFILE_STEP_MM * (np.argmax(rises > rises.max() / 2) - 0.5)
    return float(width_mm)
