"""Discrete registration: every control point scores all displacements in a cube, which avoids local minima.

Images are compared by self-similarity descriptors (MIND-SSC; Heinrich et al., MICCAI 2013), and the
displacements are regularized by coupled convex optimization (Siebert et al., 2021).
"""

import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from heartfit.image.filters import apply_gaussian_filter, apply_separable_filter, build_triangle_kernel
from heartfit.image.interpolation import interpolate_linear_3xn
from heartfit.image.volume import Volume
from heartfit.parallel import map_in_threads
from heartfit.registration.objective import MaskedVolume, PyramidLevel
from heartfit.registration.warp import Warp

DESCRIPTOR_SIGMA_VOXELS = 0.8
NOISE_VARIANCE = 2e-3
MIN_CONTROL_WEIGHT = 0.02
CONTROL_SPACING_VOXELS = 2.0
# These two are in units of the control point spacing.
WINDOW_RADIUS_CONTROLS = 1.5
SMOOTHING_SIGMA_CONTROLS = 0.9
COUPLING_WEIGHTS = (0.00015, 0.0005, 0.0015, 0.005, 0.015, 0.05)
VELOCITY_SIGMA_VOXELS = 1.0
SQUARING_STEP_COUNT = 2

_NEIGHBOR_PAIRS = [
    (first, sign * second) for first, second in itertools.combinations(np.eye(3, dtype=int), 2) for sign in (1, -1)
]
_DESCRIPTOR_LENGTH = 2 * len(_NEIGHBOR_PAIRS)


def compute_mind_descriptors(image: Volume) -> Volume:
    """Return 12 self-similarities from 0 to 1 at each voxel: one for each non-opposite pair of its six neighbors."""
    padded = np.pad(image.values, 2, "edge")
    distances = np.empty((_DESCRIPTOR_LENGTH, *image.grid.shape), np.float32)

    def compare_pair(pair_index: int) -> None:
        first, second = _NEIGHBOR_PAIRS[pair_index]
        differences = _crop_with_offset(padded, first) - _crop_with_offset(padded, second)
        patch_distances = apply_gaussian_filter(np.square(differences), DESCRIPTOR_SIGMA_VOXELS)
        distances[2 * pair_index] = _crop_with_offset(patch_distances, np.zeros(3, int))
        # The pair (-second, -first) is a translation of the pair (first, second).
        distances[2 * pair_index + 1] = _crop_with_offset(patch_distances, -first - second)

    map_in_threads(compare_pair, range(len(_NEIGHBOR_PAIRS)))
    min_distance = distances.min(axis=0)
    scale = -1 / (distances.mean(axis=0) - min_distance + NOISE_VARIANCE)

    def convert_to_similarity(channel: np.ndarray) -> None:
        channel -= min_distance
        channel *= scale
        np.exp(channel, out=channel)

    map_in_threads(convert_to_similarity, distances)
    return Volume(distances, image.grid)


def register_discrete(
    descriptors: Volume, level: PyramidLevel, scan: MaskedVolume, warp: Warp, search_radius_voxels: int
) -> Warp:
    """Compose a warp with the best smooth field of discrete displacements.

    Args:
        descriptors: The atlas's `compute_mind_descriptors`, on a grid at least as fine as the level's.
        level: The atlas at the resolution of the search. The descriptors are averaged over its voxels.
        scan: The moving image.
        warp: The initial warp.
        search_radius_voxels: The largest displacement along each axis, in voxels of `level`.

    Returns:
        A warp without folding, with its field on the level's grid.
    """
    warped_points = warp.resample(descriptors.grid).transform_voxels_3xn()
    warped_scan = Volume(scan.image.interpolate_3xn(warped_points), descriptors.grid)
    fixed, moving = map_in_threads(
        lambda volume: volume.resample(level.grid).values, (descriptors, compute_mind_descriptors(warped_scan))
    )
    warp = warp.resample(level.grid)
    weights = np.where(scan.contains_points_3xn(warp.transform_voxels_3xn()), level.weights, 0)
    to_controls, to_voxels = _build_control_matrices(level.grid.shape)
    costs = _compute_cost_volume(fixed, moving, weights, search_radius_voxels, to_controls)
    controls = _optimize_coupled_convex(costs, apply_separable_filter(weights, to_controls), search_radius_voxels)
    velocity = apply_gaussian_filter(apply_separable_filter(controls, to_voxels), VELOCITY_SIGMA_VOXELS)
    return warp.compose(_integrate_velocity(velocity)).remove_folding()


