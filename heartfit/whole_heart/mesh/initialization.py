"""Aligns the mean heart with a label map, by the centroids of its chambers."""

from collections.abc import Sequence

import numpy as np

from heartfit.geometry.arrays import dot
from heartfit.geometry.grid import build_aligned_grid, crop_grid
from heartfit.geometry.heart_mesh import select_enclosing_triangles
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.procrustes import align_shape, estimate_rotation
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.structures import CHAMBERS, TRUNK
from heartfit.whole_heart.mesh.model import MeshModel

CHAMBER_LABELS = tuple(chamber.label for chamber in CHAMBERS)
MIN_CHAMBER_COUNT = 2
DOWNSAMPLED_VOXEL_COUNT = 150_000
# A label with less than this fraction of the largest label's volume counts as an accidental brush stroke.
MIN_LABEL_FRACTION = 0.01
# The weight of the header's orientation relative to the chambers' centroids, which may be collinear.
ORIENTATION_PRIOR_MM = 12.0
MIRROR = np.diag([-1.0, 1.0, 1.0])
MAX_MIRRORED_RESIDUAL_RATIO = 0.7


def downsample_labels(labels: Volume, box: tuple[slice, ...] | None = None) -> Volume:
    """Return a coarse copy of the labels within `box`, on axes that do not depend on the storage order."""
    grid = crop_grid(labels.grid, box) if box else labels.grid
    # An irrational factor keeps the samples off the voxels' faces, where the storage order would decide the label.
    min_step_mm = np.pi / 3 * grid.spacing.min()
    step_mm = max(np.cbrt(grid.spacing.prod() * np.prod(grid.shape) / DOWNSAMPLED_VOXEL_COUNT), min_step_mm)
    coarse_grid = build_aligned_grid(grid, step_mm)
    return Volume(labels.sample_nearest_3xn(compute_voxel_positions_3xn(coarse_grid)), coarse_grid)


def find_present_labels(labels: Volume) -> list[int]:
    """Return the label values that exceed `MIN_LABEL_FRACTION`, without the background."""
    voxel_counts = np.bincount(labels.values[labels.values > 0], minlength=2)[1:]
    return (np.flatnonzero(voxel_counts > MIN_LABEL_FRACTION * voxel_counts.max()) + 1).tolist()


def has_enough_chambers(label_values: Sequence[int]) -> bool:
    """Return whether these labels include enough chambers to align the mean heart."""
    return len(set(CHAMBER_LABELS) & set(label_values)) >= MIN_CHAMBER_COUNT


def initialize_mesh_points(labels: Volume, model: MeshModel) -> np.ndarray:
    """Return the (N, 3) mean heart, with its chambers' centroids and total volume matched to the labels."""
    chamber_labels = [label for label in find_present_labels(labels) if label in CHAMBER_LABELS]
    sources, targets, scale = _compute_corresponding_centroids(labels, model, chamber_labels)
    source_center = sources.mean(axis=0)
    target_center = targets.mean(axis=0)
    covariance = (sources - source_center).T @ (targets - target_center) / scale
    rotation = estimate_rotation(covariance + ORIENTATION_PRIOR_MM**2 * np.eye(3))
    return scale * (model.shape.mean - source_center) @ rotation + target_center


def is_mirrored(labels: Volume, model: MeshModel) -> bool:
    """Return whether the labels are a mirror image of the mean heart.

    The chambers are nearly coplanar, so the test also requires the pulmonary trunk, which lies above their plane.
    """
    required_labels = [*CHAMBER_LABELS, TRUNK.label]
    if not set(required_labels) <= set(find_present_labels(labels)):
        return False
    sources, targets, _ = _compute_corresponding_centroids(labels, model, required_labels)
    mirrored_residual = np.linalg.norm(align_shape(sources @ MIRROR, targets) - targets)
    unmirrored_residual = np.linalg.norm(align_shape(sources, targets) - targets)
    return bool(mirrored_residual < MAX_MIRRORED_RESIDUAL_RATIO * unmirrored_residual)


def _compute_corresponding_centroids(
    labels: Volume, model: MeshModel, label_values: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return some structures' centroids in the mean heart and in the labels, and the labels' relative scale."""
    template = model.template
    surfaces = [
        Mesh(model.shape.mean, select_enclosing_triangles(template.triangles, template.face_labels, [label]))
        for label in label_values
    ]
    voxel_indices = [np.argwhere(labels.values == label) for label in label_values]
    labeled_volume_mm3 = sum(map(len, voxel_indices)) * labels.grid.spacing.prod()
    scale = np.cbrt(labeled_volume_mm3 / sum(surface.compute_volume() for surface in surfaces))
    model_centroids = np.array([_compute_solid_centroid(surface) for surface in surfaces])
    label_centroids = labels.grid.to_world(np.array([indices.mean(axis=0) for indices in voxel_indices]))
    return model_centroids, label_centroids, float(scale)


def _compute_solid_centroid(surface: Mesh) -> np.ndarray:
    """Average the tetrahedra between the origin and each triangle, whose centroids lie at 3/4 of the triangle's."""
    centroids = surface.compute_centroids()
    return 0.75 * np.average(centroids, axis=0, weights=dot(centroids, surface.compute_area_vectors()))
