"""Synthesizes focal hypertrophy in labeled slices. Training sets have almost no wall of 25 mm or more at ED."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from heartfit.myocardium.fitting.postprocessing import BACKGROUND_CLASS, LV_CLASS, RV_CLASS, WALL_CLASS
from heartfit.training.myocardium.slices import LabeledSlice

RAY_ANGLES = np.linspace(-np.pi, np.pi, 72, endpoint=False)
RAY_DISTANCES_MM = np.arange(0.0, 70.0, 0.5)
MIN_CAVITY_RADIUS_MM = 10.0
MIN_WALL_MM = 3.0
# A lesion that fills the RV would teach the network that the RV's trabeculated apex is LV wall.
MIN_RV_AREA_MM2 = 400.0
THICKNESS_RANGE_MM = (16.0, 38.0)
# Of the lesion's direction, about the middle of the septum.
DIRECTION_SIGMA_DEGREES = 35.0
HALF_LENGTH_RANGE_MM = (16.0, 36.0)
# The fraction of the added thickness that goes toward the LV cavity, and the fraction of its radius that it may take.
INWARD_FRACTION_RANGE = (0.3, 0.8)
MAX_CAVITY_FRACTION = 0.65
# A warp leaves this much of the wall's edges unstretched, so that they stay sharp.
EDGE_MM = 1.2
# A warp compresses the tissue within this distance outside the new wall.
OUTER_MARGIN_MM = 35.0
TEXTURE_SIGMA_PIXELS = 0.8
EDGE_SIGMA_RANGE_PIXELS = (0.4, 1.0)


@dataclass(frozen=True, eq=False)
class PolarWall:
    """A slice's LV wall in polar coordinates about the cavity's centroid, in heart coordinates.

    Attributes:
        offsets_mm: (rows, columns, 2) x and y of each pixel, relative to the centroid.
        inner_radii_mm: The endocardium's radius at each of `RAY_ANGLES`.
        outer_radii_mm: The epicardium's.
    """

    offsets_mm: np.ndarray
    inner_radii_mm: np.ndarray
    outer_radii_mm: np.ndarray

    def interpolate_radii_mm(self, angles: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return the inner and the outer radius at `angles`, in radians."""
        return (
            np.interp(angles, RAY_ANGLES, self.inner_radii_mm, period=2 * np.pi),
            np.interp(angles, RAY_ANGLES, self.outer_radii_mm, period=2 * np.pi),
        )


@dataclass(frozen=True)
class Lesion:
    """A focal thickening at `angle`, in radians from the x axis. It adds `inward_mm` and `outward_mm` to the wall."""

    angle: float
    inward_mm: float
    outward_mm: float
    half_length_mm: float


def synthesize_thick_walls(slices: Sequence[LabeledSlice], rng: np.random.Generator) -> list[LabeledSlice]:
    """Return a warped and a painted copy of each fully labeled slice with a closed LV wall and a large RV."""
    thickened_slices = []
    for labeled_slice in slices:
        wall = measure_polar_wall(labeled_slice)
        if wall is not None and _has_large_rv(labeled_slice):
            for add_lesion in (warp_lesion, paint_lesion):
                thickened_slices.append(add_lesion(labeled_slice, wall, _sample_lesion(wall, rng), rng))
    return [labeled_slice for labeled_slice in thickened_slices if _has_large_rv(labeled_slice)]


def measure_polar_wall(labeled_slice: LabeledSlice) -> PolarWall | None:
    """Cast rays from the cavity's centroid. Returns None if the cavity is small or the wall is not a closed ring."""
    classes = labeled_slice.classes
    if LV_CLASS not in classes:
        return None
    centroid = np.argwhere(classes == LV_CLASS).mean(axis=0)
    steps = np.column_stack([np.cos(RAY_ANGLES), np.sin(RAY_ANGLES)]) @ labeled_slice.to_pixels[:2]
    ray_pixels = centroid[:, None, None] + steps.T[..., None] * RAY_DISTANCES_MM
    ray_classes = ndimage.map_coordinates(classes, ray_pixels, order=0)
    inner_radii_mm, outer_radii_mm = (
        ndimage.gaussian_filter1d(np.max(np.isin(ray_classes, values) * RAY_DISTANCES_MM, axis=1), 1, mode="wrap")
        for values in ([LV_CLASS], [LV_CLASS, WALL_CLASS])
    )
    if inner_radii_mm.min() < MIN_CAVITY_RADIUS_MM or np.min(outer_radii_mm - inner_radii_mm) < MIN_WALL_MM:
        return None
    pixel_offsets = np.moveaxis(np.indices(classes.shape), 0, -1) - centroid
    return PolarWall(pixel_offsets @ np.linalg.inv(labeled_slice.to_pixels[:2]), inner_radii_mm, outer_radii_mm)