def _crop_with_offset(values: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return a view without a one-voxel border, translated by `offset` (3,), whose elements are -1, 0 or 1."""
    return values[tuple(slice(1 + shift, size - 1 + shift) for shift, size in zip(offset, values.shape, strict=True))]


def _build_control_matrices(shape: tuple[int, ...]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return, for each axis, the matrix that averages voxels at the control points, and the one that interpolates."""
    to_controls = []
    to_voxels = []
    for size in shape:
        centers = np.arange(0, size - 1 + CONTROL_SPACING_VOXELS, CONTROL_SPACING_VOXELS)
        windows = build_triangle_kernel(centers, size, WINDOW_RADIUS_CONTROLS * CONTROL_SPACING_VOXELS)
        to_controls.append(windows / windows.sum(axis=1).max())
        to_voxels.append(build_triangle_kernel(np.arange(size) / CONTROL_SPACING_VOXELS, len(centers), 1))
    return to_controls, to_voxels


def _compute_cost_volume(
    fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray, radius: int, to_controls: list[np.ndarray]
) -> np.ndarray:
    """Return (*controls, displacements) squared differences, without the term that is constant over displacements."""
    shape = weights.shape
    width = 2 * radius + 1
    # With the squared norm as one more channel, each cost is a dot product. In the flattened arrays, each
    # displacement is a slice.
    fixed = np.concatenate([-2 * fixed * weights, weights[None]])
    fixed = np.pad(fixed, [(0, 0), (0, 0), (0, 2 * radius), (0, 2 * radius)])
    moving = np.concatenate([moving, (moving**2).sum(axis=0)[None]])
    moving = np.pad(moving, [(0, 0), (radius, radius + 1), (radius, radius), (radius, radius)], "edge")
    row_count, column_count = moving.shape[2:]
    fixed = fixed.reshape(len(fixed), -1)
    displaced = sliding_window_view(moving.reshape(len(moving), -1), fixed.shape[1], axis=1)

    def compute_row_costs(offsets: tuple[int, ...]) -> np.ndarray:
        i, j = offsets
        start = (i * row_count + j) * column_count
        products = np.einsum("cn,ckn->kn", fixed, displaced[:, start : start + width])
        products = products.reshape(width, -1, row_count, column_count)[..., : shape[1], : shape[2]]
        return apply_separable_filter(products, to_controls)

    costs = map_in_threads(compute_row_costs, itertools.product(range(width), repeat=2))
    return np.ascontiguousarray(np.moveaxis(np.concatenate(costs), 0, -1))


def _optimize_coupled_convex(costs: np.ndarray, weights: np.ndarray, radius: int) -> np.ndarray:
    """Alternate between selecting each control point's best displacement near the field, and smoothing the field.

    Returns:
        (3, *controls) displacements in voxels.
    """
    candidates = np.indices((2 * radius + 1,) * 3, np.float32).reshape(3, -1) - radius
    # |candidate - field|², without the term that is constant over candidates, is [field, 1] @ penalties.
    penalties = np.vstack([-2 * candidates, (candidates**2).sum(axis=0)])
    is_active = weights > MIN_CONTROL_WEIGHT
    costs = costs[is_active] / weights[is_active][:, None]
    normalizer = apply_gaussian_filter(np.where(is_active, weights, 0), SMOOTHING_SIGMA_CONTROLS) + 1e-3
    field = np.zeros((3, *weights.shape), np.float32)
    selected = np.zeros_like(field)
    for coupling in COUPLING_WEIGHTS:
        coefficients = np.column_stack([field[:, is_active].T, np.ones(len(costs), np.float32)]) * np.float32(coupling)
        selected[:, is_active] = candidates[:, (costs + coefficients @ penalties).argmin(axis=1)]
        field = apply_gaussian_filter(selected * weights, SMOOTHING_SIGMA_CONTROLS) / normalizer
    return field


def _integrate_velocity(velocity: np.ndarray) -> np.ndarray:
    """Integrate a stationary velocity field (3, *shape), in voxels, by scaling and squaring. This avoids folding."""
    identity = np.indices(velocity.shape[1:], np.float32)
    displacements = velocity / 2**SQUARING_STEP_COUNT
    for _ in range(SQUARING_STEP_COUNT):
        displacements = displacements + interpolate_linear_3xn(displacements, identity + displacements)
    return displacements
