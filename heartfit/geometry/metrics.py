"""Overlap and surface distance between two label maps (Zhuang, J Healthc Eng 2013; Sun et al., MICCAI 2010)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkDoubleArray
from vtkmodules.vtkFiltersCore import vtkImplicitPolyDataDistance

from heartfit.geometry.grid import compute_bounding_box
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.polydata import convert_to_polydata, extract_isosurface

MARGIN_PIXELS = 2


def compute_overlap(prediction: np.ndarray, reference: np.ndarray, label_values: Sequence[int]) -> dict[str, float]:
    """Return `dice` and `jaccard` of two label maps of the same shape.

    With several `label_values` these are the generalized forms, which favor large structures.
    """
    in_reference = np.isin(reference, label_values)
    intersection = np.count_nonzero((prediction == reference) & in_reference)
    total = np.count_nonzero(np.isin(prediction, label_values)) + np.count_nonzero(in_reference)
    return {"dice": 2 * intersection / total, "jaccard": intersection / (total - intersection)}


def compute_surface_errors(prediction: np.ndarray, reference: np.ndarray, spacing_mm: np.ndarray) -> dict[str, float]:
    """Measure the surface distance between two masks, from the first to the last slice that contains both.

    Args:
        prediction: (slices, rows, columns) boolean mask.
        reference: A mask of the same shape.
        spacing_mm: (3,) voxel size.

    Returns:
        The values of `compute_mesh_distances`, which are omitted if fewer than two slices contain both masks,
        and `end_slices`: the number of slices outside the measured range that contain only one mask.
    """
    in_prediction = prediction.any(axis=(1, 2))
    in_reference = reference.any(axis=(1, 2))
    is_unmatched = in_prediction != in_reference
    common_indices = np.flatnonzero(in_prediction & in_reference)
    if len(common_indices) < 2:
        return {"end_slices": float(np.sum(is_unmatched))}
    common_range = slice(common_indices[0], common_indices[-1] + 1)
    box = compute_bounding_box((prediction | reference)[common_range])
    distances = compute_mesh_distances(
        extract_stack_surface(prediction[common_range][box], spacing_mm),
        extract_stack_surface(reference[common_range][box], spacing_mm),
    )
    return {**distances, "end_slices": float(np.sum(np.delete(is_unmatched, common_range)))}


def compute_mesh_distances(first: Mesh, second: Mesh) -> dict[str, float]:
    """Return `mean_mm`, `p95_mm` and `max_mm` of the symmetric, area-weighted vertex-to-surface distances."""
    distances = np.concatenate([_compute_vertex_distances(first, second), _compute_vertex_distances(second, first)])
    vertex_areas = [first.compute_vertex_areas(), second.compute_vertex_areas()]
    weights = np.concatenate([areas / areas.sum() / 2 for areas in vertex_areas])
    order = distances.argsort()
    return {
        "mean_mm": float(distances @ weights),
        "p95_mm": float(np.interp(0.95, weights[order].cumsum(), distances[order])),
        "max_mm": float(distances.max()),
    }


def extract_stack_surface(mask: np.ndarray, spacing_mm: np.ndarray) -> Mesh:
    """Contour a mask (slices, rows, columns) by interpolating the slices' signed distance maps linearly.

    Returns:
        A mesh that is open at the first and last slice. Its points are (column, row, slice) in mm, from the
        first pixel of the mask padded by `MARGIN_PIXELS`.
    """
    slice_count = len(mask)
    margin = (MARGIN_PIXELS, MARGIN_PIXELS)
    padded = np.pad(mask, ((0, 0), margin, margin))
    distance_maps = np.array([_compute_signed_distance(slice_mask, spacing_mm[1:]) for slice_mask in padded])
    upsampling = max(1, round(spacing_mm[0] / spacing_mm[1:].max()))
    sample_indices = np.linspace(0, slice_count - 1, (slice_count - 1) * upsampling + 1)
    weights = np.maximum(1 - np.abs(sample_indices[:, None] - np.arange(slice_count)), 0)
    field = np.tensordot(weights, distance_maps, 1)
    return extract_isosurface(field, 0.0, (spacing_mm[2], spacing_mm[1], spacing_mm[0] / upsampling))


def _compute_signed_distance(mask: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return mm from the boundary of a 2D mask, negative inside. The boundary lies midway between pixel centers."""
    if not mask.any():
        return np.full(mask.shape, np.linalg.norm(mask.shape * spacing_mm))
    outside = ndimage.distance_transform_edt(~mask, spacing_mm)
    inside = ndimage.distance_transform_edt(mask, spacing_mm)
    half_pixel_mm = spacing_mm.min() / 2
    return np.where(mask, half_pixel_mm - inside, outside - half_pixel_mm)


def _compute_vertex_distances(source: Mesh, target: Mesh) -> np.ndarray:
    distance_function = vtkImplicitPolyDataDistance()
    distance_function.SetInput(convert_to_polydata(target))
    distances = vtkDoubleArray()
    distance_function.FunctionValue(numpy_to_vtk(source.points, deep=True), distances)
    return np.abs(vtk_to_numpy(distances))
