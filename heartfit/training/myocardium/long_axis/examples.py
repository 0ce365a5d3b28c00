"""Long-axis and basal training examples: planes of real 3D MRI, and planes rendered with the contrast of a cine.

Lengths are in the pixels of the standard window, which measure about 1.5 mm in an adult.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from heartfit.geometry.grid import Grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.myocardium.long_axis.window import (
    BASAL_CLASS_COUNT,
    BASAL_DEPTH_RANGE,
    CLASS_COUNT,
    build_basal_window,
    build_window_grid,
)
from heartfit.options import Modality
from heartfit.structures import AORTA, ARCH, LA, LV, LV_WALL, RA, RV, TRUNK
from heartfit.training.myocardium.long_axis.hearts import SourceHeart

MARGIN_PIXELS = 20
# About the LV's axis, from the RV toward the anterior wall: the 4-, 3- and 2-chamber views, and the whole range.
VIEW_ANGLES_DEGREES = (-10.0, 55.0, 105.0)
ANGLE_RANGE_DEGREES = (-60.0, 150.0)
TILT_SIGMA_DEGREES = 5.0
OFFSET_SIGMA_PIXELS = 2.0
SLICE_SAMPLE_OFFSETS_PIXELS = (-1.5, 0.0, 1.5)
REAL_IMAGE_PROBABILITY = 0.42
CONTRACTION_PROBABILITY = 0.55
MAX_CONTRACTION_PIXELS = 6.5
MAX_RV_CONTRACTION_PIXELS = 3.5
# The whole-heart pipeline places the pulmonary valve more apically than HVSMR's experts do. So this much of its trunk,
# as a fraction of the LV's length, may also be RV.
UNCERTAIN_TRUNK_LENGTH = 0.2
# Lung, fat (twice), fluid, soft tissue, contrast and bone.
HOUNSFIELD_KNOTS = (-600, -200, -50, 0, 110, 220, 400)


@dataclass(frozen=True, eq=False)
class PlaneExample:
    """One plane, in the standard window with a margin of `MARGIN_PIXELS`.

    Attributes:
        image: float16 intensities, with blood near 1.
        allowed_classes: uint8 bit masks of the classes that count as correct.
    """

    image: np.ndarray
    allowed_classes: np.ndarray


def create_example(hearts: Sequence[SourceHeart], rng: np.random.Generator) -> PlaneExample:
    """Cut a plane from a random heart, and contract its LV at random."""
    is_real = rng.random() < REAL_IMAGE_PROBABILITY
    heart = _choose_heart([heart for heart in hearts if heart.modality is Modality.MRI or not is_real], rng)
    angle_degrees = rng.uniform(*ANGLE_RANGE_DEGREES)
    if rng.random() < 0.65:
        angle_degrees = rng.normal(rng.choice(VIEW_ANGLES_DEGREES, p=(0.5, 0.25, 0.25)), 12)
    image, labels = _cut_plane(heart, hearts, partial(_sample_plane_grid, angle_degrees=angle_degrees), is_real, rng)
    if not is_real:
        image = render_cine_contrast(labels, image, rng)
    if rng.random() < CONTRACTION_PROBABILITY:
        image, labels = _contract_lv(image, labels, rng)
    return PlaneExample(image.astype(np.float16), _encode_allowed_classes(labels, is_real, CLASS_COUNT))


def create_basal_example(hearts: Sequence[SourceHeart], rng: np.random.Generator) -> PlaneExample:
    """Cut a short-axis slice near the valves from a random heart. All `hearts` must have a pulmonary trunk."""
    is_real = rng.random() < REAL_IMAGE_PROBABILITY
    heart = _choose_heart([heart for heart in hearts if heart.modality is Modality.MRI or not is_real], rng)
    depth_fraction = rng.uniform(*BASAL_DEPTH_RANGE)
    image, labels = _cut_plane(heart, hearts, partial(_sample_basal_grid, depth_fraction=depth_fraction), is_real, rng)
    if not is_real:
        labels = _add_right_heart_walls(labels, rng)
        # The signal of flowing blood differs between the chambers.
        is_outflow = np.isin(labels, (RV.label, TRUNK.label)).astype(np.float32)
        gain = 1 - rng.uniform(0, 0.35) * ndimage.gaussian_filter(is_outflow, 1)
        image = gain * render_cine_contrast(labels, image, rng)
    if LV.label in labels and rng.random() < CONTRACTION_PROBABILITY:
        image, labels = _contract_lv(image, labels, rng)
    allowed_classes = _encode_allowed_classes(labels, is_real, BASAL_CLASS_COUNT)
    valve_fraction = (heart.pulmonary_center - heart.mitral_center) @ heart.axes[2] / heart.lv_length_mm
    if heart.is_model_labeled and depth_fraction > valve_fraction - UNCERTAIN_TRUNK_LENGTH:
        allowed_classes[labels == TRUNK.label] |= 1 << RV.label
    return PlaneExample(image.astype(np.float16), allowed_classes)


def generate_plane_noise(shape: Sequence[int], knot_spacing_pixels: float, rng: np.random.Generator) -> np.ndarray:
    """Return smooth 2D float32 noise of about unit variance."""
    matrices = []
    for size in shape:
        centers = np.arange(size)[:, None] / knot_spacing_pixels + 1 + rng.random()
        weights = np.exp(-((centers - np.arange(size / knot_spacing_pixels + 3)) ** 2))
        matrices.append(weights / np.linalg.norm(weights, axis=1, keepdims=True))
    knots = rng.standard_normal((matrices[0].shape[1], matrices[1].shape[1]))
    return (matrices[0] @ knots @ matrices[1].T).astype(np.float32)


def render_cine_contrast(labels: np.ndarray, background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Render 2D labels over a background, with fat, thin walls, trabeculae, leaflets and flow artifacts."""
    shape = labels.shape
    is_blood = (labels > 0) & (labels != LV_WALL.label)
    muscle = rng.uniform(0.12, 0.45)
    heart_distances = _compute_distances(labels > 0)
    image = _add_epicardial_fat(background, heart_distances - 1, rng)
    is_thin_wall = (heart_distances < rng.uniform(0.8, 2.0)) | (
        _compute_distances(labels == RV.label) < rng.uniform(1.0, 3.0)
    )
    image = np.where(is_thin_wall | (labels > 0), muscle * (1 + 0.12 * generate_plane_noise(shape, 5, rng)), image)

    flow_void = np.maximum(generate_plane_noise(shape, rng.uniform(3, 9), rng) - 0.8, 0)
    blood = 1 + 0.05 * generate_plane_noise(shape, 14, rng) - rng.uniform(0, 0.3) * flow_void
    depths = _compute_distances(~is_blood)
    trabecula_noise = generate_plane_noise(shape, rng.uniform(1.5, 4), rng)
    valve_distances = _compute_distances(np.isin(labels, (LA.label, RA.label, AORTA.label)))
    for ventricle, max_depth in ((LV, 3.5), (RV, 5.0)):
        is_trabecula = (depths < rng.uniform(0, max_depth) * (0.5 + trabecula_noise)) & (valve_distances > 10)
        blood = np.where((labels == ventricle.label) & is_trabecula, rng.uniform(muscle, 0.75), blood)
    is_papillary = (generate_plane_noise(shape, 7, rng) > rng.uniform(0.9, 2.5)) & (depths < 9) & (valve_distances > 14)
    blood = np.where((labels == LV.label) & is_papillary, muscle + 0.1, blood)
    # Chambers that touch without a valve have a thin wall between them.
    for first, second in ((LA, RA), (LA, AORTA), (RA, AORTA), (RV, AORTA), (LV, RV), (LV, RA)):
        blood[(labels == first.label) & ndimage.binary_dilation(labels == second.label)] = muscle + 0.15
    for ventricle, neighbor in ((LV, LA), (RV, RA), (LV, AORTA)):
        blood *= 1 - rng.uniform(0.1, 0.6) * _draw_leaflets(labels == ventricle.label, labels == neighbor.label, rng)
    return ndimage.gaussian_filter(np.where(is_blood, blood, image), rng.uniform(0.45, 0.9))


