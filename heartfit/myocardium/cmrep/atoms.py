"""The continuous medial representation (Yushkevich et al., IEEE TMI 2006; Sun et al., MICCAI 2010).

From a skeleton m with radius R and unit normal N, the boundary follows by the spoke equation

    b = m + R U,    U = -grad R +- sqrt(1 - |grad R|^2) N.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.mesh import Mesh
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.skeleton import Skeleton

# Keeps the spokes and their derivatives finite while an optimizer passes through |grad R| >= 1.
MIN_SINE = 0.1


class Atoms:
    """A medial model evaluated at each of the skeleton's S sites, in heart coordinates and mm.

    Attributes:
        skeleton: The model's topology.
        control_points: (control points, 4) values of x, y, z and R.
        jets: (S, 3, 4) each site's *jet*: (x, y, z, R) and its derivatives along the two tangents u and v.
        centers: (S, 3) positions on the skeleton.
        radii: (S,) values of R.
        gradients: (S, 3) grad R.
        gradient_uv: (S, 2) grad R in the basis of the tangents.
        gradient_norms_squared: (S,) |grad R|^2.
        spokes: (2 S, 3) unit vectors U, first the inner side's and then the outer side's.
        tips: (2 S, 3) end points of the spokes.
        boundary: (boundary vertices, 3) the tips, averaged where two spokes meet at the seam.
    """

    def __init__(self, skeleton: Skeleton, control_points: np.ndarray) -> None:
        self.skeleton = skeleton
        self.control_points = control_points
        self.jets = (skeleton.jets @ control_points).reshape(-1, 3, 4)
        self.centers = self.jets[:, 0, :3]
        self.radii = self.jets[:, 0, 3]

        m_u, m_v = self.jets[:, 1:, :3].swapaxes(0, 1)
        r_u, r_v = self.jets[:, 1:, 3].T
        # The first fundamental form of the skeleton.
        e, f, g = dot(m_u, m_u), dot(m_u, m_v), dot(m_v, m_v)
        self.gradient_uv = np.column_stack([g * r_u - f * r_v, e * r_v - f * r_u]) / (e * g - f * f)[:, None]
        self.gradients = self.gradient_uv[:, :1] * m_u + self.gradient_uv[:, 1:] * m_v
        self.gradient_norms_squared = dot(self.gradients, self.gradients)

        sines = np.sqrt(np.maximum(1 - self.gradient_norms_squared, MIN_SINE**2))
        normal_components = sines[:, None] * normalize_vectors(np.cross(m_u, m_v))
        self.spokes = np.vstack([-self.gradients - normal_components, -self.gradients + normal_components])
        self.tips = (self.centers + self.radii[:, None] * self.spokes.reshape(2, -1, 3)).reshape(-1, 3)
        first_spokes, second_spokes = skeleton.boundary_spokes.T
        self.boundary = (self.tips.take(first_spokes, axis=0) + self.tips.take(second_spokes, axis=0)) / 2

    @cached_property
    def normals(self) -> np.ndarray:
        """(boundary vertices, 3) unit vectors that point out of the wall."""
        first_spokes, second_spokes = self.spokes.take(self.skeleton.boundary_spokes.T, axis=0)
        return normalize_vectors(first_spokes + second_spokes)

    def get_shell(self, label: int) -> Mesh:
        """Return a cavity's surface, or the outer surface of the LV wall. It faces outward and is open at the base."""
        return Mesh(self.boundary, self.skeleton.shells[label])

    def build_solid(self) -> Mesh:
        """Build the surface of the whole wall, closed at the rim by the spokes."""
        points = np.vstack([self.boundary, self.centers[self.skeleton.vertex_sites]])
        return Mesh(points, np.vstack([self.skeleton.wall, self.skeleton.rim_strip]))

    def compute_spoke_derivatives(self, spoke_indices: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Differentiate each spoke's component along a direction with respect to its site's jet.

        U . m_a = -R_a for both tangents a, and |U| = 1. So dU is the sum of the dual vectors times -(dR_a + U . dm_a).

        Args:
            spoke_indices: (...) indices into `spokes`.
            directions: (..., 3) one vector per spoke.

        Returns:
            (..., 3, 4) derivatives.
        """
        derivatives = np.zeros((*spoke_indices.shape, 3, 4))
        derivatives[..., 1:, 3] = -dot(self._dual_vectors.take(spoke_indices, axis=0), directions[..., None, :])
        derivatives[..., 1:, :3] = derivatives[..., 1:, 3:] * self.spokes.take(spoke_indices, axis=0)[..., None, :]
        return derivatives

    def compute_boundary_jacobian(self, vertex_indices: np.ndarray, directions: np.ndarray) -> list[JacobianBlock]:
        """Differentiate sum_k directions[i, k] . boundary[vertex_indices[i, k]], with one row for each i.

        Args:
            vertex_indices: (N, K) indices into `boundary`.
            directions: (N, K, 3) one vector per vertex.
        """
        first_spokes, second_spokes = np.moveaxis(self.skeleton.boundary_spokes[vertex_indices], -1, 0)
        is_on_seam = first_spokes != second_spokes
        directions = np.where(is_on_seam[..., None], directions / 2, directions)
        first_block = self._compute_tip_jacobian(first_spokes, directions)
        second_block = self._compute_tip_jacobian(second_spokes[is_on_seam], directions[is_on_seam])
        return [first_block, replace(second_block, rows=np.nonzero(is_on_seam)[0])]

    @cached_property
    def _dual_vectors(self) -> np.ndarray:
        """(2 S, 2, 3) per spoke, the vectors dual to the two tangents in the basis (m_u, m_v, U)."""
        m_u, m_v = np.tile(self.jets[:, 1:, :3], (2, 1, 1)).swapaxes(0, 1)
        duals = np.stack([np.cross(m_v, self.spokes), np.cross(self.spokes, m_u)], axis=1)
        return duals / dot(duals[:, 0], m_u)[:, None, None]

    def _compute_tip_jacobian(self, spoke_indices: np.ndarray, directions: np.ndarray) -> JacobianBlock:
        sites = spoke_indices % self.skeleton.site_count
        derivatives = self.compute_spoke_derivatives(spoke_indices, self.radii[sites][..., None] * directions)
        derivatives[..., 0, :3] = directions
        derivatives[..., 0, 3] = dot(directions, self.spokes.take(spoke_indices, axis=0))
        return build_jet_block(sites, derivatives)


def build_jet_block(sites: np.ndarray, derivatives: np.ndarray) -> JacobianBlock:
    """Build a block from derivatives (rows, ..., 3, 4) with respect to the jets of `sites` (rows, ...)."""
    return JacobianBlock(Variable.JETS, 12 * sites[..., None] + np.arange(12), derivatives)
