"""Labels a long-axis cine with a 2D U-Net, in the standard window."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, compute_bounding_box
from heartfit.image.interpolation import compute_indices_3xn, compute_voxel_positions_3xn
from heartfit.image.scan import Scan
from heartfit.io.models import read_model
from heartfit.learning.unet import Weights, predict_slices
from heartfit.myocardium.long_axis.recognition import ViewGeometry
from heartfit.myocardium.long_axis.window import (
    LV_LENGTH_PIXELS,
    MITRAL_PIXEL,
    build_window_grid,
    normalize_intensities,
)
from heartfit.result.metadata import ModelIdentity
from heartfit.structures import AORTA, LA, LV, LV_WALL, RA, RV

LONG_AXIS_MODEL_KIND = "long-axis"
VIEW_WEIGHTS_PREFIX = "labeler."
BASAL_WEIGHTS_PREFIX = "basal."
# The phases of the cycle in which the window is adjusted: near end diastole and near end systole.
LOCALIZATION_PHASES = (0.0, 0.38)
# The adjusted window's scale stays within this factor of the stack's estimate.
MAX_SCALE_FACTOR = 1.4
ATRIUM_MARGIN_PIXELS = 7
# Veins and appendage are removed by an opening with this fraction of the left atrium's largest inscribed radius.
OPENING_RADIUS_FRACTION = 0.7
OPENING_MARGIN_PIXELS = 2.0
OPENING_SIGMA_CYCLES = 0.08
TEMPORAL_SIGMA_CYCLES = 0.02


@dataclass(frozen=True, eq=False)
class LabeledCine:
    """A cine in the standard window.

    Attributes:
        grid: The window.
        images: (frames, rows, columns) uint8 intensities; 0 only outside the scan.
        labels: (frames, rows, columns) uint8 label values, with one component for each chamber.
        mitral_ambiguities: (frames,) the number of pixels in which the network cannot tell the LV from its atrium.
    """

    grid: Grid
    images: np.ndarray
    labels: np.ndarray
    mitral_ambiguities: np.ndarray


@dataclass(frozen=True, eq=False)
class LongAxisModel:
    """The float32 weights of the networks that label long-axis views and basal short-axis slices."""

    identity: ModelIdentity
    view_weights: Weights
    basal_weights: Weights


@cache
def load_long_axis_model() -> LongAxisModel:
    """Return the shipped model."""
    identity, arrays = read_model(LONG_AXIS_MODEL_KIND)
    view_weights, basal_weights = (
        {name.removeprefix(prefix): arrays[name].astype(np.float32) for name in arrays if name.startswith(prefix)}
        for prefix in (VIEW_WEIGHTS_PREFIX, BASAL_WEIGHTS_PREFIX)
    )
    return LongAxisModel(identity, view_weights, basal_weights)


def label_cine(cine: Scan, geometry: ViewGeometry, lv_length_mm: float, weights: Weights) -> LabeledCine:
    """Label every frame of a single-slice cine, in a window that is first adjusted to the heart in two frames."""
    frames = cine.voxels[:, 0]
    grid = build_window_grid(geometry.base, geometry.axes, lv_length_mm)
    localization_frames = frames[[round(phase * len(frames)) for phase in LOCALIZATION_PHASES]]
    images, _ = _resample_frames(localization_frames, cine.grid, grid)
    grid = _adjust_window(grid, _select_components(_select_classes(_predict_frames(weights, images))))

    images, is_scanned = _resample_frames(frames, cine.grid, grid)
    probabilities = _predict_frames(weights, images)
    kernel = build_periodic_kernel(len(frames), TEMPORAL_SIGMA_CYCLES)
    labels = _select_components(_select_classes(np.tensordot(kernel, probabilities, 1)) * is_scanned)
    remove_atrial_protrusions(labels)
    gray_values = np.clip(110 * (images + 1), 1, 255).astype(np.uint8) * is_scanned
    mitral_ambiguities = 4 * (probabilities[:, LV.label] * probabilities[:, LA.label]).sum(axis=(1, 2))
    return LabeledCine(grid, gray_values, labels, mitral_ambiguities)


def build_periodic_kernel(frame_count: int, sigma_cycles: float) -> np.ndarray:
    """Return the (frame_count, frame_count) float32 matrix of a Gaussian filter over one cardiac cycle."""
    offsets = np.subtract.outer(np.arange(frame_count), np.arange(frame_count)) / frame_count
    weights = np.exp(-(((offsets - offsets.round()) / sigma_cycles) ** 2) / 2)
    # Without the threshold, subnormal weights slow a matrix product down.
    weights[weights < 1e-4] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _resample_frames(frames: np.ndarray, source_grid: Grid, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized (frames, rows, columns) images on `grid`, and the mask of the pixels within the scan."""
    coordinates = compute_indices_3xn(source_grid, compute_voxel_positions_3xn(grid))[1:, 0]
    sizes = np.array(frames.shape[1:])[:, None, None]
    is_scanned = ((coordinates > -0.5) & (coordinates < sizes - 0.5)).all(axis=0)
    images = np.array([ndimage.map_coordinates(frame, coordinates, np.float32, 1, "nearest") for frame in frames])
    # Some exports add an offset to magnitude images.
    return normalize_intensities((images - frames.min()) * is_scanned).astype(np.float32), is_scanned


