"""A synthetic short-axis scan, generated from a model's template. It contains no patient data."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.landmarks.from_labels import derive_landmarks
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

SHAPE = (11, 144, 152)
SPACING_MM = (10.0, 1.4, 1.4)
# Typical LPS directions toward the RV, toward the anterior wall, and toward the apex.
HEART_AXES = np.array([[-2, -2, -1], [1, -2, 2], [2, -1, -2]]) / 3
INTENSITY_BY_LABEL = {LV.label: 1.0, RV.label: 0.95, LV_WALL.label: 0.22, RV_WALL.label: 0.27}
LUNG_INTENSITY = 0.03
LIVER_INTENSITY = 0.33
FAT_INTENSITY = 0.6
FAT_THICKNESS_MM = 3.0
BREATHING_SIGMA_MM = 1.0
BLUR_SIGMA_PIXELS = 0.7
NOISE_SIGMA = 0.025
PAPILLARY_RADIUS_MM = 3.5
PAPILLARY_CENTERS_MM = ((-8, 10), (-7, -11))
PAPILLARY_DEPTH_RANGE_MM = (15, 45)


@dataclass(frozen=True, eq=False)
class ShortAxisPhantom:
    """A synthetic frame with its ground truth.

    Attributes:
        voxels: float32 intensities on `grid`.
        labels: uint8 label values on `grid`.
        grid: The first axis indexes the slices, from base to apex.
        landmarks: (6, 3) in LPS mm.
    """

    voxels: np.ndarray
    labels: np.ndarray
    grid: Grid
    landmarks: np.ndarray


def generate_phantom(priors: MedialPriors, seed: int = 0) -> ShortAxisPhantom:
    """Slice the template, with random slice shifts that simulate breathing. `seed` selects the shifts and the noise."""
    rng = np.random.default_rng(seed)
    slice_count = SHAPE[0]
    atoms = Atoms(priors.skeleton, priors.template)
    steps = HEART_AXES[::-1] * np.array(SPACING_MM)[:, None]
    first_depth_mm = atoms.control_points[priors.skeleton.control_rim, 2].mean() + SPACING_MM[0] / 2
    lv_center_index = np.array([0, 0.5, 0.42]) * SHAPE
    grid = Grid(SHAPE, first_depth_mm * HEART_AXES[2] - lv_center_index @ steps, steps)
    coordinate_system = HeartCoordinateSystem(grid, 0, np.zeros(3), HEART_AXES)
    extent = SliceExtent(
        coordinate_system.slice_positions_mm,
        first_slices=dict.fromkeys(SHELLS, 0),
        last_slices=dict.fromkeys(SHELLS, slice_count - 1),
    )
    shifts = rng.normal(0, BREATHING_SIGMA_MM, (slice_count, 2))
    labels = MedialFit(coordinate_system, atoms, shifts, extent).compute_labels()
    landmarks = derive_landmarks(labels, grid, 0, HEART_AXES[1])
    return ShortAxisPhantom(simulate_bright_blood_image(labels, grid, rng), labels, grid, landmarks)


def simulate_bright_blood_image(labels: np.ndarray, grid: Grid, rng: np.random.Generator) -> np.ndarray:
    """Return a float32 image of a phantom's `labels` and `grid`, with papillary muscles, lung, liver and fat."""
    x, y, z = np.moveaxis(grid.to_world(np.moveaxis(np.indices(SHAPE), 0, -1)) @ HEART_AXES.T, -1, 0)
    is_chest_wall = x + y / 3 > 85 - z / 2
    is_liver = y < -20 - np.abs(x - 20) / 4
    image = np.select([is_chest_wall, is_liver], [FAT_INTENSITY, LIVER_INTENSITY], LUNG_INTENSITY)
    image[ndimage.distance_transform_edt(labels == 0, SPACING_MM) < FAT_THICKNESS_MM] = FAT_INTENSITY
    for label, intensity in INTENSITY_BY_LABEL.items():
        image[labels == label] = intensity
    min_depth_mm, max_depth_mm = PAPILLARY_DEPTH_RANGE_MM
    is_mid_cavity = (labels == LV.label) & (z >= min_depth_mm) & (z <= max_depth_mm)
    for center_x, center_y in PAPILLARY_CENTERS_MM:
        is_muscle = is_mid_cavity & (np.hypot(x - center_x, y - center_y) < PAPILLARY_RADIUS_MM)
        image[is_muscle] = INTENSITY_BY_LABEL[LV_WALL.label]
    image = ndimage.gaussian_filter(image, BLUR_SIGMA_PIXELS, axes=(1, 2))
    return np.abs(image + rng.normal(0, NOISE_SIGMA, SHAPE)).astype(np.float32)
