"""Selects the long-axis cines to display beside a short-axis stack, before the heart has been found."""

import itertools
from dataclasses import replace

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan

MAX_DISPLAY_COUNT = 3
MIN_VIEW_ANGLE_DEGREES = 15.0


def select_display_cines(scan: Scan) -> list[Scan]:
    """Return up to `MAX_DISPLAY_COUNT` of a stack's long-axis cines, each with the stack's frame count.

    The standard views of the LV meet in its axis, which views of the RV do not. So of more than three cines, those are
    selected that come nearest to meeting in one line normal to the stack. A frame is the nearest in its phase.
    """
    frame_count = len(scan.voxels)
    selection: tuple[Scan, ...] = ()
    for count in range(MAX_DISPLAY_COUNT, 0, -1):
        # The latest first: a view is repeated when the first attempt was poor.
        groups = list(filter(_are_distinct_views, itertools.combinations(scan.long_axis_cines[::-1], count)))
        if groups:
            selection = min(groups, key=lambda group: round(_compute_intersection_error_mm(group, scan.grid)))
            break
    phases = np.arange(frame_count) / frame_count
    return [
        replace(
            cine,
            voxels=cine.voxels.take(np.rint(phases * len(cine.voxels)).astype(int), 0, mode="wrap"),
            frame_times_ms=None,
        )
        for cine in reversed(selection)
    ]


def _get_normal(cine: Scan) -> np.ndarray:
    return cine.grid.steps[0] / cine.grid.spacing[0]


def _are_distinct_views(cines: tuple[Scan, ...]) -> bool:
    max_cosine = np.cos(np.radians(MIN_VIEW_ANGLE_DEGREES))
    pairs = itertools.combinations(map(_get_normal, cines), 2)
    return all(abs(first @ second) < max_cosine for first, second in pairs)


def _compute_intersection_error_mm(cines: tuple[Scan, ...], stack_grid: Grid) -> float:
    """Return the residual of the best line along the stack's first axis, at the first and the last slice."""
    normals = np.array([_get_normal(cine) for cine in cines])
    plane_offsets = np.array([normal @ cine.grid.origin for normal, cine in zip(normals, cines, strict=True)])
    end_origins = stack_grid.to_world(np.array([[0, 0, 0], [stack_grid.shape[0] - 1, 0, 0]]))
    distances = (plane_offsets - end_origins @ normals.T).T
    design_matrix = normals @ stack_grid.steps[1:].T
    indices, *_ = np.linalg.lstsq(design_matrix, distances.mean(axis=1), rcond=None)
    return float(np.linalg.norm(distances - (design_matrix @ indices)[:, None]))
