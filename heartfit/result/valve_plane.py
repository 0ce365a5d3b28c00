"""The plane at which a ventricle ends, and the fraction of each voxel that lies on the ventricle's side of it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from heartfit.geometry.arrays import expand_ranges
from heartfit.geometry.grid import Grid
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

# The labels that each ventricle's plane cuts, by the label of its cavity.
CUT_LABELS_BY_VENTRICLE = {LV.label: (LV.label, LV_WALL.label), RV.label: (RV.label, RV_WALL.label)}


class PlaneSource(StrEnum):
    """The images from which a plane was estimated. The values are stored."""

    STACK = "stack"
    LONG_AXIS = "long_axis"


@dataclass(frozen=True, eq=False, kw_only=True)
class OutflowTract:
    """The part of the RV that ends at the pulmonary valve, and not at the tricuspid plane.

    Attributes:
        edge_offset: (3,) LPS mm from the tricuspid valve's center to its edge. The tract lies beyond that edge.
        valve_point: (3,) LPS mm, at the level of the pulmonary valve. The tract ends parallel to the slices.
        voxel_runs: (N, 2) start and stop of the ranges of flat indices, on the result's grid, that the tract covers in
            the slices to which the model's RV was not fitted.
        uncertain_volume_ml: The part of its volume that the images do not determine.
    """

    edge_offset: np.ndarray
    valve_point: np.ndarray
    voxel_runs: np.ndarray
    uncertain_volume_ml: float

    @staticmethod
    def encode_runs(voxel_indices: np.ndarray) -> np.ndarray:
        """Return the `voxel_runs` of (N,) distinct flat indices."""
        stops = voxel_indices + 1
        return np.column_stack([np.setdiff1d(voxel_indices, stops), np.setdiff1d(stops, voxel_indices)])

    def list_voxel_indices(self) -> np.ndarray:
        """Return the flat indices that `voxel_runs` cover."""
        return expand_ranges(*self.voxel_runs.T)[1]


@dataclass(frozen=True, eq=False)
class ValvePlane:
    """The basal end of one ventricle in one frame.

    Attributes:
        point: (3,) a point on the plane near the center of the valve, in LPS mm.
        normal: (3,) unit vector in LPS, toward the apex.
        source: The images from which it was estimated.
        outflow_tract: Beside a tricuspid plane. If None, the plane cuts the whole ventricle.
    """

    point: np.ndarray
    normal: np.ndarray
    source: PlaneSource = PlaneSource.STACK
    outflow_tract: OutflowTract | None = None

    def compute_slab_fractions(self, grid: Grid, slice_axis: int) -> np.ndarray:
        """Return, on `grid`, each voxel's extent along `slice_axis` on the apical side, in slice spacings.

        The values are not clipped: they are negative beyond the plane, and exceed 1 on the apical side. In the outflow
        tract, they refer to the pulmonary valve.
        """
        slice_step = grid.steps[slice_axis] * np.sign(grid.steps[slice_axis] @ self.normal)
        fractions = 0.5 + _project_voxels(grid, self.point, self.normal) / (slice_step @ self.normal)
        if self.outflow_tract is None:
            return fractions
        outflow_offsets = _project_voxels(grid, self.outflow_tract.valve_point, slice_step) / (slice_step @ slice_step)
        return np.where(self.compute_outflow_mask(grid), 0.5 + outflow_offsets, fractions)

    def compute_outflow_mask(self, grid: Grid) -> np.ndarray:
        """Return the voxels of `grid` that lie beyond the tricuspid valve's edge."""
        if self.outflow_tract is None:
            return np.zeros(grid.shape, bool)
        edge_offset = self.outflow_tract.edge_offset
        return _project_voxels(grid, self.point + edge_offset, edge_offset) > 0


def is_tricuspid_plane(ventricle: int, plane: ValvePlane) -> bool:
    """Return whether the plane of the cavity label `ventricle` separates the RV from its atrium within the slices."""
    return ventricle == RV.label and plane.source == PlaneSource.LONG_AXIS


def _project_voxels(grid: Grid, origin: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return `(center - origin) @ direction` for each voxel center."""
    first, second, third = np.indices(grid.shape, sparse=True)
    steps = grid.steps @ direction
    return (grid.origin - origin) @ direction + first * steps[0] + second * steps[1] + third * steps[2]
