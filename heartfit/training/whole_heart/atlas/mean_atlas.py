"""An unbiased mean atlas (Guimond et al., 2000) with the displacement fields of MUPPS (Zhuang et al., MICCAI 2010)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from heartfit.geometry.grid import Grid, build_box_grid
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn, transform_points_3xn
from heartfit.image.volume import Volume
from heartfit.options import ProgressCallback
from heartfit.parallel import map_in_threads
from heartfit.registration.warp import Warp
from heartfit.training.whole_heart.atlas.matching import (
    build_label_terms,
    register_to_labels,
    register_to_labels_and_image,
)
from heartfit.whole_heart.atlas.atlas import MARGIN_VOXELS, Atlas, compute_heart_size_mm
from heartfit.whole_heart.atlas.cases import LoadedCase
from heartfit.whole_heart.atlas.model import DISPLACEMENT_FIELD_STRIDE, STORED_STRIDE

ITERATION_COUNT = 3
SHAPE_STRIDE = 1.4
VOTE_SIGMA_VOXELS = 0.7
# The mean image has a lower weight where less than this fraction of the images covers it.
FULL_WEIGHT_IMAGE_FRACTION = 0.3


def train_atlas(cases: Sequence[LoadedCase], progress: ProgressCallback) -> Atlas:
    """Build the mean atlas of labeled cases, with one displacement field per case.

    A case without an image contributes to the mean shape, and gets a displacement field.
    """
    images = [case.image for case in cases]
    atlas, label_warps = compute_mean_shape([case.labels for case in cases], progress)
    atlas = add_mean_image(atlas, images, label_warps)
    progress("Matching the images")

    def refine_warp(index: int) -> Warp:
        case = cases[index]
        return register_to_labels_and_image(atlas, case, label_warps[index], build_label_terms(atlas, case.labels))

    warps = map_in_threads(refine_warp, range(len(cases)))
    return add_displacement_fields(add_mean_image(atlas, images, warps), warps)


def compute_mean_shape(label_maps: Sequence[Volume], progress: ProgressCallback) -> tuple[Atlas, list[Warp]]:
    """Return an atlas without intensities, and its warp to each label map. The iteration starts at the median map."""
    median_map = _select_median_case(label_maps)
    atlas = create_label_only_atlas(resample_to_storage_grid(median_map))
    for iteration in range(ITERATION_COUNT):
        progress(f"Matching the labels, round {iteration + 1} of {ITERATION_COUNT}")
        warps = map_in_threads(partial(register_to_labels, atlas), label_maps)
        atlas, warps = recenter_atlas(atlas, warps)
        atlas = create_label_only_atlas(fuse_by_majority_vote(zip(label_maps, warps, strict=True), atlas.labels.grid))
    return atlas, warps


def create_label_only_atlas(labels: Volume) -> Atlas:
    """Wrap a label map in an atlas whose image is zero."""
    return Atlas(Volume(np.zeros(labels.grid.shape, np.float32), labels.grid), labels)


def resample_to_storage_grid(labels: Volume) -> Volume:
    """Resample a label map, by nearest neighbor, to the LPS-aligned grid on which an atlas of it is stored."""
    grid = create_label_only_atlas(labels).build_grid(STORED_STRIDE)
    return Volume(labels.sample_nearest_3xn(compute_voxel_positions_3xn(grid)), grid)


def recenter_atlas(atlas: Atlas, warps: Sequence[Warp]) -> tuple[Atlas, list[Warp]]:
    """Deform an atlas to the mean shape, pose and size of the warps' targets.

    Returns:
        The new atlas, and the warps from it to the same targets.
    """
    grid = atlas.build_grid(SHAPE_STRIDE)
    positions = compute_voxel_positions_3xn(grid)
    heart_mask = atlas.labels.sample_nearest_3xn(positions) > 0
    targets = [warp.transform_points_3xn(positions) for warp in warps]
    targets = [target - target[:, heart_mask].mean(axis=1)[:, None, None, None] for target in targets]
    radii = [float(np.sqrt((target[:, heart_mask] ** 2).sum(axis=0).mean())) for target in targets]
    targets = [target * np.float32(np.mean(radii) / radius) for target, radius in zip(targets, radii, strict=True)]
    mean_target = np.mean(targets, axis=0)
    to_mean = fit_warp(mean_target, grid, heart_mask).remove_folding()

    heart_points = mean_target[:, heart_mask]
    margin_mm = (MARGIN_VOXELS + 1) * atlas.step_mm * to_mean.scale
    lower = heart_points.min(axis=1) - margin_mm
    upper = heart_points.max(axis=1) + margin_mm
    coarse_grid = build_box_grid(lower, upper, atlas.step_mm * to_mean.scale)
    fine_grid = build_box_grid(lower, upper, STORED_STRIDE * atlas.step_mm * to_mean.scale)
    coarse_positions = compute_voxel_positions_3xn(coarse_grid)
    coarse_sources = to_mean.invert_points_3xn(coarse_positions)
    fine_sources = Volume(coarse_sources, coarse_grid).resample(fine_grid).values

    image = Volume(atlas.image.interpolate_3xn(fine_sources), fine_grid)
    labels = Volume(smooth_labels(atlas.labels.sample_nearest_3xn(fine_sources)), fine_grid)
    weights = Volume(atlas.weights.interpolate_3xn(coarse_sources), coarse_grid) if atlas.weights else None
    heart_mask = labels.sample_nearest_3xn(coarse_positions) > 0
    new_warps = [fit_warp(warp.transform_points_3xn(coarse_sources), coarse_grid, heart_mask) for warp in warps]
    return Atlas(image, labels, weights), new_warps


def fit_warp(targets: np.ndarray, grid: Grid, heart_mask: np.ndarray) -> Warp:
    """Return the warp that maps a grid's voxels to `targets` (3, *grid.shape), in mm.

    Its affine part is the least-squares fit within `heart_mask`, and its field holds the remainder.
    """
    positions = compute_voxel_positions_3xn(grid)
    design = np.column_stack([positions[:, heart_mask].T, np.ones(np.count_nonzero(heart_mask))])
    solution = np.linalg.lstsq(design, targets[:, heart_mask].T, rcond=None)[0]
    matrix = solution[:3].T
    translation = solution[3]
    inverse = np.linalg.inv(matrix)
    displacements = transform_points_3xn(inverse, -inverse @ translation, targets) - positions
    return Warp(matrix, translation, Volume(displacements, grid))


def fuse_by_majority_vote(registered_maps: Iterable[tuple[Volume, Warp]], grid: Grid) -> Volume:
    """Return the most frequent label at each voxel of `grid`, among the warped label maps that cover it."""
    votes: dict[int, np.ndarray] = {}
    for labels, warp in registered_maps:
        points = warp.resample(grid).transform_voxels_3xn()
        warped_labels = labels.sample_nearest_3xn(points)
        is_covered = labels.contains_points_3xn(points)
        for label in np.flatnonzero(np.bincount(warped_labels.ravel())).tolist():
            label_votes = votes.setdefault(label, np.zeros(grid.shape, np.uint16))
            label_votes += (warped_labels == label) & is_covered
    # The background gets at least one vote, or a vessel would continue wherever a single map covers it.
    if np.sum(list(votes.values()), axis=0).max() > 2:
        votes[0] = np.maximum(votes[0], 1)
    return Volume(_select_labels(votes), grid)


def smooth_labels(labels: np.ndarray) -> np.ndarray:
    """Remove the staircase that nearest-neighbor sampling leaves in a uint8 label array."""
    return _select_labels({label: labels == label for label in np.flatnonzero(np.bincount(labels.ravel())).tolist()})


def add_mean_image(atlas: Atlas, images: Sequence[Volume | None], warps: Sequence[Warp]) -> Atlas:
    """Return an atlas with the same labels, the mean of the warped images, and weights from their coverage."""
    grid = atlas.labels.grid
    weighted_sum = np.zeros(grid.shape, np.float32)
    coverage = np.zeros(grid.shape, np.float32)
    for image, warp in zip(images, warps, strict=True):
        if image:
            points = warp.resample(grid).transform_voxels_3xn()
            # Where no image covers the grid, their edge values are averaged, so that the mean has no false edge.
            weight = image.contains_points_3xn(points) + np.float32(1e-3)
            weighted_sum += weight * image.interpolate_3xn(points)
            coverage += weight
    weights = Volume(np.minimum(coverage / (FULL_WEIGHT_IMAGE_FRACTION * coverage.max()), 1), grid)
    return Atlas(
        Volume(weighted_sum / coverage, grid),
        atlas.labels,
        weights.resample(atlas.build_grid(DISPLACEMENT_FIELD_STRIDE)),
        image_count=sum(image is not None for image in images),
    )


def add_displacement_fields(atlas: Atlas, warps: Sequence[Warp]) -> Atlas:
    """Return the atlas with the non-affine part of each warp, which MUPPS uses as a path."""
    grid = atlas.build_grid(DISPLACEMENT_FIELD_STRIDE)
    positions = compute_voxel_positions_3xn(grid)
    heart_mask = atlas.labels.sample_nearest_3xn(positions) > 0
    fields = [fit_warp(warp.transform_points_3xn(positions), grid, heart_mask).remove_folding().field for warp in warps]
    return replace(atlas, displacement_fields=tuple(fields))


def _select_median_case(label_maps: Sequence[Volume]) -> Volume:
    """Return the map of median heart size, among those with the most distinct labels."""
    counts = [np.count_nonzero(np.bincount(labels.values.ravel())) for labels in label_maps]
    candidates = [labels for labels, count in zip(label_maps, counts, strict=True) if count == max(counts)]
    return sorted(candidates, key=compute_heart_size_mm)[len(candidates) // 2]


def _select_labels(votes: Mapping[int, np.ndarray]) -> np.ndarray:
    """Return the label with the most smoothed votes at each voxel. The lower label wins a tie."""
    labels = np.zeros(votes[0].shape, np.uint8)
    max_votes = np.zeros(votes[0].shape, np.float32)
    for label in sorted(votes):
        smoothed_votes = apply_gaussian_filter(votes[label], VOTE_SIGMA_VOXELS)
        labels[smoothed_votes > max_votes] = label
        np.maximum(max_votes, smoothed_votes, out=max_votes)
    return labels