def _predict_frames(weights: Weights, images: np.ndarray) -> np.ndarray:
    """Return (frames, classes, rows, columns) probabilities."""
    return np.moveaxis(predict_slices(weights, images), -1, 1)


def _select_classes(probabilities: np.ndarray) -> np.ndarray:
    """Return the uint8 `argmax` over axis 1, which numpy computes several times more slowly."""
    maxima = probabilities.max(axis=1)
    classes = np.zeros(maxima.shape, np.uint8)
    for class_index in range(1, probabilities.shape[1]):
        classes[probabilities[:, class_index] == maxima] = class_index
    return classes


def _adjust_window(grid: Grid, labels: np.ndarray) -> Grid:
    """Center and scale the window on the LV of (frames, rows, columns) labels, and widen it for large atria."""
    lv_rows = np.flatnonzero((labels == LV.label).any(axis=(0, 2)))
    atrium_rows = np.flatnonzero(np.isin(labels, (LA.label, RA.label)).any(axis=(0, 2)))
    if not lv_rows.size or not atrium_rows.size:
        return grid
    lv_column = np.nonzero(labels == LV.label)[2].mean()
    # An oblique valve's basal edge lies above its center.
    mitral_row = lv_rows[0] + 2
    atrium_length = mitral_row - atrium_rows[0] + ATRIUM_MARGIN_PIXELS * (2 if atrium_rows[0] == 0 else 1)
    scale = max((lv_rows[-1] - mitral_row) / LV_LENGTH_PIXELS, atrium_length / MITRAL_PIXEL[0])
    pixel_mm = grid.spacing[1]
    lv_length_mm = LV_LENGTH_PIXELS * pixel_mm * np.clip(scale, 1 / MAX_SCALE_FACTOR, MAX_SCALE_FACTOR)
    return build_window_grid(grid.to_world(np.array([0, mitral_row, lv_column])), grid.steps / pixel_mm, lv_length_mm)


def _select_components(labels: np.ndarray) -> np.ndarray:
    """In each frame, keep every chamber's largest component, and the wall and aorta that touch the LV."""
    selection = np.zeros(labels.shape, np.uint8)
    if not (box := compute_bounding_box(labels)):
        return selection
    for frame_labels, frame_selection in zip(labels[box], selection[box], strict=True):
        for chamber in (LV, RV, LA, RA):
            mask = frame_labels == chamber.label
            if mask.any():
                components, _ = ndimage.label(mask)
                frame_selection[components == np.bincount(components[mask]).argmax()] = chamber.label
        near_lv = ndimage.binary_dilation(frame_selection == LV.label)
        for structure in (LV_WALL, AORTA):
            components, count = ndimage.label(frame_labels == structure.label)
            is_kept = np.bincount(components[near_lv], minlength=count + 1) > 0
            is_kept[0] = False
            frame_selection[is_kept[components]] = structure.label
    return selection


def remove_atrial_protrusions(labels: np.ndarray) -> None:
    """Erase in place the parts of the left atrium that are much narrower than its body."""
    is_atrium = labels == LA.label
    if not (box := compute_bounding_box(is_atrium, margin_voxels=8)):
        return
    region, is_atrium = labels[:, *box[1:]], is_atrium[:, *box[1:]]
    distances = np.zeros(region.shape, np.float32)
    for frame_labels, mask, frame_distances in zip(region, is_atrium, distances, strict=True):
        # The valve is no wall, so the opening does not round the atrium there.
        depths = ndimage.distance_transform_edt(mask | (frame_labels == LV.label))
        radius = OPENING_RADIUS_FRACTION * ndimage.distance_transform_edt(mask).max()
        frame_distances[:] = ndimage.distance_transform_edt(depths < radius) - radius
    # In a single frame, a vein near the limit would be kept or erased by chance.
    distances = np.tensordot(build_periodic_kernel(len(labels), OPENING_SIGMA_CYCLES), distances, 1)
    region[is_atrium & (distances > OPENING_MARGIN_PIXELS)] = 0
