"""Converts registered atlases and probability maps to labels on the scan's grid.

Probabilities are float32 arrays of shape (channels, *shape). Channel 0 is the background.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, compute_bounding_box, compute_covering_box, crop_grid
from heartfit.image.filters import GAUSSIAN_TRUNCATE_SIGMAS, apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.parallel import map_in_threads
from heartfit.structures import LV_WALL
from heartfit.whole_heart.atlas.fusion import WarpedAtlas
from heartfit.whole_heart.atlas.propagation import AtlasRegistration

type Box = tuple[slice, ...]

PRIOR_SIGMA_VOXELS = 1.4
FINAL_SIGMA_VOXELS = 0.6
# The heart's local mean intensity is its level. Histograms cover intensities up to twice that level.
LEVEL_SIGMA_VOXELS = 6.0
BINS_PER_LEVEL = 20
BIN_COUNT = 40
CERTAIN_PROBABILITY = 0.995
# A voxel keeps this fraction of its prior at any intensity, so a boundary moves by two voxels at most.
MIN_LIKELIHOOD = 0.05
MIN_WINNING_PROBABILITY = 0.25
# Relative to the largest connected component of the same structure.
MIN_COMPONENT_FRACTION = 0.15
BOX_MARGIN_VOXELS = 2
# The intensity of a septal defect, relative to the LV cavity's.
MIN_OPENING_INTENSITY_RATIO = 0.85
# Labels are resampled in slabs of this many slices, which bounds the memory and uses every core.
SLAB_SLICE_COUNT = 64


def warp_atlas(registration: AtlasRegistration, grid: Grid, label_to_channel: np.ndarray) -> WarpedAtlas:
    """Resample an atlas on `grid` through the inverse of its warp, and convert its labels to channel indices."""
    atlas = registration.atlas
    points = registration.warp.invert_on_grid_3xn(grid)
    return WarpedAtlas(
        image=atlas.image.interpolate_3xn(points),
        labels=label_to_channel.take(atlas.labels.sample_nearest_3xn(points)),
        coverage_mask=atlas.image.contains_points_3xn(points),
    )


def sharpen_probabilities(probabilities: np.ndarray, image: np.ndarray, strength: float) -> np.ndarray:
    """Move boundaries onto the edges of a normalized image, by Bayes' rule.

    The smoothed probabilities are the prior. Each channel's likelihood is its own intensity histogram in this scan,
    relative to the heart's local mean intensity, which cancels a coil's shading.

    Args:
        strength: The exponent of the likelihood. With 0, the probabilities are only smoothed.

    Returns:
        The smoothed posterior probabilities.
    """
    if not strength:
        return _smooth_probabilities(probabilities, FINAL_SIGMA_VOXELS)
    prior = _smooth_probabilities(probabilities, PRIOR_SIGMA_VOXELS)
    heart_weights = (1 - probabilities[0]) ** 2
    intensity_sums, weight_sums = map_in_threads(
        lambda values: apply_gaussian_filter(values, LEVEL_SIGMA_VOXELS) + 1e-3, (image * heart_weights, heart_weights)
    )
    bins = np.clip(image * weight_sums / intensity_sums * BINS_PER_LEVEL, 0, BIN_COUNT - 1).astype(np.uint8)

    heart_indices = np.flatnonzero(prior[0] < CERTAIN_PROBABILITY)
    heart_bins = bins.take(heart_indices).astype(np.intp)
    histograms = np.array(
        [np.bincount(heart_bins, channel.take(heart_indices) ** 2, BIN_COUNT) for channel in probabilities], float
    )
    histograms = ndimage.gaussian_filter1d(histograms, 1) + 1e-3
    likelihoods = histograms / histograms.sum(axis=1, keepdims=True)
    likelihoods = ((likelihoods / likelihoods.max(axis=0) + MIN_LIKELIHOOD) ** strength).astype(np.float32)

    # Only the uncertain voxels are updated, in place.
    uncertain_indices = np.flatnonzero(prior.max(axis=0) < CERTAIN_PROBABILITY)
    flat_prior = prior.reshape(len(prior), -1)
    posterior = flat_prior.take(uncertain_indices, axis=1) * likelihoods.take(bins.take(uncertain_indices), axis=1)
    posterior /= posterior.sum(axis=0)
    for channel, values in zip(flat_prior, posterior, strict=True):
        channel[uncertain_indices] = values
    return _smooth_probabilities(prior, FINAL_SIGMA_VOXELS)


def close_wall_holes(
    probabilities: np.ndarray,
    cavity_channel: int,
    wall_channel: int,
    valve_channels: np.ndarray,
    image: np.ndarray | None = None,
) -> None:
    """Assign to the wall, in place, every voxel that touches the cavity and does not lie beyond one of its valves.

    Args:
        valve_channels: The channels of the structures beyond the valves; 0 for a structure that is absent.
        image: Normalized intensities. If given, a bright opening into another blood pool is not closed.
    """
    box = compute_bounding_box(probabilities[cavity_channel] > MIN_WINNING_PROBABILITY, BOX_MARGIN_VOXELS)
    if not box:
        return
    region = probabilities[:, *box]
    winning_channels = region.argmax(axis=0)
    allowed_channels = [cavity_channel, wall_channel, *valve_channels[valve_channels > 0]]
    holes = ndimage.binary_dilation(winning_channels == cavity_channel) & ~np.isin(winning_channels, allowed_channels)
    if image is not None and holes.any():
        intensities = image[box]
        cavity_level = np.median(intensities[winning_channels == cavity_channel])
        holes &= (winning_channels == 0) | (intensities < MIN_OPENING_INTENSITY_RATIO * cavity_level)
    region[:, holes] = 0
    region[wall_channel, holes] = 1


def remove_islands(probabilities: np.ndarray, exempt_channels: Sequence[int]) -> list[Box | None]:
    """Clear each structure's small connected components, in place.

    Args:
        exempt_channels: The structures that normally have several components, such as the pulmonary veins.

    Returns:
        The bounding box of each channel from 1 on, with a margin; None for a channel that wins no voxel.
    """
    max_probabilities = probabilities.max(axis=0)

    def remove_channel_islands(channel: int) -> Box | None:
        mask = probabilities[channel] == max_probabilities
        box = compute_bounding_box(mask, BOX_MARGIN_VOXELS)
        if box and channel not in exempt_channels:
            components, component_count = ndimage.label(mask[box])
            sizes = np.bincount(components[mask[box]])
            min_size = MIN_COMPONENT_FRACTION * sizes.max()
            if component_count > 1 and sizes[1:].min() < min_size:
                is_island = (sizes > 0) & (sizes < min_size)
                probabilities[channel][box][is_island[components]] = 0
        return box

    return map_in_threads(remove_channel_islands, range(1, len(probabilities)))


def resample_to_labels(
    grid: Grid,
    probabilities: Volume,
    boxes: Sequence[Box | None],
    label_values: Sequence[int],
    tissue_odds: Volume | None = None,
) -> np.ndarray:
    """Return the uint8 label with the highest interpolated probability at each voxel of `grid`.

    Args:
        grid: The output grid.
        probabilities: The background, and then one channel per label value.
        boxes: The box within which each structure's channel is resampled, as `remove_islands` returns it.
        label_values: The label value of each channel from 1 on.
        tissue_odds: Factors for the background and the LV wall, on a finer grid than the probabilities.
    """

    def resample_channel(label: int, channel: np.ndarray, output_grid: Grid) -> np.ndarray:
        if grid is probabilities.grid and not tissue_odds:
            starts = np.rint(grid.to_index(output_grid.origin)).astype(int)
            return channel[tuple(map(slice, starts, starts + output_grid.shape))].astype(np.float32)
        volume = Volume(channel, probabilities.grid)
        if tissue_odds and label in (0, LV_WALL.label):
            odds_box = compute_covering_box(tissue_odds.grid, output_grid)
            fine_grid = crop_grid(tissue_odds.grid, odds_box)
            volume = Volume(volume.resample(fine_grid).values * tissue_odds.values[odds_box], fine_grid)
        return volume.upsample(output_grid).values

    def label_slab(slab: Box) -> None:
        slab_grid = crop_grid(grid, slab)
        max_probabilities = resample_channel(0, probabilities.values[0], slab_grid)
        for label, channel, box in zip(label_values, probabilities.values[1:], boxes, strict=True):
            if not box:
                continue
            box_grid = crop_grid(probabilities.grid, box)
            box_extent = compute_covering_box(grid, box_grid)[0]
            if box_extent.start < slab[0].stop and slab[0].start < box_extent.stop:
                output_box = compute_covering_box(slab_grid, box_grid)
                values = resample_channel(label, channel, crop_grid(slab_grid, output_box))
                np.copyto(labels[slab][output_box], label, where=values > max_probabilities[output_box])
                np.maximum(max_probabilities[output_box], values, out=max_probabilities[output_box])

    labels = np.zeros(grid.shape, np.uint8)
    extent, *other_extents = compute_covering_box(grid, probabilities.grid)
    starts = range(extent.start, extent.stop, SLAB_SLICE_COUNT)
    map_in_threads(
        label_slab, [(slice(start, min(start + SLAB_SLICE_COUNT, extent.stop)), *other_extents) for start in starts]
    )
    return labels


def _smooth_probabilities(probabilities: np.ndarray, sigma_voxels: float) -> np.ndarray:
    """Smooth each structure within its own bounding box. The background gets the remaining probability."""
    smoothed = np.zeros(probabilities.shape, np.float32)
    margin_voxels = int(GAUSSIAN_TRUNCATE_SIGMAS * sigma_voxels) + 1

    def smooth_channel(channel: int) -> None:
        if box := compute_bounding_box(probabilities[channel] > 1 - CERTAIN_PROBABILITY, margin_voxels):
            smoothed[channel][box] = apply_gaussian_filter(probabilities[channel][box], sigma_voxels)

    map_in_threads(smooth_channel, range(1, len(probabilities)))
    smoothed[0] = np.maximum(1 - smoothed.sum(axis=0), 0)
    return smoothed
