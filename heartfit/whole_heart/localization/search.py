"""Localizes the heart in any field of view, from a cardiac crop to a whole-body scan.

Every whole-heart method starts with `localize_heart`. It calls `find_heart` on a downsampled scan, which calls
`localize_atlas` for a few atlases, and then crops the scan around the best registration.
"""

import itertools
import logging
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from heartfit.errors import InvalidOptionError, NoHeartError
from heartfit.geometry.grid import build_aligned_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume, standardize_orientation
from heartfit.options import LocalizerType, Modality, ProgressCallback, WholeHeartOptions
from heartfit.parallel import map_in_threads
from heartfit.registration.hough import HoughPeak, find_hough_peaks
from heartfit.registration.objective import MaskedVolume
from heartfit.registration.warp import Warp
from heartfit.structures import CHAMBERS
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, MovingImage, align_atlas, build_initial_warp
from heartfit.whole_heart.localization.cropping import build_moving_image, crop_heart
from heartfit.whole_heart.localization.hint import LocationHint
from heartfit.whole_heart.settings import WholeHeartSettings

logger = logging.getLogger(__name__)

MAX_SEARCH_VOXEL_COUNT = 2_000_000
MIN_SEARCH_STEP_MM = 1.5
# The normalized intensity above which a voxel belongs to the body, and the voxel size of the body mask.
BODY_THRESHOLD = 0.15
BODY_STEP_MM = 6.0
# The smallest heart size, as a fraction of the edge of a square with the body's largest cross-sectional area.
MIN_BODY_FRACTION = 0.18
# The size range relative to an atlas of only some chambers, whose size says little about that of the whole heart.
RELATIVE_SIZE_RANGE = (0.5, 1.6)
# Small hearts have more positions at which to match by chance, so scores are weighted by this power of the size.
SIZE_WEIGHT_EXPONENT = 0.3
# Poses whose centers are closer than this fraction of the heart's size, at a similar scale, are duplicates.
POSE_TOLERANCE = 0.3
DETECTED_POSE_COUNT = 2
MIN_COVERAGE_FRACTION = 0.3


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalizationResult:
    """The localized heart. All positions are relative to `origin`.

    Attributes:
        registration: The best affine registration.
        raw_crop: The crop around the heart, with the scan's stored intensities.
        moving_image: The same crop, with normalized intensities.
        scan_volume: The whole frame, with its axes in the standard order.
        origin: (3,) the LPS position in mm to add for the patient's coordinates.
        modality: The scan's modality.
        hint: The hint that constrained the search.
    """

    registration: AtlasRegistration
    raw_crop: Volume
    moving_image: MovingImage
    scan_volume: Volume
    origin: np.ndarray
    modality: Modality
    hint: LocationHint


def localize_heart(
    volume: Volume,
    model: WholeHeartModel,
    options: WholeHeartOptions,
    settings: WholeHeartSettings,
    progress: ProgressCallback,
) -> LocalizationResult:
    """Find the heart in a volume of stored intensities, and crop it.

    Raises:
        NoHeartError: No atlas could be registered.
        InputError: The hint lies outside the volume.
    """
    hint = LocationHint.from_options(options, volume.grid)
    progress("Finding the heart")
    volume, origin = standardize_orientation(volume)
    hint = hint.translate(-origin)
    registration = find_heart(volume, model, hint, settings, options.localizer or LocalizerType.HOUGH)
    logger.info("Localized a heart of size %.0f mm with similarity %.3f", registration.size_mm, registration.similarity)
    raw_crop, moving_image = crop_heart(volume, model.modality, registration, settings)
    return LocalizationResult(
        registration=registration,
        raw_crop=raw_crop,
        moving_image=moving_image,
        scan_volume=volume,
        origin=origin,
        modality=model.modality,
        hint=hint,
    )


def find_heart(
    volume: Volume,
    model: WholeHeartModel,
    hint: LocationHint,
    settings: WholeHeartSettings,
    localizer: LocalizerType | Path = LocalizerType.HOUGH,
) -> AtlasRegistration:
    """Search a downsampled copy of the volume with a few atlases, evenly spaced in the pool.

    Returns:
        The most plausible affine registration.

    Raises:
        NoHeartError: No atlas could be registered.
    """
    corners = np.array(list(itertools.product(*hint.search_bounds.T))) if hint.is_given else None
    finest_grid = build_aligned_grid(volume.grid, MIN_SEARCH_STEP_MM, corners)
    downsampling_factor = max(1.0, np.cbrt(np.prod(finest_grid.shape, dtype=float) / MAX_SEARCH_VOXEL_COUNT))
    search_grid = build_aligned_grid(volume.grid, MIN_SEARCH_STEP_MM * downsampling_factor, corners)
    image = build_moving_image(volume.resample(search_grid), model.modality)

    atlas_stride = math.ceil(len(model.atlases) / settings.localization_atlas_count)
    candidates = map_in_threads(
        lambda atlas: localize_atlas(atlas, image, model.modality, hint, settings, localizer),
        model.atlases[::atlas_stride],
    )
    registrations = [candidate for candidate in candidates if candidate]
    if not registrations:
        raise build_no_heart_error(model.modality, hint)
    return max(registrations, key=compute_plausibility)


