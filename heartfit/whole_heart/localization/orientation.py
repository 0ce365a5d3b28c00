"""Detects a heart whose axes are reversed or exchanged, through a wrong header or through situs inversus."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import NoHeartError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.parallel import map_in_threads
from heartfit.registration.hough import find_hough_peaks
from heartfit.registration.objective import MaskedVolume
from heartfit.result.result import Result
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.normalization import normalize_intensities
from heartfit.whole_heart.settings import WholeHeartSettings

logger = logging.getLogger(__name__)

# The 48 signed permutation matrices. The first is the identity.
ORIENTATIONS = [
    np.eye(3)[list(order)] * signs
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]
ADULT_SIZES_MM = np.array([80.0, 100.0])
# Heart sizes in a scan that is cropped to the heart, as fractions of the edge of a cube with the scan's volume.
CROPPED_SIZE_FRACTIONS = np.array([0.45, 0.58])
# The voxel size of the search, as a fraction of the smaller heart size.
STEP_FRACTION = 1 / 16
# An orientation needs this vote fraction, and this multiple of that of any other orientation.
MIN_VOTES = 0.29
MIN_VOTE_RATIO = 1.25
# The negative and the positive direction of each LPS axis.
AXIS_DIRECTION_NAMES = (("right", "left"), ("front", "back"), ("feet", "head"))


def retry_with_reorientation(
    segment_scan: Callable[[Scan], Result],
    scan: Scan,
    frame_index: int,
    model: WholeHeartModel,
    settings: WholeHeartSettings,
) -> Result:
    """Segment a frame, and if that finds no heart or a poor match, retry in an orientation that shows a heart.

    Args:
        segment_scan: Segments the frame `frame_index` of a scan.

    Returns:
        The result with the higher similarity, on the grid of `scan`. A reoriented one has a warning and a pose.

    Raises:
        NoHeartError: No heart was found in either orientation.
    """

    def try_segmentation(grid: Grid) -> Result | NoHeartError:
        try:
            return segment_scan(replace(scan, grid=grid))
        except NoHeartError as error:
            return error

    outcome = try_segmentation(scan.grid)
    if _get_similarity(outcome) < settings.good_similarity[model.modality]:
        pose = _detect_orientation(Volume(scan.voxels[frame_index], scan.grid), model, settings)
        if pose is not None:
            logger.info("Retrying frame %d in the orientation %s", frame_index, pose.astype(int).tolist())
            reoriented = try_segmentation(scan.grid.transform(pose))
            if isinstance(reoriented, Result) and _get_similarity(reoriented) > _get_similarity(outcome):
                return _restore_orientation(reoriented, pose, scan.grid)
    if isinstance(outcome, NoHeartError):
        raise outcome
    return outcome


def _get_similarity(outcome: Result | NoHeartError) -> float:
    if isinstance(outcome, Result) and (match := outcome.frames[0].whole_heart_state.match):
        return match.similarity
    return 0.0


def _detect_orientation(volume: Volume, model: WholeHeartModel, settings: WholeHeartSettings) -> np.ndarray | None:
    """Return the orientation with clearly the most Hough votes, unless there is none or it is the header's."""
    atlas = model.atlases[0]
    scan_edge_mm = np.cbrt(np.prod(volume.grid.shape * volume.grid.spacing))
    sizes_mm = np.minimum(ADULT_SIZES_MM, CROPPED_SIZE_FRACTIONS * scan_edge_mm)
    image = normalize_intensities(volume.downsample(STEP_FRACTION * sizes_mm[0]), model.modality)
    level = atlas.get_level(settings.coarse_stride)
    scales = (sizes_mm / atlas.size_mm).tolist()

    def compute_vote_fraction(orientation: np.ndarray) -> float:
        reoriented = MaskedVolume(Volume(image.values, image.grid.transform(orientation)))
        peaks = find_hough_peaks(level, reoriented, scales, lambda centers, _: np.ones(centers.shape[1:], bool))
        return peaks[0].vote_fraction

    vote_fractions = np.array(map_in_threads(compute_vote_fraction, ORIENTATIONS))
    best_index = int(vote_fractions.argmax())
    threshold = max(MIN_VOTES, MIN_VOTE_RATIO * np.delete(vote_fractions, best_index).max())
    if best_index > 0 and vote_fractions[best_index] > threshold:
        return ORIENTATIONS[best_index]
    return None


def _restore_orientation(result: Result, pose: np.ndarray, grid: Grid) -> Result:
    """Transform the geometry back to the header's `grid`. The labels lie on the same voxels in any orientation."""
    (frame,) = result.frames
    state = replace(frame.whole_heart_state, pose=pose)
    if state.match:
        state = replace(state, match=replace(state.match, center=state.match.center @ pose.T))
    warning = QualityWarning(
        WarningCode.UNEXPECTED_ORIENTATION,
        f"{_describe_orientation(pose)} It was labelled as it lies. Check the labels, and the scan's orientation.",
    )
    frame = replace(
        frame,
        surfaces={key: surface.transform(pose.T) for key, surface in frame.surfaces.items()},
        heart=frame.heart.transform(pose.T) if frame.heart else None,
        state=state,
        warnings=(warning, *frame.warnings),
    )
    return replace(result, grid=grid, frames=(frame,))


def _describe_orientation(pose: np.ndarray) -> str:
    if np.array_equal(pose, np.diag([-1, 1, 1])):
        return "The heart is a mirror image of a usual one: the patient has situs inversus, or the header is wrong."
    mismatches = []
    for image_axis, patient_axis in enumerate(np.abs(pose).argmax(axis=1)):
        if pose[image_axis, image_axis] != 1:
            negative_name, positive_name = AXIS_DIRECTION_NAMES[patient_axis]
            patient_direction = positive_name if pose[image_axis, patient_axis] > 0 else negative_name
            mismatches.append(f"{AXIS_DIRECTION_NAMES[image_axis][1]} is the patient's {patient_direction}")
    return f"The heart does not lie as the header says: the image's {', and its '.join(mismatches)}."
