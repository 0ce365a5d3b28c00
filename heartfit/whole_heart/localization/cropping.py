"""Extracts a frame of a scan, and the normalized crop around its heart."""

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, MovingImage
from heartfit.whole_heart.normalization import normalize_intensities
from heartfit.whole_heart.settings import WholeHeartSettings

# CT values below this are padding outside the reconstructed field of view.
PADDING_HU = -1200
# The size of the crop, relative to the bounds of the registered atlas.
CROP_SCALE = 1.15


def extract_frame_volume(scan: Scan, frame_index: int) -> Volume:
    """Return one frame, with any missing slices interpolated linearly."""
    voxels = scan.voxels[frame_index]
    if scan.missing_slices:
        voxels = voxels.copy()
        acquired_indices = np.setdiff1d(np.arange(len(voxels)), scan.missing_slices)
        for slice_index in scan.missing_slices:
            position = np.interp(slice_index, acquired_indices, np.arange(len(acquired_indices)))
            lower_slice = voxels[acquired_indices[int(position)]]
            upper_slice = voxels[acquired_indices[int(np.ceil(position))]]
            voxels[slice_index] = lower_slice + position % 1 * (upper_slice - lower_slice)
    return Volume(voxels, scan.grid)


def crop_heart(
    volume: Volume, modality: Modality, registration: AtlasRegistration, settings: WholeHeartSettings
) -> tuple[Volume, MovingImage]:
    """Resample the surroundings of a registered atlas at `settings.fusion_stride`.

    Returns:
        The crop with its stored intensities, and with normalized ones.
    """
    level = registration.atlas.get_level(settings.coarse_stride)
    points = registration.warp.resample(level.grid).transform_voxels_3xn()
    enclosed_points = registration.center + CROP_SCALE * (points.reshape(3, -1).T - registration.center)
    step_mm = settings.fusion_stride * registration.atlas.step_mm * registration.warp.scale
    raw_crop = volume.resample(build_aligned_grid(volume.grid, step_mm, enclosed_points))
    heart_points = points[:, level.labels > 0]
    heart_values = raw_crop.interpolate_3xn(heart_points)[raw_crop.contains_points_3xn(heart_points)]
    return raw_crop, build_moving_image(raw_crop, modality, heart_values)


def build_moving_image(volume: Volume, modality: Modality, heart_values: np.ndarray | None = None) -> MovingImage:
    """Normalize a volume's intensities, and mask a CT's padding.

    Args:
        heart_values: Stored intensities sampled inside the heart, once it is localized.
    """
    if modality != Modality.CT or not (is_padding := volume.values < PADDING_HU).any():
        return MovingImage(normalize_intensities(volume, modality, heart_values))
    if heart_values is not None:
        # The padding's edge resembles the lung's and would attract the atlas, so the nearest valid values replace it.
        is_padding = ndimage.maximum_filter(is_padding, 3)
        nearest_indices = ndimage.distance_transform_edt(is_padding, return_distances=False, return_indices=True)
        volume = Volume(volume.values[tuple(nearest_indices)], volume.grid)
    return MovingImage(normalize_intensities(volume, modality, heart_values), Volume(is_padding, volume.grid))
