"""A fitted model, and its labels, closed surfaces and thickness. Each ventricle ends flat at its own base."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.mesh import Mesh, remove_unused_points
from heartfit.geometry.polydata import clip_and_cap
from heartfit.geometry.rasterization import rasterize_contours, slice_mesh
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.skeleton import RV_SHEET, SHELLS, Skeleton
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.result.fit_state import MedialParameters
from heartfit.result.frame import MedialSurface
from heartfit.structures import LV, LV_WALL, RV, RV_WALL, SHORT_AXIS_STRUCTURES, get_structure

# The shell whose basal slice each structure uses. They are rasterized in this order, so the LV overwrites its wall.
BASE_SHELL_BY_LABEL = {
    RV_WALL.label: RV.label,
    RV.label: RV.label,
    LV_WALL.label: LV_WALL.label,
    LV.label: LV_WALL.label,
}
# Reaches beyond any oblique valve plane.
RIM_EXTRUSION_MM = 120.0


@dataclass(frozen=True, eq=False)
class MedialFit:
    """A medial model on a stack of slices. Slices are indexed from the base.

    Attributes:
        coordinate_system: The stack's heart coordinates, in which the model is given.
        atoms: The model.
        shifts: (slices, 2) in mm. Slice k shows the model translated by `shifts[k]`.
        extent: The slices that each shell covers.
    """

    coordinate_system: HeartCoordinateSystem
    atoms: Atoms
    shifts: np.ndarray
    extent: SliceExtent

    @classmethod
    def from_parameters(cls, grid: Grid, skeleton: Skeleton, parameters: MedialParameters) -> Self:
        """Restore a fit from the result of `to_parameters`."""
        coordinate_system = parameters.build_coordinate_system(grid)
        # The permutation between grid indices and indices from the base is its own inverse.
        slice_indices = coordinate_system.slice_indices
        extent = SliceExtent(
            coordinate_system.slice_positions_mm,
            first_slices=dict(zip(SHELLS, slice_indices[parameters.base_slices].tolist(), strict=True)),
            last_slices=dict(zip(SHELLS, slice_indices[parameters.apex_slices].tolist(), strict=True)),
        )
        atoms = Atoms(skeleton, parameters.control_points)
        return cls(coordinate_system, atoms, parameters.slice_shifts_mm[slice_indices], extent)

    def to_parameters(self) -> MedialParameters:
        """Return the arrays that a result stores, with slices indexed as in the grid."""
        slice_indices = self.coordinate_system.slice_indices
        return MedialParameters(
            control_points=self.atoms.control_points,
            origin=self.coordinate_system.origin,
            axes=self.coordinate_system.axes,
            slice_axis=self.coordinate_system.slice_axis,
            slice_shifts_mm=self.shifts[slice_indices],
            base_slices=slice_indices[[self.extent.first_slices[label] for label in SHELLS]],
            apex_slices=slice_indices[[self.extent.last_slices[label] for label in SHELLS]],
        )

    def compute_labels(self) -> np.ndarray:
        """Return a uint8 label map on the scan's grid, with each cross-section shifted with its slice."""
        labels = np.zeros(self.coordinate_system.grid.shape, np.uint8)
        self.rasterize_into(self.coordinate_system.get_slices(labels), self.coordinate_system.to_pixels)
        return labels

    def rasterize_into(self, slices: np.ndarray, to_pixels: Callable[[np.ndarray], np.ndarray]) -> None:
        """Write the label values in place.

        Args:
            slices: (slices, rows, columns) array, from base to apex.
            to_pixels: Converts (x, y) points (..., 2) to its continuous (row, column) indices.
        """
        slice_positions_mm = self.coordinate_system.slice_positions_mm
        for label, base_shell in BASE_SHELL_BY_LABEL.items():
            base_slice = self.extent.first_slices[base_shell]
            segments = slice_mesh(self._build_extruded_shell(label), slice_positions_mm[base_slice:])
            segment_shifts = self.shifts[base_slice + segments.slice_indices, None]
            # As one matrix, the points take a single matrix product instead of one for each segment.
            endpoints = to_pixels((segments.endpoints[..., :2] + segment_shifts).reshape(-1, 2)).reshape(-1, 2, 2)
            covered_slices = slices[base_slice:]
            covered_slices[rasterize_contours(segments.slice_indices, endpoints, covered_slices.shape)] = label

    def build_surfaces(self) -> dict[str, Mesh]:
        """Build closed surfaces in LPS mm, by structure key. They are smooth, because they omit the slice shifts."""
        coordinate_system = self.coordinate_system
        surfaces: dict[str, Mesh] = {}
        for structure in SHORT_AXIS_STRUCTURES:
            base_slice = self.extent.first_slices[BASE_SHELL_BY_LABEL[structure.label]]
            cap_depth_mm = coordinate_system.slice_positions_mm[base_slice] - coordinate_system.slice_spacing_mm / 2
            cap_point = coordinate_system.to_world(np.array([0, 0, cap_depth_mm]))
            surfaces |= self.build_cut_surfaces((structure.label,), cap_point, coordinate_system.axes[2])
        return surfaces

    def build_cut_surfaces(self, labels: tuple[int, ...], point: np.ndarray, normal: np.ndarray) -> dict[str, Mesh]:
        """Build the surfaces of `labels`, capped at the plane of the (3,) LPS `point` and apical `normal`."""
        local_normal = self.coordinate_system.axes @ normal
        cap_depth_mm = self.coordinate_system.to_local(point) @ local_normal / local_normal[2]
        surfaces = {}
        for label in labels:
            shell = self._build_extruded_shell(label)
            if label == LV_WALL.label:
                endocardium = self.atoms.skeleton.extruded_shells[LV.label]
                shell = Mesh(shell.points, np.vstack([shell.triangles, endocardium[:, ::-1]]))
            surfaces[get_structure(label).key] = self._transform_to_world(
                clip_and_cap(remove_unused_points(shell), cap_depth_mm, local_normal)
            )
        return surfaces

    def build_medial_surface(self) -> MedialSurface:
        """Build the skeleton in LPS mm, with the thickness 2 R.

        The thickness is NaN where it is assumed: in and next to the RV wall, and where no slice shows both sides.
        """
        skeleton = self.atoms.skeleton
        extent = self.extent
        tip_depths_mm = self.atoms.tips[:, 2].reshape(2, -1)
        min_depth_mm = extent.slice_positions_mm[extent.first_slices[LV.label]] - extent.slice_spacing_mm / 4
        max_depth_mm = extent.slice_positions_mm[extent.last_slices[LV.label]] + extent.slice_spacing_mm / 4
        is_observed = (tip_depths_mm.mean(axis=0) >= min_depth_mm) & (tip_depths_mm.max(axis=0) <= max_depth_mm)
        touches_rv_wall = np.isin(skeleton.site_vertices, skeleton.triangles[skeleton.sheets == RV_SHEET])
        thickness_mm = np.where(is_observed & ~touches_rv_wall, 2 * self.atoms.radii, np.nan)
        sites = skeleton.vertex_sites
        return MedialSurface(
            mesh=self._transform_to_world(Mesh(self.atoms.centers[sites], skeleton.triangles)),
            sheet=skeleton.site_sheets[sites].astype(np.uint8),
            thickness=thickness_mm[sites].astype(np.float32),
        )

    def _build_extruded_shell(self, label: int) -> Mesh:
        """Extrude a shell's rim along -z, so that its contours are closed at every depth below the base."""
        extruded_points = self.atoms.boundary.copy()
        extruded_points[:, 2] = self.extent.rim_depth - RIM_EXTRUSION_MM
        return Mesh(np.vstack([self.atoms.boundary, extruded_points]), self.atoms.skeleton.extruded_shells[label])

    def _transform_to_world(self, mesh: Mesh) -> Mesh:
        triangles = mesh.triangles[:, ::-1] if self.coordinate_system.is_left_handed else mesh.triangles
        return Mesh(self.coordinate_system.to_world(mesh.points), triangles)
