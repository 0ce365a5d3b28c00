"""Labeled slices for the networks: from short-axis cases, and resliced from whole hearts.

Labeled short-axis stacks usually end where the ventricles do. Whole hearts add what clinical stacks show beyond them:
the atria, the great vessels and the region beyond the apex.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.images import read_labels, read_scan
from heartfit.myocardium.fitting.postprocessing import INFERIOR_WALL_CLASS, LV_CLASS, RV_CLASS, WALL_CLASS
from heartfit.myocardium.methods.normalization import MAX_INTENSITY, normalize_stack_intensity
from heartfit.myocardium.wall_fit import build_short_axis_directions
from heartfit.structures import LA, LV, RV, SHORT_AXIS_MEASURED_STRUCTURES
from heartfit.training.myocardium.cases import LoadedCase

UNKNOWN_CLASS = 255
# Slices without the RV are rare in a labeled stack, and they determine the volumes.
END_SLICE_WEIGHT = 2.0
BLOOD_PERCENTILE = 90
RESLICED_WINDOW = SamplingGrid2D(shape=(176, 176), pixel_mm=1.4, center_mm=(15.0, 0.0))


@dataclass(frozen=True, eq=False)
class LabeledSlice:
    """One training slice.

    Attributes:
        image: (rows, columns) normalized intensities.
        classes: (rows, columns) uint8 class indices, or `UNKNOWN_CLASS`.
        to_pixels: (3, 2) matrix. The (row, column) of a point in heart coordinates is `[x, y, 1] @ to_pixels`.
        weight: The relative probability of drawing the slice.
        alternative_classes: (rows, columns) a second class that each pixel may have. If None, `classes`.
    """

    image: np.ndarray
    classes: np.ndarray
    to_pixels: np.ndarray
    weight: float = 1.0
    alternative_classes: np.ndarray | None = None


@dataclass(frozen=True)
class ReslicingConfig:
    """How a whole heart is resliced. Lengths apply after the heart is scaled to an LV length of `lv_length_mm`.

    Attributes:
        window: The sampling grid of each slice.
        sample_mm: The distance between samples along the long axis.
        samples_per_slice: The number of samples that are averaged into one thick slice.
        closing_mm: The radius of the morphological closing that adds trabeculae to a cavity.
        uncertain_margin_mm: The class is unknown this far inside a cavity's boundary, and twice as far outside it.
        wall_mm: Unlabeled voxels within this distance of the LV cavity have an unknown class.
        ventricular_weight: The weight of a slice through the LV.
        outer_weight: The weight of the other slices.
        min_coverage_fraction: A slice is dropped unless the scan covers more of it than this.
    """

    window: SamplingGrid2D = RESLICED_WINDOW
    lv_length_mm: float = 90.0
    sample_mm: float = 2.5
    samples_per_slice: int = 3
    above_base_mm: float = 45.0
    beyond_apex_mm: float = 30.0
    closing_mm: float = 5.0
    uncertain_margin_mm: float = 4.0
    wall_mm: float = 16.0
    ventricular_weight: float = 0.1
    outer_weight: float = 0.5
    min_coverage_fraction: float = 0.1


RESLICING_CONFIG = ReslicingConfig()


def extract_short_axis_slices(
    case: LoadedCase, normalization_window: SamplingGrid2D, split_wall: bool
) -> list[LabeledSlice]:
    """Return a case's slices, from base to apex.

    Args:
        case: A labeled stack.
        normalization_window: The region whose percentiles scale the intensities.
        split_wall: Whether the inferior half of the LV wall is a separate class.
    """
    coordinate_system = HeartCoordinateSystem.from_landmarks(case.grid, case.landmarks)
    to_pixels = build_affine_matrix(coordinate_system.to_pixels)
    volume = normalize_stack_intensity(case.voxels, coordinate_system, normalization_window)
    images = coordinate_system.get_slices(volume)
    slices = []
    for image, labels in zip(images, coordinate_system.get_slices(case.labels), strict=True):
        classes = convert_labels_to_classes(labels)
        wall_pixels = np.argwhere(classes == WALL_CLASS)
        if split_wall and len(wall_pixels):
            anterior_offsets_mm = ((wall_pixels - wall_pixels.mean(axis=0)) @ np.linalg.inv(to_pixels[:2]))[:, 1]
            classes[tuple(wall_pixels[anterior_offsets_mm < 0].T)] = INFERIOR_WALL_CLASS
        weight = 1 if RV_CLASS in classes else END_SLICE_WEIGHT
        slices.append(LabeledSlice(image, classes, to_pixels, weight))
    return slices


def convert_labels_to_classes(labels: np.ndarray) -> np.ndarray:
    """Return the labeler's uint8 class index of each of HeartFit's label values."""
    classes = np.zeros(labels.shape, np.uint8)
    for class_index, structure in enumerate(SHORT_AXIS_MEASURED_STRUCTURES, start=LV_CLASS):
        classes[labels == structure.label] = class_index
    return classes


def find_whole_heart_pairs(directory: Path | None, skip: str | None = None) -> list[tuple[Path, Path]]:
    """Return the path of each `NAME_image` file in `directory`, with that of its `NAME_label`; none for None.

    A NAME that contains a match of the regular expression `skip` is omitted.
    """
    if directory is None:
        return []
    image_paths = sorted(directory.glob("*_image.*"))
    if not image_paths:
        raise InputError(f"'{directory}' contains no NAME_image file. Give a directory in HVSMR's layout.")
    if skip:
        image_paths = [path for path in image_paths if not re.search(skip, path.name.rpartition("_image.")[0])]
    return [(path, path.with_name(path.name.replace("_image.", "_label."))) for path in image_paths]


def extract_whole_heart_slices(
    image_path: Path, labels_path: Path, config: ReslicingConfig = RESLICING_CONFIG
) -> list[LabeledSlice]:
    """Return thick short-axis slices through a 3D MRI with HVSMR's labels; none if it has no mitral valve or RV."""
    scan = read_scan(image_path)
    labels, grid = read_labels(labels_path, HVSMR_MAPPING)
    resliced_grid = _build_scaled_short_axis_grid(labels, grid, config)
    if resliced_grid is None:
        return []
    positions = resliced_grid.to_world(np.moveaxis(np.indices(resliced_grid.shape), 0, -1))
    indices = np.moveaxis(grid.to_index(positions), -1, 0)
    voxels = ndimage.map_coordinates(scan.voxels[0], indices, order=1)
    labels = ndimage.map_coordinates(labels, indices, order=0)
    images = ndimage.uniform_filter1d(voxels, config.samples_per_slice, axis=0)
    images = np.clip(images / np.percentile(images[labels > 0], BLOOD_PERCENTILE), 0, MAX_INTENSITY)
    classes = _classify_blood_pool_labels(labels, config)

    to_pixels = build_affine_matrix(config.window.to_pixels)
    slices = []
    for index in range(1, len(images), 2):
        if np.mean(images[index] > 0) > config.min_coverage_fraction:
            weight = config.ventricular_weight if LV.label in labels[index] else config.outer_weight
            slices.append(LabeledSlice(images[index], classes[index], to_pixels, weight))
    return slices


