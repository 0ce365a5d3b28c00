"""An atlas: an image with its labels and, for a mean atlas, displacement fields to its training hearts."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, build_box_grid, compute_grid_corners, crop_grid
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.registration.affine import AffineRegions
from heartfit.registration.discrete import compute_mind_descriptors
from heartfit.registration.objective import PyramidLevel
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK, VEINS

# The length of a lookup table that is indexed by uint8 label values.
LABEL_VALUE_COUNT = 256
VOXELS_PER_HEART_SIZE = 34
MARGIN_VOXELS = 6.0

_LV_REGION = (LV, LV_WALL)
_RV_REGION = (RV,)
_LA_REGION = (LA, VEINS, APPENDAGE)
_RA_REGION = (RA, SVC, IVC)
_PULMONARY_REGION = (TRUNK, BRANCHES)
# For each stage of locally affine registration, the groups of structures that share one affine transform.
REGION_STAGES = (
    ((*_LV_REGION, *_RV_REGION), (*_LA_REGION, *_RA_REGION, *_PULMONARY_REGION, AORTA, ARCH)),
    (_LV_REGION, _RV_REGION, _RA_REGION, (*_LA_REGION, *_PULMONARY_REGION, AORTA, ARCH)),
    (_LV_REGION, _RV_REGION, _LA_REGION, _RA_REGION, _PULMONARY_REGION, (AORTA,), (ARCH,)),
)


@dataclass(frozen=True, eq=False)
class Atlas:
    """A labeled image, which caches the pyramid levels that registration reads.

    Attributes:
        image: Normalized intensities, on any grid.
        labels: uint8 label values.
        weights: The reliability of `image`, from 0 to 1. None means 1 everywhere.
        displacement_fields: (3, *shape) fields in mm, each of which deforms the atlas to one training heart.
        image_count: The number of images that `image` is the mean of.
    """

    image: Volume
    labels: Volume
    weights: Volume | None = None
    displacement_fields: tuple[Volume, ...] = ()
    image_count: int = 1
    _level_cache: dict[float, PyramidLevel] = field(default_factory=dict, init=False)
    _region_cache: dict[tuple[float, int], AffineRegions] = field(default_factory=dict, init=False)

    @cached_property
    def size_mm(self) -> float:
        """The edge length of a cube with the labeled volume."""
        return compute_heart_size_mm(self.labels)

    @cached_property
    def center(self) -> np.ndarray:
        """(3,) centroid of the labels, in LPS mm."""
        return compute_heart_center(self.labels)

    @cached_property
    def label_values(self) -> tuple[int, ...]:
        """The label values that occur, without the background."""
        return tuple(np.flatnonzero(np.bincount(self.labels.values[self.labels.values > 0])).tolist())

    @property
    def step_mm(self) -> float:
        """The edge length of an atlas voxel, which scales with the heart."""
        return self.size_mm / VOXELS_PER_HEART_SIZE

    @cached_property
    def bounds_mm(self) -> np.ndarray:
        """(2, 3) lower and upper LPS bounds of the labels, with a margin."""
        return compute_label_bounds_mm(self.labels, MARGIN_VOXELS * self.step_mm)

    @cached_property
    def descriptors(self) -> Volume:
        """The MIND descriptors of the image at stride 1."""
        level = self.get_level(1.0)
        return compute_mind_descriptors(Volume(level.image, level.grid))

    def build_grid(self, stride: float) -> Grid:
        """Build an LPS-aligned grid over `bounds_mm`, with voxels of `stride` atlas voxels."""
        return build_box_grid(self.bounds_mm[0], self.bounds_mm[1], stride * self.step_mm)

    def get_level(self, stride: float) -> PyramidLevel:
        """Return the image, weights and labels resampled at `stride`."""
        if stride not in self._level_cache:
            grid = self.build_grid(stride)
            points = compute_voxel_positions_3xn(grid)
            weights = self._proximity_weights.resample(grid).values * self.image.contains_points_3xn(points)
            if self.weights:
                weights *= self.weights.interpolate_3xn(points)
            image = resample_antialiased(self.image, grid)
            level = PyramidLevel(image, weights, self.labels.sample_nearest_3xn(points), grid)
            # Concurrent calls must return one level, because a warp on that very grid is not resampled.
            self._level_cache.setdefault(stride, level)
        return self._level_cache[stride]

    def get_regions(self, stride: float, stage_index: int) -> AffineRegions:
        """Return the regions of `REGION_STAGES[stage_index]` at `stride`."""
        key = (stride, stage_index)
        if key not in self._region_cache:
            label_groups = [[structure.label for structure in group] for group in REGION_STAGES[stage_index]]
            self._region_cache[key] = AffineRegions(self.get_level(stride), label_groups)
        return self._region_cache[key]

    @cached_property
    def _proximity_weights(self) -> Volume:
        """1 within half of `MARGIN_VOXELS` of the labels, falling linearly to 0 at the full margin."""
        stride = 2.0
        grid = self.build_grid(stride)
        is_background = self.labels.sample_nearest_3xn(compute_voxel_positions_3xn(grid)) == 0
        distances_voxels = stride * ndimage.distance_transform_edt(is_background)
        return Volume(np.clip(2 - 2 * distances_voxels / MARGIN_VOXELS, 0, 1).astype(np.float32), grid)


def resample_antialiased(volume: Volume, grid: Grid) -> np.ndarray:
    """Return the values of a volume of any orientation on an isotropic, LPS-aligned grid, without aliasing."""
    directions = np.abs(volume.grid.steps) / volume.grid.spacing[:, None]
    if np.allclose(directions, directions.round(), atol=1e-4):
        return volume.resample(grid).values
    return volume.downsample(0.8 * float(grid.spacing[0])).interpolate_3xn(compute_voxel_positions_3xn(grid))


def compute_heart_size_mm(labels: Volume) -> float:
    """Return the edge length of a cube with the labeled volume."""
    return float(np.cbrt(np.count_nonzero(labels.values) * labels.grid.spacing.prod()))


def compute_heart_center(labels: Volume) -> np.ndarray:
    """Return the (3,) centroid of all labeled voxels, in LPS mm."""
    mask = labels.values > 0
    projections = [mask.sum(axis=other_axes) for other_axes in ((1, 2), (0, 2), (0, 1))]
    mean_index = [np.average(np.arange(len(counts)), weights=counts) for counts in projections]
    return labels.grid.to_world(np.array(mean_index))


def compute_label_bounds_mm(labels: Volume, margin_mm: float) -> np.ndarray:
    """Return the (2, 3) lower and upper LPS bounds of all labeled voxels, extended by `margin_mm`."""
    (box,) = ndimage.find_objects((labels.values > 0).view(np.uint8))
    corners = compute_grid_corners(crop_grid(labels.grid, box))
    return np.array([corners.min(axis=0) - margin_mm, corners.max(axis=0) + margin_mm])