def _choose_heart(hearts: Sequence[SourceHeart], rng: np.random.Generator) -> SourceHeart:
    return hearts[rng.integers(len(hearts))]


def _compute_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to `mask`; infinite if it is empty."""
    return ndimage.distance_transform_edt(~mask) if mask.any() else np.full(mask.shape, np.inf)


def _cut_plane(
    heart: SourceHeart,
    hearts: Sequence[SourceHeart],
    sample_grid: Callable[[SourceHeart, np.random.Generator], Grid],
    is_real: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a plane's image and labels. A heart without a scan gets the background of another of `hearts`."""
    grid = sample_grid(heart, rng)
    labels = heart.labels.sample_nearest_3xn(compute_voxel_positions_3xn(grid))[0]
    if heart.image is not None:
        image = _cut_image(heart, grid, labels, rng)
        if is_real and rng.random() < 0.5:
            image = _add_epicardial_fat(image, _compute_distances(labels > 0) - 2, rng)
        return image, labels
    host = _choose_heart([heart for heart in hearts if heart.image is not None], rng)
    host_grid = sample_grid(host, rng)
    host_labels = host.labels.sample_nearest_3xn(compute_voxel_positions_3xn(host_grid))[0]
    if LV.label in labels and LV_WALL.label not in labels:
        labels = _add_lv_wall(labels, rng)
    return _inpaint_heart(_cut_image(host, host_grid, host_labels, rng), host_labels), labels