def localize_atlas(
    atlas: Atlas,
    image: MovingImage,
    modality: Modality,
    hint: LocationHint,
    settings: WholeHeartSettings,
    localizer: LocalizerType | Path = LocalizerType.HOUGH,
) -> AtlasRegistration | None:
    """Register one atlas affinely from each of the localizer's best distinct poses.

    Args:
        localizer: A built-in localizer, or a directory of marginal space detectors.

    Returns:
        The most plausible registration; None if the image shows no body, or every registration is rotated too far.
    """
    uses_hough = localizer == LocalizerType.HOUGH
    if not uses_hough and not _has_all_chambers(atlas):
        raise InvalidOptionError(
            f"`localiser='{localizer}'` detects whole hearts, and this atlas lacks a chamber. Choose "
            "`localiser='hough'`.",
            "localiser",
        )
    coarse = image.image.downsample(BODY_STEP_MM)
    body_mask = coarse.values > BODY_THRESHOLD
    if not body_mask.any():
        return None
    size_range_mm = _estimate_size_range_mm(atlas, body_mask, settings)
    step_mm = max(size_range_mm[0] / 20, image.image.grid.spacing.min())
    body_points = compute_voxel_positions_3xn(coarse.grid)[:, body_mask].T
    body = MaskedVolume(image.image.resample(build_aligned_grid(coarse.grid, step_mm, body_points)), image.padding)

    if uses_hough:
        initial_warps = _propose_hough_warps(atlas, body, size_range_mm, hint, settings)
    else:
        # Imported on demand: the default path does not load marginal space learning.
        from heartfit.whole_heart.localization.control_points import initialize_from_control_points
        from heartfit.whole_heart.localization.detectors import MarginalSpaceDetectors
        from heartfit.whole_heart.localization.marginal_space import detect_poses

        detectors = MarginalSpaceDetectors.load(modality, localizer if isinstance(localizer, Path) else None)
        poses = detect_poses(detectors, body.image, size_range_mm, hint.allows_centers)[:DETECTED_POSE_COUNT]
        initial_warps = [initialize_from_control_points(atlas, detectors, image.image, pose) for pose in poses]

    registrations = (align_atlas(atlas, image, warp, settings) for warp in initial_warps)
    accepted = (
        registration for registration in registrations if registration.rotation_degrees < settings.max_rotation_degrees
    )
    return max(accepted, key=compute_plausibility, default=None)


def compute_plausibility(registration: AtlasRegistration) -> float:
    """Return a score by which registrations of different heart sizes can be compared."""
    return registration.score * registration.size_mm**SIZE_WEIGHT_EXPONENT


def is_heart(
    registration: AtlasRegistration, similarity: float, localization: LocalizationResult, settings: WholeHeartSettings
) -> bool:
    """Return whether a final registration is acceptable. `similarity` includes the method's allowances."""
    min_similarity = settings.min_similarity[localization.modality]
    if localization.hint.is_given:
        min_similarity -= settings.hint_allowance
    return similarity >= min_similarity and registration.coverage_fraction >= MIN_COVERAGE_FRACTION


def build_no_heart_error(modality: Modality, hint: LocationHint) -> NoHeartError:
    """Build the error for a scan without a heart, with the remedies that apply to it."""
    expected_image = "a CT" if modality == Modality.CT else "a bright-blood 3D MRI, or a CT in Hounsfield units,"
    if hint.is_given:
        remedy = "Also check that the `point` or `box` is in the heart."
    else:
        remedy = "Otherwise give a `point` in the heart, or a `box` around it."
    return NoHeartError(
        f"No heart was found. Check that the image is {expected_image} with most of the heart in it, and that its "
        f"header has the right orientation and spacing. {remedy}"
    )


def _has_all_chambers(atlas: Atlas) -> bool:
    return all(chamber.label in atlas.label_values for chamber in CHAMBERS)


def _estimate_size_range_mm(atlas: Atlas, body_mask: np.ndarray, settings: WholeHeartSettings) -> tuple[float, float]:
    """Return the smallest and the largest heart size to search for."""
    if _has_all_chambers(atlas):
        min_size_mm, max_size_mm = settings.size_range_mm
        body_width_mm = BODY_STEP_MM * np.sqrt(body_mask.sum(axis=(0, 1)).max())
        min_size_mm = np.clip(MIN_BODY_FRACTION * body_width_mm, min_size_mm, max_size_mm / 2)
    else:
        min_size_mm, max_size_mm = atlas.size_mm * np.array(RELATIVE_SIZE_RANGE)
    return min_size_mm, max_size_mm


def _propose_hough_warps(
    atlas: Atlas,
    image: MaskedVolume,
    size_range_mm: tuple[float, float],
    hint: LocationHint,
    settings: WholeHeartSettings,
) -> list[Warp]:
    """Return an initial warp for each of the strongest distinct peaks of the Hough transform."""
    min_size_mm, max_size_mm = size_range_mm
    exponents = np.arange(np.log(max_size_mm / min_size_mm) / np.log(settings.size_ratio) + 0.5)
    sizes_mm = max_size_mm / settings.size_ratio**exponents
    peaks = find_hough_peaks(
        atlas.get_level(settings.coarse_stride),
        image,
        (sizes_mm / atlas.size_mm).tolist(),
        lambda centers, scale: hint.allows_centers(centers, scale * atlas.size_mm),
    )
    distinct_peaks: list[HoughPeak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.vote_fraction * peak.scale**SIZE_WEIGHT_EXPONENT):
        if not any(_is_duplicate(peak, other, atlas.size_mm) for other in distinct_peaks):
            distinct_peaks.append(peak)
    return [
        build_initial_warp(atlas, peak.center, peak.scale * atlas.size_mm)
        for peak in distinct_peaks[: settings.pose_count]
    ]


def _is_duplicate(peak: HoughPeak, other: HoughPeak, atlas_size_mm: float) -> bool:
    relative_distance = np.linalg.norm(peak.center - other.center) / (atlas_size_mm * peak.scale)
    log_scale_difference = abs(np.log(peak.scale / other.scale))
    return bool(relative_distance < POSE_TOLERANCE and log_scale_difference < POSE_TOLERANCE / 1.5)
