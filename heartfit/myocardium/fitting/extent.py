"""The range of slices that each shell covers, and the energy terms that keep the model's two ends in that range."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.solver import EnergyTerm, Residuals
from heartfit.structures import LV, LV_WALL, RV

# How far a shell may extend beyond its last slice, in slice spacings. The wall must enclose the cavity.
MAX_OVERHANG_SLICES = {LV.label: 0.5, RV.label: 0.6, LV_WALL.label: 0.95}
# The same for a tip that long-axis views show. In the next slice, partial volume can hide the wall.
VIEW_OVERHANG_RANGES_SLICES = {LV.label: (0.15, 0.95), LV_WALL.label: (0.45, 1.5)}
# The rim stays this far above the most basal slice, in slice spacings, so that the model covers that slice.
MIN_RIM_CLEARANCE_SLICES = 0.25


@dataclass(frozen=True, eq=False)
class SliceExtent:
    """The slices of each shell. Slices are indexed from the base, and the mappings' keys are shell labels.

    Attributes:
        slice_positions_mm: (slices,) z of each slice.
        first_slices: The most basal slice.
        last_slices: The most apical slice.
        missing_slices: The slices that were not acquired, or were left out.
        cut_radius_mm: The shell's radius in the stack's last slice. Where the stack ends before the heart does, the
            shell needs this distance to close.
        valve_depth_mm: z of the mitral valve, if more than this frame's slices show it.
        apex_depths_mm: z of the tips that long-axis views show.
    """

    slice_positions_mm: np.ndarray
    first_slices: Mapping[int, int]
    last_slices: Mapping[int, int]
    missing_slices: tuple[int, ...] = ()
    cut_radius_mm: Mapping[int, float] = field(default_factory=dict)
    valve_depth_mm: float | None = None
    apex_depths_mm: Mapping[int, float] = field(default_factory=dict)

    @property
    def slice_spacing_mm(self) -> float:
        """The distance between slice centers."""
        return self.slice_positions_mm[1] - self.slice_positions_mm[0]

    @property
    def rim_depth(self) -> float:
        """z of the skeleton's rim in mm: at the valve, or else half a slice spacing above the most basal slice."""
        base_depth_mm = self.slice_positions_mm[min(self.first_slices.values())]
        if self.valve_depth_mm is None:
            return base_depth_mm - self.slice_spacing_mm / 2
        return min(self.valve_depth_mm, base_depth_mm - MIN_RIM_CLEARANCE_SLICES * self.slice_spacing_mm)

    def compute_tip_depth(self, label: int) -> float:
        """Return the largest z in mm that a shell may have."""
        last_depth_mm = self.slice_positions_mm[self.last_slices[label]]
        overhang_mm = MAX_OVERHANG_SLICES[label] * self.slice_spacing_mm
        cut_radius_mm = self.cut_radius_mm.get(label, 0)
        if label not in self.apex_depths_mm:
            return last_depth_mm + max(overhang_mm, cut_radius_mm)
        min_mm, max_mm = np.multiply(VIEW_OVERHANG_RANGES_SLICES[label], self.slice_spacing_mm)
        return last_depth_mm + np.clip(self.apex_depths_mm[label] - last_depth_mm, min_mm, max(max_mm, cut_radius_mm))

    def get_observed_slices(self, label: int) -> np.ndarray:
        """Return the ascending indices of a shell's slices, without the missing ones."""
        return np.setdiff1d(np.arange(self.first_slices[label], self.last_slices[label] + 1), self.missing_slices)


def build_rim_term(extent: SliceExtent) -> EnergyTerm:
    """Build a term that keeps the skeleton's rim in the plane z = `extent.rim_depth`."""

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        rim = atoms.skeleton.control_rim
        return Residuals(
            atoms.control_points[rim, 2] - extent.rim_depth,
            lambda: [JacobianBlock(Variable.CONTROL_POINTS, 4 * rim + 2, np.ones(len(rim)))],
        )

    return compute_residuals


def build_apex_term(extent: SliceExtent, label: int) -> EnergyTerm:
    """Build a term that keeps a shell out of the slices beyond its last one."""
    max_depth_mm = extent.compute_tip_depth(label)

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        vertices = atoms.skeleton.shell_vertices[label]
        active_vertices = vertices[atoms.boundary[vertices, 2] > max_depth_mm]
        z_axes = np.broadcast_to([0.0, 0, 1], (len(active_vertices), 1, 3))
        return Residuals(
            atoms.boundary[active_vertices, 2] - max_depth_mm,
            lambda: atoms.compute_boundary_jacobian(active_vertices[:, None], z_axes),
        )

    return compute_residuals