def warp_lesion(labeled_slice: LabeledSlice, wall: PolarWall, lesion: Lesion, rng: np.random.Generator) -> LabeledSlice:
    """Stretch the wall radially. Papillary muscles and trabeculae move with it, and keep their classes."""
    radii_mm = np.linalg.norm(wall.offsets_mm, axis=-1)
    angles = np.arctan2(wall.offsets_mm[..., 1], wall.offsets_mm[..., 0])
    inner_mm, outer_mm = wall.interpolate_radii_mm(angles)
    angle_offsets = (angles - lesion.angle + np.pi) % (2 * np.pi) - np.pi
    profile = np.exp(-(np.abs(angle_offsets * (inner_mm + outer_mm) / 2 / lesion.half_length_mm) ** 3))
    inward_mm = np.minimum(lesion.inward_mm * profile, MAX_CAVITY_FRACTION * inner_mm)
    outward_mm = lesion.outward_mm * profile
    # The source radius is piecewise linear in the radius: compressed in the cavity and outside, stretched in the wall.
    new_inner_mm, new_outer_mm = inner_mm - inward_mm + EDGE_MM, outer_mm + outward_mm - EDGE_MM
    displacements_mm = (
        inward_mm * np.clip(radii_mm / (new_inner_mm - 2 * EDGE_MM), 0, 1)
        - (inward_mm + outward_mm) * np.clip((radii_mm - new_inner_mm) / (new_outer_mm - new_inner_mm), 0, 1)
        + outward_mm * np.clip((radii_mm - new_outer_mm) / OUTER_MARGIN_MM, 0, 1)
    )
    displacements = wall.offsets_mm * (displacements_mm / radii_mm.clip(1e-3))[..., None]
    pixels = np.indices(radii_mm.shape) + np.moveaxis(displacements @ labeled_slice.to_pixels[:2], -1, 0)
    image = ndimage.map_coordinates(labeled_slice.image, pixels, order=3, mode="nearest")
    class_fractions = [
        ndimage.map_coordinates((labeled_slice.classes == index).astype(np.float32), pixels, order=1)
        for index in range(WALL_CLASS + 1)
    ]
    classes = np.argmax(class_fractions, axis=0).astype(np.uint8)
    # Stretching smooths the wall's noise.
    image += (classes == WALL_CLASS) * profile * _sample_wall_texture(labeled_slice, rng)[1]
    return replace(labeled_slice, image=image.clip(0), classes=classes)


def paint_lesion(
    labeled_slice: LabeledSlice, wall: PolarWall, lesion: Lesion, rng: np.random.Generator
) -> LabeledSlice:
    """Fill with muscle the part of the ventricles that is within an ellipse."""
    inner_mm, outer_mm = wall.interpolate_radii_mm(lesion.angle)
    inner_mm, outer_mm = inner_mm - lesion.inward_mm, outer_mm + lesion.outward_mm
    cosine, sine = np.cos(lesion.angle), np.sin(lesion.angle)
    radial_mm = wall.offsets_mm @ [cosine, sine] - (inner_mm + outer_mm) / 2
    tangential_mm = wall.offsets_mm @ [-sine, cosine]
    mask = np.hypot(2 * radial_mm / (outer_mm - inner_mm), tangential_mm / lesion.half_length_mm) < 1
    classes = labeled_slice.classes.copy()
    mask &= classes != BACKGROUND_CLASS
    classes[mask] = WALL_CLASS
    opacity = ndimage.gaussian_filter(mask.astype(np.float32), rng.uniform(*EDGE_SIGMA_RANGE_PIXELS))
    intensity, noise = _sample_wall_texture(labeled_slice, rng)
    image = labeled_slice.image + opacity * (intensity + noise - labeled_slice.image)
    return replace(labeled_slice, image=image.clip(0).astype(np.float32), classes=classes)


def _has_large_rv(labeled_slice: LabeledSlice) -> bool:
    pixels_per_mm2 = abs(np.linalg.det(labeled_slice.to_pixels[:2]))
    return bool(np.count_nonzero(labeled_slice.classes == RV_CLASS) >= MIN_RV_AREA_MM2 * pixels_per_mm2)


def _sample_lesion(wall: PolarWall, rng: np.random.Generator) -> Lesion:
    angle = np.radians(rng.normal(0, DIRECTION_SIGMA_DEGREES))
    inner_mm, outer_mm = map(float, wall.interpolate_radii_mm(angle))
    added_mm = max(rng.uniform(*THICKNESS_RANGE_MM) - (outer_mm - inner_mm), 0)
    inward_mm = min(added_mm * rng.uniform(*INWARD_FRACTION_RANGE), MAX_CAVITY_FRACTION * inner_mm)
    return Lesion(angle, inward_mm, added_mm - inward_mm, rng.uniform(*HALF_LENGTH_RANGE_MM))


def _sample_wall_texture(labeled_slice: LabeledSlice, rng: np.random.Generator) -> tuple[float, np.ndarray]:
    """Return the wall's intensity, and (rows, columns) noise. Both are from its darker half, which has no blood."""
    quartile, median = np.percentile(labeled_slice.image[labeled_slice.classes == WALL_CLASS], [25, 50])
    noise = ndimage.gaussian_filter(rng.normal(size=labeled_slice.image.shape), TEXTURE_SIGMA_PIXELS)
    return rng.uniform(quartile, median), rng.uniform(0.2, 0.8) * (median - quartile) * noise / noise.std()