def _sample_basal_grid(heart: SourceHeart, rng: np.random.Generator, depth_fraction: float) -> Grid:
    axes = Rotation.from_rotvec(rng.normal(0, TILT_SIGMA_DEGREES, 2) @ heart.axes[:2], degrees=True).apply(heart.axes)
    window = build_basal_window(np.zeros(2), heart.lv_length_mm, MARGIN_PIXELS)
    origin = heart.mitral_center + np.append(window.origin_mm, depth_fraction * heart.lv_length_mm) @ axes
    return Grid((1, *window.shape), origin, window.pixel_mm * axes[::-1])


def _add_right_heart_walls(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Separate the pulmonary trunk from its neighbors and, at random, narrow the RV as in systole."""
    labels = labels.copy()
    is_neighbor = np.isin(labels, (LV.label, LA.label, RA.label, AORTA.label, ARCH.label))
    labels[(labels == TRUNK.label) & ndimage.binary_dilation(is_neighbor)] = 0
    if rng.random() < CONTRACTION_PROBABILITY:
        depths = _compute_distances(~np.isin(labels, (RV.label, TRUNK.label)))
        thickness = rng.uniform(1, MAX_RV_CONTRACTION_PIXELS) * (1 + 0.4 * generate_plane_noise(labels.shape, 14, rng))
        labels[(labels == RV.label) & (depths < thickness)] = 0
    return labels


def _sample_plane_grid(heart: SourceHeart, rng: np.random.Generator, angle_degrees: float) -> Grid:
    angle = np.radians(angle_degrees)
    column_direction = np.array([np.cos(angle), np.sin(angle)]) @ heart.axes[:2]
    axes = np.array([np.cross(heart.axes[2], column_direction), heart.axes[2], column_direction])
    axes = Rotation.from_rotvec(rng.normal(0, TILT_SIGMA_DEGREES) * column_direction, degrees=True).apply(axes)
    # The tilt is about the middle of the LV.
    mitral_center = (heart.mitral_center + heart.apex - heart.lv_length_mm * axes[1]) / 2
    grid = build_window_grid(mitral_center, axes, heart.lv_length_mm, MARGIN_PIXELS)
    return Grid(grid.shape, grid.origin + rng.normal(0, OFFSET_SIGMA_PIXELS) * grid.steps[0], grid.steps)


def _cut_image(heart: SourceHeart, grid: Grid, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Average the heart's scan across a slice, with blood near 1. CT is mapped to the contrast of a cine."""
    assert heart.image is not None
    offsets = np.outer(grid.steps[0], SLICE_SAMPLE_OFFSETS_PIXELS)[:, :, None, None]
    samples = heart.image.interpolate_3xn(compute_voxel_positions_3xn(grid) + offsets)
    if heart.modality is Modality.CT:
        fat, muscle = rng.uniform(0.6, 1.3), rng.uniform(0.15, 0.4)
        return np.interp(samples, HOUNSFIELD_KNOTS, (0.03, fat, fat, muscle / 2, muscle, 0.9, 0.4)).mean(axis=0)
    image = samples.mean(axis=0)
    return image / np.percentile(image[np.isin(labels, (LV.label, LA.label, AORTA.label))], 70)


def _inpaint_heart(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    is_heart = ndimage.binary_dilation(labels > 0, iterations=3)
    nearest_outside = ndimage.distance_transform_edt(is_heart, return_distances=False, return_indices=True)
    return np.where(is_heart, ndimage.gaussian_filter(image[tuple(nearest_outside)], 1.5), image)


def _add_epicardial_fat(image: np.ndarray, distances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a layer of fat at positive `distances`, and a dark pericardium outside it."""
    smoothed = ndimage.gaussian_filter(distances, rng.uniform(1, 6))
    excess = smoothed - rng.uniform(0, 6) - 2.5 * generate_plane_noise(image.shape, 14, rng)
    fat = rng.uniform(0.55, 1.35) * (1 + 0.12 * generate_plane_noise(image.shape, 4, rng))
    layer = np.where(excess < 0, fat, rng.uniform(0.1, 0.5))
    opacity = ndimage.gaussian_filter(((distances > 0) & (excess < 1.2)).astype(np.float32), 0.5)
    return image + opacity * (layer - image)


def _add_lv_wall(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add a wall of random thickness that tapers toward the valves, and fill the septum."""
    lv_distances = _compute_distances(labels == LV.label)
    rv_distances = _compute_distances(labels == RV.label)
    taper = np.clip(_compute_distances(np.isin(labels, (LA.label, AORTA.label))) / rng.uniform(3, 8), 0.2, 1)
    thickness = rng.uniform(3.5, 7.5) * np.exp(0.22 * generate_plane_noise(labels.shape, 22, rng)) * taper
    is_wall = (ndimage.gaussian_filter(lv_distances, 1.5) < thickness) | (lv_distances + rv_distances < 10)
    return np.where(is_wall & (labels == 0), LV_WALL.label, labels).astype(np.uint8)


def _draw_leaflets(ventricle: np.ndarray, neighbor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the opacity of two leaflets that are closed, open or invisible."""
    opacity = np.zeros(ventricle.shape, np.float32)
    border = np.argwhere(ventricle & ndimage.binary_dilation(neighbor, iterations=2))
    if len(border) < 12 or rng.random() < 0.2:
        return opacity
    center = border.mean(axis=0)
    tangent = np.linalg.svd(border - center, full_matrices=False)[2][0]
    normal = np.array([tangent[1], -tangent[0]])
    normal *= np.sign((np.argwhere(ventricle).mean(axis=0) - center) @ normal)
    positions = (border - center) @ tangent
    is_open = rng.random() < 0.45
    closed_tip = center + np.ptp(positions) * (rng.normal(0, 0.1) * tangent + rng.uniform(-0.03, 0.25) * normal)
    for hinge in border[[positions.argmin(), positions.argmax()]] - normal:
        open_tip = hinge + rng.uniform(0, 0.6) * (center - hinge) + rng.uniform(0.25, 0.6) * np.ptp(positions) * normal
        pixels = np.rint(np.linspace(hinge, open_tip if is_open else closed_tip, 40)).astype(int)
        opacity[tuple(np.clip(pixels, 0, np.array(opacity.shape) - 1).T)] = 1
    return opacity


def _contract_lv(image: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Move the endocardium inward and the epicardium less, as in systole or hypertrophy. The valves stay."""
    is_outlet = np.isin(labels, (LA.label, AORTA.label))
    core = ndimage.binary_erosion((labels == LV.label) | is_outlet, iterations=4)
    gradient = np.array(np.gradient(ndimage.gaussian_filter(core.astype(np.float32), 4.5)))
    taper = np.clip(_compute_distances(is_outlet) / rng.uniform(6, 16), 0, 1)
    weights = ndimage.gaussian_filter(taper * (_compute_distances(labels == LV.label) < 10), 2)
    # A unit step that is blurred by sigma has a peak gradient of 0.4 / sigma.
    amplitude = rng.uniform(1.5, MAX_CONTRACTION_PIXELS) * 4.5 / 0.4
    coordinates = np.indices(labels.shape) - amplitude * weights * gradient
    return (
        ndimage.map_coordinates(image, coordinates, order=1, mode="nearest"),
        ndimage.map_coordinates(labels, coordinates, order=0, mode="nearest"),
    )


def _encode_allowed_classes(labels: np.ndarray, has_uncertain_boundaries: bool, class_count: int) -> np.ndarray:
    """Vessels beyond the network's classes are background, but may also continue a class that they touch."""
    is_vessel = labels >= class_count
    bits = (1 << np.where(is_vessel, 0, labels)).astype(np.uint8)
    neighbor_bits = bits.copy()
    for axis in (0, 1):
        neighbor_bits |= np.roll(bits, 1, axis) | np.roll(bits, -1, axis)
    bits = np.where(is_vessel | has_uncertain_boundaries, neighbor_bits, bits)
    bits[labels == ARCH.label] |= 1 << AORTA.label
    return bits
