"""Wall thickness in a whole heart: its labels are resliced along the short axis, and the medial model is fitted."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from heartfit.diagnostics import WALL_THICKNESS_CODES, QualityWarning, WarningCode
from heartfit.errors import FitError, InputError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.metrics import compute_overlap
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.images import is_oriented
from heartfit.myocardium.fitting.label_fit import FIXED_SHIFT_SCHEDULE, fit_labels
from heartfit.myocardium.landmarks.from_labels import derive_landmarks
from heartfit.myocardium.landmarks.validation import normalize_landmark_order
from heartfit.myocardium.model import MedialModel
from heartfit.options import ProgressCallback, ignore_progress
from heartfit.result.fit_state import MedialFitState, WallFit
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.structures import LA, LV, LV_WALL, RV, SHORT_AXIS_MEASURED_STRUCTURES, TRUNK

logger = logging.getLogger(__name__)

# The resliced grid's spacing and margin are relative to the LV's length.
SLICES_PER_LV = 16
PIXELS_PER_LV = 100
MARGIN_FRACTION = 0.12
# The apex is the centroid of this fraction of the LV wall that is farthest from the mitral valve.
APICAL_FRACTION = 0.02
MIN_WALL_DICE = 0.85


def fit_wall_thickness(
    result: Result, model_directory: Path | None = None, progress: ProgressCallback = ignore_progress
) -> Result:
    """Fit the medial model to each frame that has none. The labels are not changed.

    Args:
        result: A result without outdated frames.
        model_directory: A trained model. If None, the shipped model.
        progress: Called after each frame that is attempted.

    Returns:
        The result with `Frame.medial` in each frame that can be measured, and a warning with the cause in the others.
        If any frame was fitted, it records the model and is no longer accepted.
    """
    if any(frame.outdated for frame in result.frames):
        raise InputError("The labels were edited. Refit to the corrections, and then measure the wall's thickness.")
    model = MedialModel.load(model_directory)
    oriented = result.scan.oriented if result.scan else is_oriented(result.grid)
    # All frames share the grid of the first measurable one, so that their segments correspond.
    short_axis_grid = None
    has_new_fit = False
    frames = []
    for frame in result.frames:
        if frame.medial or isinstance(frame.state, MedialFitState):
            frames.append(frame)
            continue
        other_warnings = tuple(warning for warning in frame.warnings if warning.code not in WALL_THICKNESS_CODES)
        frame = replace(frame, warnings=other_warnings)
        # If the heart was found in another pose, the header's orientation is wrong.
        is_frame_oriented = oriented and frame.whole_heart_state.pose is None
        try:
            _check_measurable(frame)
            short_axis_grid = short_axis_grid or build_short_axis_grid(frame, result.grid)
            frame = _fit_frame(frame, result.grid, short_axis_grid, is_frame_oriented, model)
            has_new_fit = True
        except InputError as error:
            text = f"Wall thickness is not measured. {error}"
            warning = QualityWarning(WarningCode.WALL_THICKNESS_NOT_MEASURED, text, LV_WALL.label)
            frame = replace(frame, warnings=(*frame.warnings, warning))
        frames.append(frame)
        progress(f"Wall thickness of frame {frame.index}")
    result = replace(result, frames=tuple(frames))
    if not has_new_fit:
        return result
    return replace(result, acceptance=None).with_model(ModelRole.WALL_THICKNESS, model.identity)


def build_short_axis_directions(base_to_apex: np.ndarray, base_to_rv: np.ndarray) -> np.ndarray:
    """Build (3, 3) orthonormal rows from two (3,) vectors: toward the apex, across the LV, and toward the RV."""
    long_axis = normalize_vectors(base_to_apex)
    cross_axis = normalize_vectors(np.cross(long_axis, base_to_rv))
    return np.array([long_axis, cross_axis, np.cross(cross_axis, long_axis)])


def build_short_axis_grid(frame: Frame, grid: Grid) -> Grid:
    """Build a grid around the ventricles, whose first axis runs from the mitral valve to the apex."""
    labels = frame.labels[frame.bounding_box]
    grid = crop_grid(grid, frame.bounding_box)
    base = grid.to_world(np.argwhere(_find_mitral_opening(labels)).mean(axis=0))
    wall_offsets = grid.to_world(np.argwhere(labels == LV_WALL.label)) - base
    rv_offsets = grid.to_world(np.argwhere(labels == RV.label)) - base
    distances_mm = np.linalg.norm(wall_offsets, axis=1)
    base_to_apex = wall_offsets[distances_mm >= np.quantile(distances_mm, 1 - APICAL_FRACTION)].mean(axis=0)
    lv_length_mm = np.linalg.norm(base_to_apex)
    axes = build_short_axis_directions(base_to_apex, rv_offsets.mean(axis=0))

    coordinates = np.vstack([wall_offsets, rv_offsets]) @ axes.T
    spacing_mm = lv_length_mm / np.array([SLICES_PER_LV, PIXELS_PER_LV, PIXELS_PER_LV])
    margin_mm = MARGIN_FRACTION * lv_length_mm
    lower_mm = np.array([0, *(coordinates.min(axis=0)[1:] - margin_mm)])
    shape = (coordinates.max(axis=0) + margin_mm - lower_mm) // spacing_mm + 1
    return Grid(tuple(shape.astype(int).tolist()), base + lower_mm @ axes, axes * spacing_mm[:, None])


def reslice_ventricles(frame: Frame, grid: Grid, short_axis_grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Resample the cavities and the LV wall from `grid` onto `short_axis_grid`.

    Returns:
        The uint8 labels, which start at the first slice with a closed LV ring, and their (6, 3) landmarks in LPS mm.
    """
    labels = np.pad(frame.labels[frame.bounding_box], 1)
    cropped_grid = crop_grid(grid, frame.bounding_box)
    padded_grid = Grid(labels.shape, cropped_grid.to_world(-np.ones(3)), cropped_grid.steps)
    positions = compute_voxel_positions_3xn(short_axis_grid)
    label_values = [structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES]
    fractions = np.array(
        [Volume((labels == label).astype(np.float32), padded_grid).interpolate_3xn(positions) for label in label_values]
    )
    class_indices = np.vstack([1 - fractions.sum(axis=0, keepdims=True), fractions]).argmax(axis=0)
    resliced_labels = np.array([0, *label_values], np.uint8)[class_indices]

    anterior_direction = None
    if frame.voxel_counts[TRUNK.label]:
        trunk_centroid = np.argwhere(labels == TRUNK.label).mean(axis=0)
        lv_centroid = np.argwhere(labels == LV.label).mean(axis=0)
        anterior_direction = (trunk_centroid - lv_centroid) @ padded_grid.steps
    landmarks = derive_landmarks(resliced_labels, short_axis_grid, 0, anterior_direction)
    base_slice = round(short_axis_grid.to_index(landmarks[0])[0])
    resliced_labels[:base_slice] = 0
    return resliced_labels, landmarks


