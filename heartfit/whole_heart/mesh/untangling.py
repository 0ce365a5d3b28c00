"""Removes flipped triangles and intersecting walls from a fitted mesh."""

import logging

import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.intersection import count_shared_vertices, find_candidate_pairs, select_intersecting_pairs
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.procrustes import align_shape
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT
from heartfit.whole_heart.mesh.model import MeshTemplate

logger = logging.getLogger(__name__)

# A triangle is flipped if the cosine between its normal and that in the valid heart is below this.
MIN_NORMAL_COSINE = -0.2
# Adjacent triangles of one wall are not tested for intersection if the cosine between their normals exceeds this.
SMOOTH_COSINE = 0.5
# Intersecting walls are separated by steps of this many edge lengths, smoothed over this many rings of neighbors.
SEPARATION_STEP_EDGES = 0.3
SEPARATION_RING_COUNT = 2
SEPARATION_ITERATION_COUNT = 8
RELAXATION_RATE = 0.5
# The relaxed region grows by one ring of neighbors after this many iterations.
ITERATIONS_PER_RING = 3
SHRINKAGE_RATE = 0.15
# If fewer than this fraction of the vertices moved, it is faster to test only their triangles.
MAX_LOCAL_FRACTION = 0.2
MAX_ITERATIONS = 80


def untangle_mesh(points: np.ndarray, valid_points: np.ndarray, template: MeshTemplate) -> np.ndarray:
    """Return (N, 3) vertices near `points` without flipped or intersecting triangles.

    Intersecting walls are separated, and around each defect the displacement from the valid heart is smoothed. If that
    fails, a growing neighborhood shrinks toward the valid heart's shape. The last resort is the valid heart itself.

    Args:
        points: (N, 3) fitted vertices.
        valid_points: (N, 3) vertices of a heart without defects, in any pose.
        template: The topology of both.
    """
    triangles = template.triangles
    connection_weights = template.connection_weights
    weight_sums = connection_weights.sum(axis=1)[:, None]
    valences = template.adjacency.sum(axis=1)[:, None]
    reference = Mesh(_align_affinely(valid_points, points), triangles)
    reference_areas = reference.compute_area_vectors()
    reference_normals = normalize_vectors(reference_areas)
    reference_centroids = reference.compute_centroids()
    edge_length_mm = 1.5 * np.sqrt(np.linalg.norm(reference_areas, axis=1).mean())

    displacements = points - reference.points
    moved_triangles = None
    for iteration in range(1, MAX_ITERATIONS):
        mesh = Mesh(reference.points + displacements, triangles)
        pairs = find_self_intersections(mesh, template.face_labels, moved_triangles)
        cosines = dot(normalize_vectors(mesh.compute_area_vectors()), reference_normals)
        flipped_triangles = np.flatnonzero(cosines < MIN_NORMAL_COSINE)
        if not len(pairs) and not len(flipped_triangles):
            return mesh.points

        is_separable = (count_shared_vertices(mesh, pairs) == 0) & (iteration <= SEPARATION_ITERATION_COUNT)
        separations = _compute_separations(pairs[is_separable], reference, reference_normals, reference_centroids)
        # Smoothing along the wall also moves the vertices that have passed completely through the other wall.
        for _ in range(SEPARATION_RING_COUNT):
            separations = template.adjacency @ separations / valences

        is_relaxed = np.zeros(len(points), bool)
        is_relaxed[triangles[np.append(pairs[~is_separable], flipped_triangles)]] = True
        for _ in range(iteration // ITERATIONS_PER_RING):
            is_relaxed |= connection_weights @ is_relaxed > 0
        rows = np.flatnonzero(is_relaxed)
        row_weights = connection_weights[rows]
        for _ in range(iteration):
            neighbor_means = row_weights @ displacements / weight_sums[rows]
            displacements[rows] += RELAXATION_RATE * (neighbor_means - displacements[rows])
        if iteration > 2 * SEPARATION_ITERATION_COUNT:
            displacements[rows] += SHRINKAGE_RATE * (displacements[rows].mean(axis=0) - displacements[rows])
        displacements += SEPARATION_STEP_EDGES * edge_length_mm * separations

        is_moved = is_relaxed | separations.any(axis=1)
        is_local = is_moved.mean() < MAX_LOCAL_FRACTION
        moved_triangles = np.flatnonzero(is_moved[triangles].any(axis=1)) if is_local else None
    logger.info("Untangling did not converge; the mesh is an affine transform of the valid heart")
    return reference.points


def find_self_intersections(
    mesh: Mesh, face_labels: np.ndarray, triangle_indices: np.ndarray | None = None
) -> np.ndarray:
    """Return the (P, 2) pairs of intersecting triangles, including those that share a vertex at a seam or a fold.

    Args:
        face_labels: (T, 2) the label values inside and outside each triangle.
        triangle_indices: If given, only pairs that include one of these triangles are tested.
    """
    pairs = find_candidate_pairs(mesh, triangle_indices)
    first, second = pairs.T
    wall_ids = face_labels @ [LABEL_VALUE_COUNT, 1]
    normals = normalize_vectors(mesh.compute_area_vectors()).astype(np.float32)
    is_smooth = (wall_ids[first] == wall_ids[second]) & (dot(normals[first], normals[second]) > SMOOTH_COSINE)
    shared_counts = count_shared_vertices(mesh, pairs)
    return select_intersecting_pairs(mesh, pairs[(shared_counts == 0) | ((shared_counts == 1) & ~is_smooth)])


def _align_affinely(shape: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Align `shape` to `points` without a reflection, which would invert every structure."""
    design = np.column_stack([shape, np.ones(len(shape))])
    matrix = np.linalg.lstsq(design, points, rcond=None)[0]
    return design @ matrix if np.linalg.det(matrix[:3]) > 0 else align_shape(shape, points)


def _compute_separations(pairs: np.ndarray, reference: Mesh, normals: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return (N, 3) unit directions that move intersecting triangles to the sides that they have in `reference`."""
    first, second = pairs.T
    axes = normalize_vectors(normals[first] + np.sign(dot(normals[first], normals[second]))[:, None] * normals[second])
    axes *= np.sign(dot(axes, centroids[first] - centroids[second]))[:, None]
    directions = np.zeros((len(reference.points), 3))
    np.add.at(directions, reference.triangles[first], axes[:, None])
    np.add.at(directions, reference.triangles[second], -axes[:, None])
    return normalize_vectors(directions)
