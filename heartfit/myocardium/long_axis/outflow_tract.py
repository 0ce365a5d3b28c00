"""Finds the RV's outflow tract in the basal slices, up to the pulmonary valve. The tricuspid plane does not end it."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import compute_bounding_box, crop_grid
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.long_axis.basal_slices import BasalSlices, ValvePrior, estimate_valve_depths_mm
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE, OutflowTract, ValvePlane
from heartfit.structures import RV, TRUNK

# The radius of the tricuspid annulus. The outflow tract lies anterior to it.
TRICUSPID_RADIUS_MM = 20.0
# In the 31 training hearts, the pulmonary valve lies 8 mm apical to the mitral valve, with a standard deviation of 9.
PULMONARY_PRIOR = ValvePrior(mean_mm=8.0, sigma_mm=9.0, excursion_ratios=(0.2, 0.4, 0.6, 0.8, 1.0), min_area_mm2=300.0)
# The tract's typical cross section, about 6 cm2 in an adult. With less than a fraction of it, it was not found.
TYPICAL_AREA_PIXELS = 180
MIN_FOUND_FRACTION = 0.25


def find_outflow_tracts(
    slices: BasalSlices, tricuspid_centers: np.ndarray, base_slices: Sequence[int]
) -> list[OutflowTract]:
    """Return the outflow tract in each frame of `slices`.

    Args:
        slices: The labeled slices.
        tricuspid_centers: (F, 3) in LPS mm.
        base_slices: Each frame's most basal slice that the model's RV was fitted to, indexed from the base.
    """
    coordinate_system = slices.coordinate_system
    pixel_area_mm2 = slices.window.pixel_mm**2
    rv_probabilities, trunk_probabilities = (slices.probabilities[..., structure.label] for structure in (RV, TRUNK))
    probabilities = rv_probabilities + trunk_probabilities
    points = slices.window.compute_points()
    edge_offset = TRICUSPID_RADIUS_MM * coordinate_system.axes[1]
    edges_y = coordinate_system.to_local(tricuspid_centers + edge_offset)[:, 1]
    masks = np.array(
        [
            [_select_tract(slice_mask, points[..., 1] - edge_y) for slice_mask in frame_masks]
            for frame_masks, edge_y in zip(probabilities > 0.5, edges_y, strict=True)
        ]
    )
    depths_mm, sigmas_mm = estimate_valve_depths_mm(
        slices,
        pixel_area_mm2 * rv_probabilities.sum(axis=(2, 3), where=masks),
        pixel_area_mm2 * trunk_probabilities.sum(axis=(2, 3), where=masks),
        PULMONARY_PRIOR,
    )

    # The neighbors keep their probabilities, so that the border is interpolated between pixels.
    probabilities *= ndimage.maximum_filter(masks, 3, axes=(2, 3))
    voxel_indices, pixels = _list_window_voxels(slices)
    spacing_mm = coordinate_system.slice_spacing_mm
    tracts = []
    for frame_index, base_slice in enumerate(base_slices):
        # The length of each slab between the valve and the model's RV.
        slab_ends_mm = coordinate_system.slice_positions_mm[:base_slice] + spacing_mm / 2
        lengths_mm = np.clip(slab_ends_mm - depths_mm[frame_index], 0, spacing_mm)
        selections = [np.zeros(0, int)]
        for offset, slice_index in enumerate(slices.slice_indices):
            if slice_index < base_slice and lengths_mm[slice_index]:
                samples = ndimage.map_coordinates(probabilities[frame_index, offset], pixels, order=1)
                selections.append(voxel_indices[slice_index, samples > 0.5])
                if masks[frame_index, offset].sum() >= MIN_FOUND_FRACTION * TYPICAL_AREA_PIXELS:
                    lengths_mm[slice_index] = 0
        uncertain_length_mm = lengths_mm.sum() + sigmas_mm[frame_index]
        tracts.append(
            OutflowTract(
                edge_offset=edge_offset,
                voxel_runs=OutflowTract.encode_runs(np.concatenate(selections)),
                valve_point=coordinate_system.to_world(np.array([0, 0, depths_mm[frame_index]])),
                uncertain_volume_ml=float(uncertain_length_mm * TYPICAL_AREA_PIXELS * pixel_area_mm2 / 1000),
            )
        )
    return tracts


def replace_outflow_labels(labels: np.ndarray, fit: MedialFit, plane: ValvePlane) -> None:
    """In the slices to which the RV of `fit` was not fitted, replace its outflow tract in place by that of `plane`."""
    if plane.outflow_tract is None or not (box := compute_bounding_box(labels)):
        return
    is_unfitted = np.zeros(labels.shape, bool)
    fit.coordinate_system.get_slices(is_unfitted)[: fit.extent.first_slices[RV.label]] = True
    is_replaced = is_unfitted[box] & plane.compute_outflow_mask(crop_grid(fit.coordinate_system.grid, box))
    labels[box][is_replaced & np.isin(labels[box], CUT_LABELS_BY_VENTRICLE[RV.label])] = 0
    indices = plane.outflow_tract.list_voxel_indices()
    labels.flat[indices[is_unfitted.flat[indices] & (labels.flat[indices] == 0)]] = RV.label


def _select_tract(mask: np.ndarray, offsets_mm: np.ndarray) -> np.ndarray:
    """Select the component of a 2D `mask` with the largest moment about the line where `offsets_mm` become positive."""
    mask = mask & (offsets_mm > 0)
    components, _ = ndimage.label(mask)
    return mask & (components == np.bincount(components[mask], offsets_mm[mask], minlength=1).argmax())


def _list_window_voxels(slices: BasalSlices) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat (stack's slices, N) indices of the voxels in the window, and their (2, N) pixel coordinates."""
    coordinate_system = slices.coordinate_system
    shape = coordinate_system.grid.shape
    voxel_indices = coordinate_system.get_slices(np.arange(np.prod(shape)).reshape(shape))
    pixels = slices.window.to_pixels(coordinate_system.compute_mask_points(np.ones(voxel_indices.shape[1:], bool)))
    is_inside = ((pixels >= 0) & (pixels <= np.array(slices.window.shape) - 1)).all(axis=1)
    return voxel_indices.reshape(len(voxel_indices), -1)[:, is_inside], pixels[is_inside].T
