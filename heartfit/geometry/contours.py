"""Closed contours in a slice, and local edits of them.

A contour is an (N, 2) array of equally spaced points. Coordinates are (row, column) indices times the pixel size in mm.
"""

import numpy as np
from scipy import ndimage
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkFiltersCore import vtkFlyingEdges2D, vtkStripper

from heartfit.geometry.grid import compute_bounding_box
from heartfit.geometry.rasterization import rasterize_contours

POINT_SPACING_MM = 0.5
MIN_POINT_COUNT = 8
# Removes the steps between pixels.
SMOOTHING_SIGMA_PIXELS = 1.0
# A drag moves the contour over this length on either side, which grows with the dragged distance.
DRAG_RADIUS_MM = 24.0
DRAG_RADIUS_PER_MM = 2.0
# An anchor limits a drag if the contour passes within this distance of it, unless it is as near to the dragged point.
ANCHOR_TOLERANCE_MM = 3.0
# A curve is closed if the distance between its ends is below this fraction of its length.
MAX_CLOSED_GAP_FRACTION = 0.12


def trace_contours(mask: np.ndarray, pixel_mm: np.ndarray) -> list[np.ndarray]:
    """Return the smooth contours of a (rows, columns) `mask` with the (2,) pixel size `pixel_mm`."""
    if not (box := compute_bounding_box(mask[None])):
        return []
    padded = np.pad(mask[box[1:]], 1).astype(np.float32)
    image = vtkImageData()
    image.SetDimensions(*padded.shape[::-1], 1)
    image.GetPointData().SetScalars(numpy_to_vtk(padded.ravel(), deep=True))
    edges = vtkFlyingEdges2D()
    edges.SetInputData(image)
    edges.SetValue(0, 0.5)
    stripper = vtkStripper()
    stripper.SetInputConnection(edges.GetOutputPort())
    stripper.SetMaximumLength(stripper.GetMaximumLengthMaxValue())
    stripper.JoinContiguousSegmentsOn()
    stripper.Update()
    corner = np.array([box[1].start, box[2].start])
    points = (vtk_to_numpy(stripper.GetOutput().GetPoints().GetData())[:, 1::-1] - 1 + corner) * pixel_mm
    lines = stripper.GetOutput().GetLines()
    loops = np.split(vtk_to_numpy(lines.GetConnectivityArray()), vtk_to_numpy(lines.GetOffsetsArray())[1:-1])
    sigma = SMOOTHING_SIGMA_PIXELS * pixel_mm.mean() / POINT_SPACING_MM
    return [ndimage.gaussian_filter1d(resample_contour(points[loop[:-1]]), sigma, 0, mode="wrap") for loop in loops]


def resample_contour(polygon: np.ndarray, spacing_mm: float = POINT_SPACING_MM) -> np.ndarray:
    """Return at least `MIN_POINT_COUNT` points at intervals of about `spacing_mm` along a closed (N, 2) `polygon`."""
    closed = np.vstack([polygon, polygon[:1]])
    lengths_mm = _compute_arc_lengths_mm(closed)
    point_count = max(round(lengths_mm[-1] / spacing_mm), MIN_POINT_COUNT)
    samples_mm = np.linspace(0, lengths_mm[-1], point_count, endpoint=False)
    return np.column_stack([np.interp(samples_mm, lengths_mm, coordinates) for coordinates in closed.T])


def fill_contour(contour: np.ndarray, shape: tuple[int, ...], pixel_mm: np.ndarray) -> np.ndarray:
    """Return the mask of `shape` (rows, columns) that `contour` encloses."""
    endpoints = np.stack([contour, np.roll(contour, -1, axis=0)], axis=1) / pixel_mm
    return rasterize_contours(np.zeros(len(contour), int), endpoints, (1, *shape))[0]


def compute_distances_mm(contour: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (..., N) distances from `points` (..., 2) to the N points of `contour`."""
    return np.linalg.norm(contour - points[..., None, :], axis=-1)


def drag_contour(contour: np.ndarray, origin: np.ndarray, target: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Move the contour's nearest point to the (2,) `origin` onto the (2,) `target`, and its neighborhood with it.

    The neighborhood ends at the (M, 2) `anchors` that lie on the contour. The other points keep their exact values.
    """
    index = compute_distances_mm(contour, origin).argmin()
    displacement = target - contour[index]
    half_count = len(contour) // 2
    positions_mm = ((np.arange(len(contour)) - index + half_count) % len(contour) - half_count) * POINT_SPACING_MM
    radius_mm = min(DRAG_RADIUS_MM + DRAG_RADIUS_PER_MM * np.linalg.norm(displacement), half_count * POINT_SPACING_MM)

    distances_mm = compute_distances_mm(contour, anchors)
    anchor_positions_mm = positions_mm[distances_mm.argmin(axis=1)[distances_mm.min(axis=1) < ANCHOR_TOLERANCE_MM]]
    lower_mm = anchor_positions_mm[anchor_positions_mm < -ANCHOR_TOLERANCE_MM].max(initial=-radius_mm)
    upper_mm = anchor_positions_mm[anchor_positions_mm > ANCHOR_TOLERANCE_MM].min(initial=radius_mm)
    fractions = np.minimum(positions_mm / np.where(positions_mm < 0, lower_mm, upper_mm), 1)
    return contour + np.outer((1 - fractions**2) ** 2, displacement)


def redraw_contour(contour: np.ndarray, curve: np.ndarray, anchors: np.ndarray) -> list[np.ndarray]:
    """Drag the contour to both ends of an open (M, 2) `curve`, and return the two ways in which it closes the curve.

    A curve that is nearly closed replaces the whole contour, and is returned alone.
    """
    if np.linalg.norm(curve[-1] - curve[0]) < MAX_CLOSED_GAP_FRACTION * _compute_arc_lengths_mm(curve)[-1]:
        return [curve]
    contour = drag_contour(contour, curve[0], curve[0], anchors)
    contour = drag_contour(contour, curve[-1], curve[-1], np.vstack([anchors, curve[0]]))
    start_index, end_index = compute_distances_mm(contour, curve[[0, -1]]).argmin(axis=1)
    rolled = np.roll(contour, -end_index, axis=0)
    split_index = (start_index - end_index) % len(contour)
    return [np.vstack([curve, arc]) for arc in (rolled[:split_index], rolled[:split_index:-1])]


def interpolate_curve(points: np.ndarray) -> np.ndarray:
    """Return closely spaced points on the natural cubic spline through (M, 2) `points`."""
    # Deferred, because the import is slow and only a redrawn contour needs it.
    from scipy.interpolate import CubicSpline

    lengths_mm, indices = np.unique(_compute_arc_lengths_mm(points), return_index=True)
    if len(indices) < 2:
        return points[:1]
    samples_mm = np.linspace(0, lengths_mm[-1], 2 + int(lengths_mm[-1] / POINT_SPACING_MM))
    return CubicSpline(lengths_mm, points[indices], bc_type="natural")(samples_mm)


def _compute_arc_lengths_mm(points: np.ndarray) -> np.ndarray:
    return np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
