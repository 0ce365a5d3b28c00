"""The likelihood term. An image constrains the model only at *probes*, the points where it intersects a slice."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.rasterization import slice_mesh
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.solver import EnergyTerm, Residuals

# A small displacement of a surface that is nearly parallel to a slice moves its contour far. This lower bound on the
# sine of their angle limits the weight of such a contour.
MIN_TILT = 0.5
AREA_PER_UNIT_WEIGHT_MM2 = 20.0


@dataclass(frozen=True, eq=False)
class Probes:
    """The midpoints of N segments of a shell's contours.

    Attributes:
        slice_indices: (N,) the slice of each, indexed from the base.
        vertex_indices: (N, 3) the boundary vertices of its triangle.
        barycentric_weights: (N, 3) its position in that triangle.
        points: (N, 2) x and y in the slice in mm, including the slice's shift.
        normals: (N, 3) outward unit normals of the surface.
        lengths_mm: (N,) the length of contour that each represents.
    """

    slice_indices: np.ndarray
    vertex_indices: np.ndarray
    barycentric_weights: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    lengths_mm: np.ndarray

    def __getitem__(self, selection: np.ndarray) -> "Probes":
        return Probes(
            slice_indices=self.slice_indices[selection],
            vertex_indices=self.vertex_indices[selection],
            barycentric_weights=self.barycentric_weights[selection],
            points=self.points[selection],
            normals=self.normals[selection],
            lengths_mm=self.lengths_mm[selection],
        )

    @property
    def directions(self) -> np.ndarray:
        """(N, 2) outward unit normals of the contour, within the slice."""
        return normalize_vectors(self.normals[:, :2])


@dataclass(frozen=True, eq=False)
class BoundaryTargets:
    """N planes `normals` . p = `plane_offsets` on which points of a shell should lie after their slices' shifts.

    Attributes:
        label: The shell's label.
        slice_indices: (N,) the slice of each point, indexed from the base.
        vertex_indices: (N, 3) the boundary vertices of its triangle.
        barycentric_weights: (N, 3) its position in that triangle.
        normals: (N, 3) unit normals of the planes.
        plane_offsets: (N,) in mm.
        confidence: (N,) weight of each squared distance.
    """

    label: int
    slice_indices: np.ndarray
    vertex_indices: np.ndarray
    barycentric_weights: np.ndarray
    normals: np.ndarray
    plane_offsets: np.ndarray
    confidence: np.ndarray

    def compute_positions(self, atoms: Atoms) -> np.ndarray:
        """Return the (N, 3) points on the model's boundary, without the shifts."""
        return np.einsum("nk,nki->ni", self.barycentric_weights, atoms.boundary[self.vertex_indices])

    def compute_residuals(self, atoms: Atoms, shifts: np.ndarray) -> np.ndarray:
        """Return the (N,) signed distances of the shifted points from their planes, in mm."""
        shift_components = dot(shifts[self.slice_indices], self.normals[:, :2])
        return dot(self.compute_positions(atoms), self.normals) + shift_components - self.plane_offsets


# Maps a model, the (slices, 2) shifts and a search radius in mm to targets for the boundary.
type Evidence = Callable[[Atoms, np.ndarray, float], list[BoundaryTargets]]


def sample_probes(shell: Mesh, shifts: np.ndarray, slice_positions_mm: np.ndarray, slice_indices: np.ndarray) -> Probes:
    """Intersect a shell with slices.

    Along a strip of triangles, long and short segments alternate. Each long segment represents its pair.

    Args:
        shell: A mesh in heart coordinates.
        shifts: (slices, 2) in-plane translation of every slice, in mm.
        slice_positions_mm: (slices,) z of every slice.
        slice_indices: The slices to intersect, in ascending order.
    """
    segments = slice_mesh(shell, slice_positions_mm[slice_indices])
    spans = np.abs(segments.barycentric_weights[:, 1] - segments.barycentric_weights[:, 0]).max(axis=1)
    is_long = spans >= 0.5
    probe_slices = slice_indices[segments.slice_indices[is_long]]
    vertex_indices = segments.vertex_indices[is_long]
    endpoints = segments.endpoints[is_long]
    return Probes(
        slice_indices=probe_slices,
        vertex_indices=vertex_indices,
        barycentric_weights=segments.barycentric_weights[is_long].mean(axis=1),
        points=endpoints[..., :2].mean(axis=1) + shifts[probe_slices],
        normals=normalize_vectors(Mesh(shell.points, vertex_indices).compute_area_vectors()),
        lengths_mm=np.linalg.norm(endpoints[:, 1] - endpoints[:, 0], axis=1) / spans[is_long],
    )


def build_targets(
    label: int, probes: Probes, slice_positions_mm: np.ndarray, offsets_mm: np.ndarray, areas_mm2: np.ndarray
) -> BoundaryTargets:
    """Build targets at (N,) `offsets_mm` outward from the probes, weighted by the (N,) surface areas they represent."""
    in_plane_points = probes.points + offsets_mm[:, None] * probes.directions
    target_points = np.column_stack([in_plane_points, slice_positions_mm[probes.slice_indices]])
    tilts = np.maximum(np.linalg.norm(probes.normals[:, :2], axis=1), MIN_TILT)
    return BoundaryTargets(
        label=label,
        slice_indices=probes.slice_indices,
        vertex_indices=probes.vertex_indices,
        barycentric_weights=probes.barycentric_weights,
        normals=probes.normals,
        plane_offsets=dot(target_points, probes.normals),
        confidence=areas_mm2 / AREA_PER_UNIT_WEIGHT_MM2 / tilts**2,
    )


def build_likelihood_term(target_groups: list[BoundaryTargets]) -> EnergyTerm:
    """Build the weighted sum of squared point-to-plane distances. Motion within a target's plane has no cost."""
    targets = _concatenate_targets(target_groups)
    scales = np.sqrt(targets.confidence)
    scaled_normals = scales[:, None] * targets.normals

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        def compute_jacobian() -> list[JacobianBlock]:
            directions = targets.barycentric_weights[..., None] * scaled_normals[:, None]
            shift_columns = 2 * targets.slice_indices[:, None] + np.arange(2)
            return [
                *atoms.compute_boundary_jacobian(targets.vertex_indices, directions),
                JacobianBlock(Variable.SHIFTS, shift_columns, scaled_normals[:, :2]),
            ]

        return Residuals(scales * targets.compute_residuals(atoms, shifts), compute_jacobian)

    return compute_residuals


def _concatenate_targets(groups: list[BoundaryTargets]) -> BoundaryTargets:
    """Merge the targets of several shells, under the label 0."""
    return BoundaryTargets(
        label=0,
        slice_indices=np.concatenate([group.slice_indices for group in groups]),
        vertex_indices=np.concatenate([group.vertex_indices for group in groups]),
        barycentric_weights=np.concatenate([group.barycentric_weights for group in groups]),
        normals=np.concatenate([group.normals for group in groups]),
        plane_offsets=np.concatenate([group.plane_offsets for group in groups]),
        confidence=np.concatenate([group.confidence for group in groups]),
    )