def _classify_blood_pool_labels(labels: np.ndarray, config: ReslicingConfig) -> np.ndarray:
    """Convert resliced labels to classes. HVSMR labels no myocardium, so the class is unknown where that may lie."""
    spacing_mm = (config.sample_mm, config.window.pixel_mm, config.window.pixel_mm)

    def compute_distances_mm(mask: np.ndarray) -> np.ndarray:
        return ndimage.distance_transform_edt(~mask, spacing_mm)

    lv_distances_mm = compute_distances_mm(labels == LV.label)
    rv_distances_mm = compute_distances_mm(labels == RV.label)
    may_be_wall = (lv_distances_mm < config.wall_mm) & (labels == 0)
    is_near_cavity = np.minimum(lv_distances_mm, rv_distances_mm) < 2 * config.uncertain_margin_mm
    classes = np.zeros(labels.shape, np.uint8)
    classes[may_be_wall | is_near_cavity] = UNKNOWN_CLASS
    for class_index, distances_mm in ((LV_CLASS, lv_distances_mm), (RV_CLASS, rv_distances_mm)):
        # A morphological closing, followed by an erosion by the uncertain margin.
        interior_distances_mm = compute_distances_mm(distances_mm > config.closing_mm)
        classes[interior_distances_mm > config.closing_mm + config.uncertain_margin_mm] = class_index
    return classes


def build_affine_matrix(transform: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the (3, 2) matrix of an affine map of 2D points."""
    x_image, y_image, origin_image = transform(np.array([[1.0, 0], [0, 1], [0, 0]]))
    return np.array([x_image - origin_image, y_image - origin_image, origin_image])


def _build_scaled_short_axis_grid(labels: np.ndarray, grid: Grid, config: ReslicingConfig) -> Grid | None:
    """Build a grid whose first axis runs from the mitral valve to the apex; None without that valve or an RV."""
    lv_mask = labels == LV.label
    valve_points = grid.to_world(np.argwhere(ndimage.binary_dilation(labels == LA.label) & lv_mask))
    rv_points = grid.to_world(np.argwhere(labels == RV.label))
    if not len(valve_points) or not len(rv_points):
        return None
    base = valve_points.mean(axis=0)
    lv_offsets = grid.to_world(np.argwhere(lv_mask)) - base
    base_to_apex = lv_offsets[np.argmax(np.linalg.norm(lv_offsets, axis=1))]
    scale = np.linalg.norm(base_to_apex) / config.lv_length_mm
    axes = scale * build_short_axis_directions(base_to_apex, rv_points.mean(axis=0) - base)

    sample_count = round((config.above_base_mm + config.lv_length_mm + config.beyond_apex_mm) / config.sample_mm)
    origin = base + np.array([*config.window.origin_mm, -config.above_base_mm]) @ axes[::-1]
    spacing_mm = np.array([config.sample_mm, config.window.pixel_mm, config.window.pixel_mm])
    return Grid((sample_count, *config.window.shape), origin, axes * spacing_mm[:, None])
