"""Moves the end of the ascending aorta from the atlas's, at the top of the atria, to the first branch of the arch."""

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.centerline import trace_centerline
from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.morphology import filter_cube, select_connected_voxels
from heartfit.image.volume import Volume
from heartfit.structures import AORTA, ARCH, LV
from heartfit.whole_heart.labeling.patch import relabel_positive_region, select_labels

AORTIC_LABELS = (AORTA.label, ARCH.label)
# The aorta is traced on voxels of about this fraction of the edge of a cube with its volume.
TRACING_STEP_FRACTION = 0.04
# Without a visible branch, the arch starts where the centerline has this fraction of its rise left to climb.
ARCH_RISE_FRACTION = 0.15
SUPERIOR_AXIS = 2
MARGIN_VOXELS = 2


def extend_ascending_aorta(labels: np.ndarray, grid: Grid) -> None:
    """Relabel as ascending aorta, in place, the part of the arch's label before the estimated start of the arch.

    Nothing changes unless the aorta touches the LV.

    Args:
        labels: uint8 label values.
        grid: Their grid, in the patient's orientation.
    """
    box = compute_bounding_box(labels)
    if box is None:
        return
    cropped = Volume(labels[box], crop_grid(grid, box))
    volume_mm3 = np.count_nonzero(select_labels(cropped.values, AORTIC_LABELS)) * grid.spacing.prod()
    strides = np.maximum(np.rint(TRACING_STEP_FRACTION * np.cbrt(volume_mm3) / grid.spacing), 1).astype(int)
    values = cropped.values[tuple(slice(None, None, stride) for stride in strides)]
    coarse = Volume(values, Grid(values.shape, cropped.grid.origin, grid.steps * strides[:, None]))
    if (centerline := trace_aorta(coarse)) is not None:
        cut_ascending_aorta(cropped, coarse, centerline, estimate_arch_start(centerline))


def trace_aorta(labels: Volume) -> np.ndarray | None:
    """Return the (N, 3) centerline in LPS mm from the aortic valve on, or None if there is no valve."""
    valve_mask = (labels.values == AORTA.label) & filter_cube(labels.values == LV.label, 1)
    if not valve_mask.any():
        return None
    centerline = trace_centerline(select_labels(labels.values, AORTIC_LABELS), valve_mask, labels.grid)
    return centerline if len(centerline) > 1 else None


def estimate_arch_start(centerline: np.ndarray) -> int | None:
    """Return the index of the point at which the arch typically starts; None if the vessel does not turn down."""
    heights_mm = centerline[:, SUPERIOR_AXIS] - centerline[0, SUPERIOR_AXIS]
    arch_indices = np.flatnonzero(heights_mm >= (1 - ARCH_RISE_FRACTION) * heights_mm.max())
    return int(arch_indices[0]) if arch_indices[-1] < len(centerline) - 1 else None


def cut_ascending_aorta(labels: Volume, coarse: Volume, centerline: np.ndarray, end_index: int | None) -> None:
    """Relabel as ascending aorta, in place, the arch's label up to a plane at right angles to the centerline.

    Args:
        labels: uint8 label values.
        coarse: A copy on a parallel grid, on which the plane's side is computed.
        centerline: (N, 3) LPS points from the valve on.
        end_index: The point in the plane. If None, the whole vessel that is connected to the valve is relabeled.
    """
    # A descending aorta that the field of view separates from the ascending one is near the centerline too.
    vessel_mask = select_connected_voxels(select_labels(coarse.values, AORTIC_LABELS), coarse.values == AORTA.label)
    mask = filter_cube(vessel_mask, MARGIN_VOXELS)
    margin_mm = MARGIN_VOXELS * coarse.grid.spacing.max()
    field = np.full(mask.shape, -margin_mm, np.float32)
    if end_index is None:
        field[mask] = margin_mm
    else:
        points = coarse.grid.to_world(np.argwhere(mask))
        distances_mm, nearest_indices = KDTree(centerline).query(points)
        tangent = normalize_vectors(np.gradient(centerline, axis=0)[end_index])
        # Far from the plane's point, the vessel may cross the plane again.
        is_near = np.linalg.norm(points - centerline[end_index], axis=1) < distances_mm + margin_mm
        sides_mm = np.where(nearest_indices < end_index, margin_mm, -margin_mm)
        field[mask] = np.where(is_near, dot(centerline[end_index] - points, tangent), sides_mm)
    if box := compute_bounding_box(field > 0, 1):
        relabel_positive_region(labels, Volume(field[box], crop_grid(coarse.grid, box)), [ARCH.label], AORTA.label)
