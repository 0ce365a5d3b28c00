"""Corrects the breath-hold shift of each long-axis view, within its plane.

A view meets each short-axis slice in a line. Its shift is the one at which both label those lines alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.image.volume import Volume
from heartfit.myocardium.long_axis.contours import APEX_RAY, trace_wall_contours
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView, Valve
from heartfit.structures import LV, LV_WALL

MAX_SHIFT_MM = 18.0
MAX_COMPARED_FRAME_COUNT = 8
# The standard deviation of a breath-hold shift.
SHIFT_SIGMA_MM = 4.0
# A shift's likelihood falls by a factor of e for this much more disagreement per line.
DISAGREEMENT_SCALE_MM = 0.3
# The error of the LV's position along its axis, as one view shows it, and of that view's own shift along the axis.
LEVEL_SIGMA_MM = 1.5
AXIAL_SHIFT_SIGMA_MM = 2.5


@dataclass(frozen=True, eq=False)
class ViewAlignment:
    """How a view matches the stack.

    Attributes:
        translation_mm: (3,) LPS, from the view to the stack.
        overlap: The mean of the cavity's and the epicardium's Dice coefficients along the lines, after the translation.
    """

    translation_mm: np.ndarray
    overlap: float


def align_view(view: LongAxisView, frames: Sequence[Frame], coordinate_system: HeartCoordinateSystem) -> ViewAlignment:
    """Estimate a view's translation from the labels of the stack's `frames`."""
    radius = int(MAX_SHIFT_MM / view.pixel_mm)
    shifts = np.arange(-radius, radius + 1)
    rows, columns, points = _intersect_slices(view.grid, coordinate_system)
    # By shell: the sums of the stack's mask, and by shift, those of the view's mask and of their product.
    stack_sizes = np.zeros((2, 1, 1))
    view_sizes, intersections = np.zeros((2, 2, len(shifts), len(shifts)))
    line_count = 0
    for frame in frames[:: -(-len(frames) // MAX_COMPARED_FRAME_COUNT)]:
        slice_indices = _select_slices(coordinate_system.get_slices(frame.labels))
        line_count += len(slice_indices)
        stack_labels = Volume(frame.labels, coordinate_system.grid).sample_nearest_3xn(points[:, slice_indices])
        view_labels = view.labels[view.find_view_frame(frame.index)]
        shifted_rows = np.clip(rows[slice_indices].ravel() + shifts[:, None, None], 0, view_labels.shape[0] - 1)
        shifted_columns = np.clip(columns[slice_indices].ravel() + shifts[:, None], 0, view_labels.shape[1] - 1)
        shifted_labels = view_labels[shifted_rows, shifted_columns]
        for shell, (stack_mask, view_mask) in enumerate(
            zip(_compute_shell_masks(stack_labels.ravel()), _compute_shell_masks(shifted_labels), strict=True)
        ):
            stack_sizes[shell] += stack_mask.sum()
            view_sizes[shell] += np.count_nonzero(view_mask, axis=-1)
            intersections[shell] += np.count_nonzero(view_mask[..., stack_mask], axis=-1)

    disagreements_mm = (stack_sizes + view_sizes - 2 * intersections).mean(axis=0) * view.pixel_mm / max(line_count, 1)
    squared_shifts_mm2 = np.add.outer(shifts**2, shifts**2) * view.pixel_mm**2
    costs = disagreements_mm / DISAGREEMENT_SCALE_MM + squared_shifts_mm2 / (2 * SHIFT_SIGMA_MM**2)
    posterior = np.exp(costs.min() - costs)
    posterior /= posterior.sum()
    mean_shift = np.array([posterior.sum(axis=1) @ shifts, posterior.sum(axis=0) @ shifts])
    dice = (2 * intersections / np.maximum(stack_sizes + view_sizes, 1)).mean(axis=0)
    return ViewAlignment(-mean_shift @ view.grid.steps[1:], float(dice.flat[posterior.argmax()]))


def reconcile_views(views: Sequence[LongAxisView], axis: np.ndarray) -> list[LongAxisView]:
    """Adjust the views' translations along the LV's unit `axis`, so that they show the LV at nearly one level.

    The stack determines that component poorly, because the LV is nearly a cylinder. The views' mean level is kept.
    """
    if not views:
        return []
    levels_mm = np.array([(_find_lv_center(view) + view.translation_mm) @ axis for view in views])
    gain = AXIAL_SHIFT_SIGMA_MM**2 / (AXIAL_SHIFT_SIGMA_MM**2 + LEVEL_SIGMA_MM**2)
    return [
        replace(view, translation_mm=view.translation_mm + gain * (levels_mm.mean() - level_mm) * axis)
        for view, level_mm in zip(views, levels_mm, strict=True)
    ]


def _find_lv_center(view: LongAxisView) -> np.ndarray:
    """Return the (3,) midpoint between the mitral valve and the epicardial apex, averaged over the cycle."""
    apex = trace_wall_contours(view).epicardium[:, APEX_RAY].mean(axis=0)
    return (view.hinges[Valve.MITRAL].mean(axis=(0, 1)) + apex) / 2


def _intersect_slices(grid: Grid, coordinate_system: HeartCoordinateSystem) -> tuple[np.ndarray, ...]:
    """Return where each slice crosses each column: (slices, columns) rows and columns, and (3, ...) LPS points."""
    depth_steps = grid.steps @ coordinate_system.axes[2]
    depths_mm = coordinate_system.slice_positions_mm - coordinate_system.to_local(grid.origin)[2]
    depths_mm, columns = np.meshgrid(depths_mm, np.arange(grid.shape[2]), indexing="ij")
    rows = (depths_mm - columns * depth_steps[2]) / depth_steps[1]
    points = grid.to_world(np.stack([np.zeros_like(rows), rows, columns], axis=-1))
    return np.rint(rows).astype(int), columns, np.moveaxis(points, -1, 0)


def _select_slices(slices: np.ndarray) -> np.ndarray:
    """Return the indices of the LV's slices and of the one beyond its apex. The stack's base is uncertain."""
    indices = np.flatnonzero((slices == LV_WALL.label).any(axis=(1, 2)))
    if indices.size and indices[-1] + 1 < len(slices):
        indices = np.append(indices, indices[-1] + 1)
    return indices[1:]


def _compute_shell_masks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cavity_mask = labels == LV.label
    return cavity_mask, cavity_mask | (labels == LV_WALL.label)