def _find_mitral_opening(labels: np.ndarray) -> np.ndarray:
    """Return the voxels next to the LV cavity that are left atrium or, failing that, not wall; or else the cavity."""
    cavity_mask = labels == LV.label
    border_mask = ndimage.binary_dilation(cavity_mask) & ~cavity_mask
    for opening_mask in (border_mask & (labels == LA.label), border_mask & (labels != LV_WALL.label)):
        if opening_mask.any():
            return opening_mask
    return cavity_mask


def _check_measurable(frame: Frame) -> None:
    """Raise an `InputError` whose message continues the sentence "Wall thickness is not measured."."""
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        if not frame.voxel_counts[structure.label]:
            raise InputError(f"It needs the {structure.name}, which has no labels.")
        if structure != RV and (reason := frame.unmeasured.get(structure.label)):
            raise InputError(f"Neither is the {structure.name}: {reason.description}.")


def _fit_frame(frame: Frame, grid: Grid, short_axis_grid: Grid, oriented: bool, model: MedialModel) -> Frame:
    try:
        labels, landmarks = reslice_ventricles(frame, grid, short_axis_grid)
        landmarks = normalize_landmark_order(landmarks, short_axis_grid, oriented)
        coordinate_system = HeartCoordinateSystem.from_landmarks(short_axis_grid, landmarks)
        fit = fit_labels(labels, coordinate_system, landmarks, model.priors, FIXED_SHIFT_SCHEDULE)
    except InputError as error:
        logger.info("The wall fit failed in frame %d: %s", frame.index, error)
        raise FitError("The labels do not show an LV ring with the RV against it. Check them.") from error
    wall_dice = compute_overlap(fit.compute_labels(), labels, [LV_WALL.label])["dice"]
    logger.debug("The wall fit in frame %d has Dice %.3f", frame.index, wall_dice)
    if wall_dice < MIN_WALL_DICE:
        raise FitError("The medial model follows the LV myocardium's labels poorly. Check them.")
    wall = WallFit(
        parameters=fit.to_parameters(), labels=labels, grid=short_axis_grid, model_sha256=model.identity.sha256
    )
    return replace(frame, medial=fit.build_medial_surface(), state=replace(frame.whole_heart_state, wall=wall))
