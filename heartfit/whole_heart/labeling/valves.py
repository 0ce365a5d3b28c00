"""Replaces the ragged boundary at each valve, which no image edge defines, by a smooth surface through its ring."""

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import VALVES, HeartMesh, find_interface_triangles
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.morphology import dilate_mask, select_connected_voxels
from heartfit.structures import LA, RA

# The valves of the atria are saddle-shaped, whereas those of the arteries are planes.
CURVED_VALVE_LABELS = (LA.label, RA.label)
# The penalty on the surface's quadratic terms, relative to the mean squared residual.
CURVATURE_PENALTY = 0.02
# The extent of the relabeled region, relative to the ring's mean radius.
MAX_HEIGHT = 0.6
MAX_RADIUS = 1.45


def smooth_valves(labels: np.ndarray, grid: Grid, heart: HeartMesh) -> None:
    """Redivide, in place, the voxels of the two labels around each valve of a mesh that was fitted to `labels`.

    The union of the two is unchanged, and so is a pair that does not touch.
    """
    for name, (ventricle_label, other_label) in VALVES.items():
        is_valve = find_interface_triangles(heart.face_labels, ventricle_label, other_label)
        valve = Mesh(heart.mesh.points, heart.mesh.triangles[is_valve])
        signs = np.where(heart.face_labels[is_valve, 0] == ventricle_label, 1, -1)
        normal = normalize_vectors(signs @ valve.compute_area_vectors())
        _smooth_valve(labels, grid, valve, heart.mesh.points[heart.ring(name)], normal, (ventricle_label, other_label))


def _smooth_valve(
    labels: np.ndarray, grid: Grid, valve: Mesh, ring: np.ndarray, normal: np.ndarray, label_pair: tuple[int, int]
) -> None:
    """Relabel one valve, whose (N, 3) `ring` has a unit `normal` from the first of `label_pair` to the second."""
    center = ring.mean(axis=0)
    radius_mm = np.linalg.norm(ring - center, axis=1).mean()
    major_axis = np.linalg.svd(ring - center, full_matrices=False)[2][0]
    minor_axis = normalize_vectors(np.cross(normal, major_axis))
    axes = np.array([np.cross(minor_axis, normal), minor_axis, normal]) / radius_mm

    cosines = np.minimum(np.abs(normalize_vectors(grid.steps) @ normal), 1)
    half_widths = (MAX_RADIUS * np.sqrt(1 - cosines**2) + MAX_HEIGHT * cosines) * radius_mm / grid.spacing
    starts = np.clip(grid.to_index(center) - half_widths, 0, grid.shape).astype(int)
    stops = np.clip(grid.to_index(center) + half_widths + 1, 0, grid.shape).astype(int)
    box = tuple(map(slice, starts, stops))
    values = labels[box]
    masks = [values == label for label in label_pair]
    if not values.size or not (masks[0] & dilate_mask(masks[1], 1)).any():
        return

    # The vertices within the ring keep the surface where the labels meet on average, and so keep their volumes.
    samples = (np.vstack([ring, valve.compute_centroids()]) - center) @ axes.T
    areas = np.linalg.norm(valve.compute_area_vectors(), axis=1)
    weights = np.append(np.full(len(ring), 1 / len(ring)), areas / areas.sum()) / 2
    term_count = 6 if label_pair[1] in CURVED_VALVE_LABELS else 3
    terms = np.column_stack(np.broadcast_arrays(*_list_quadric_terms(samples[:, 0], samples[:, 1], term_count)))
    penalty = np.diag(CURVATURE_PENALTY * (np.arange(term_count) >= 3))
    coefficients = np.linalg.solve(terms.T * weights @ terms + penalty, terms.T * weights @ samples[:, 2])

    offsets = np.ix_(*(np.arange(size, dtype=np.float32) for size in values.shape))
    origins, steps = axes @ (grid.to_world(starts) - center), axes @ grid.steps.T
    x, y, heights = (
        origin + step[0] * offsets[0] + step[1] * offsets[1] + step[2] * offsets[2]
        for origin, step in zip(origins.tolist(), steps.tolist(), strict=True)
    )
    for coefficient, term in zip(coefficients.tolist(), _list_quadric_terms(x, y, term_count), strict=True):
        heights -= coefficient * term
    is_near = (np.abs(heights) < MAX_HEIGHT) & (x * x + y * y < MAX_RADIUS**2)
    is_beyond = np.where(is_near, heights > 0, masks[1])
    pair_mask = masks[0] | masks[1]
    for side_mask, label, original_mask in zip((~is_beyond, is_beyond), label_pair, masks, strict=True):
        # A recess that crosses the surface beside the ring, as the right atrium's appendage does, keeps its label.
        np.copyto(values, label, where=select_connected_voxels(side_mask & pair_mask, original_mask))


def _list_quadric_terms(x: np.ndarray, y: np.ndarray, term_count: int) -> list[np.ndarray | float]:
    """Return the terms of a plane if `term_count` is 3, and those of a quadric if it is 6."""
    return [1.0, x, y] if term_count == 3 else [1.0, x, y, x * x, x * y, y * y]
