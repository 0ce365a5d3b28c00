"""The priors of the medial model, and their energy terms (Sun et al., MICCAI 2010, section 2.3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.mesh import Mesh, build_adjacency_matrix
from heartfit.geometry.shape_model import ShapeModel
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.skeleton import RV_SHEET, Skeleton
from heartfit.myocardium.cmrep.solver import GaussianPrior, Residuals, WeightedTerm
from heartfit.myocardium.cmrep.thickness_prior import ThicknessField, ThicknessWeights
from heartfit.options import ThicknessPriorType

# A shape may deviate smoothly from the span of the PCA modes. These weight the energy of that deviation.
RESIDUAL_BENDING_WEIGHT = 4.0
RESIDUAL_STRETCHING_WEIGHT = 0.1
RESIDUAL_DISTANCE_WEIGHT = 0.002
# The RV wall has no labels, so its radius is constrained to the template's; less strongly next to the seam.
RV_RADIUS_WEIGHT = 4.0
RV_ROOT_RADIUS_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class MedialPriors:
    """What training learns about the medial model, in heart coordinates and mm.

    Attributes:
        skeleton: The topology.
        template: (control points, 4) a valid model near the mean.
        landmarks: (6, 3) the template's landmarks.
        shape: PCA of the control points' positions.
        thickness: Statistics of the radii.
        thickness_prior: Selects the terms that `build_thickness_terms` returns.
    """

    skeleton: Skeleton
    template: np.ndarray
    landmarks: np.ndarray
    shape: ShapeModel
    thickness: ThicknessField
    thickness_prior: ThicknessPriorType = ThicknessPriorType.MARKOV

    @cached_property
    def gaussian(self) -> GaussianPrior:
        """The PCA prior on the skeleton, with the pose and the mode coefficients marginalized."""
        point_count = self.skeleton.control_count
        adjacency = build_adjacency_matrix(self.skeleton.control_edges, point_count)
        valences = adjacency.sum(axis=1)
        umbrella = sparse.eye_array(point_count) - sparse.diags_array(1 / valences) @ adjacency
        regularizer = sparse.kron(
            RESIDUAL_BENDING_WEIGHT * umbrella.T @ umbrella
            + RESIDUAL_STRETCHING_WEIGHT * (sparse.diags_array(valences) - adjacency) / valences.mean()
            + RESIDUAL_DISTANCE_WEIGHT * sparse.eye_array(point_count),
            sparse.diags_array([1.0, 1, 1, 0]),
            format="csr",
        )
        pose_modes = self.shape.compute_similarity_modes()
        modes = np.vstack([pose_modes, self.shape.modes])
        basis = np.pad(modes, ((0, 0), (0, 0), (0, 1))).reshape(-1, 4 * point_count)
        weighted_basis = basis @ regularizer
        # The pose is unconstrained, and each shape coefficient has unit variance.
        prior_precisions = np.concatenate([np.zeros(len(pose_modes)), np.ones(len(self.shape.modes))])
        coefficient_precision = weighted_basis @ basis.T + np.diag(prior_precisions)
        low_rank_factor = np.linalg.solve(np.linalg.cholesky(coefficient_precision), weighted_basis)
        return GaussianPrior(np.pad(self.shape.mean, ((0, 0), (0, 1))).ravel(), regularizer, low_rank_factor)

    @property
    def lv_wall_indices(self) -> np.ndarray:
        """The control points of the LV wall, whose radii are fitted to the image."""
        return np.flatnonzero(self._rv_radius_weights == 0)

    def build_thickness_terms(self, weights: ThicknessWeights) -> list[WeightedTerm]:
        """Build the energy terms of `thickness_prior`."""
        match self.thickness_prior:
            case ThicknessPriorType.MARKOV:
                return [
                    (weights.unary, self.thickness.build_unary_term(self.lv_wall_indices)),
                    (weights.pairwise, self.thickness.build_pairwise_term(self.skeleton.control_edges)),
                ]
            case ThicknessPriorType.PCA:
                return [(weights.pca, self.thickness.build_pca_term(self.lv_wall_indices))]
            case ThicknessPriorType.NONE:
                return []

    def compute_rv_wall_residuals(self, atoms: Atoms, shifts: np.ndarray) -> Residuals:
        """Penalize the deviation of the RV wall's radii from the template's."""
        indices = np.flatnonzero(self._rv_radius_weights)
        scales = np.sqrt(self._rv_radius_weights[indices, None])
        values = scales[:, 0] * (atoms.control_points[indices, 3] - self.template[indices, 3])
        return Residuals(values, lambda: [JacobianBlock(Variable.CONTROL_POINTS, 4 * indices[:, None] + 3, scales)])

    def compute_area_residuals(self, atoms: Atoms, shifts: np.ndarray) -> Residuals:
        """Penalize non-uniform stretching of each sheet, which makes points correspond between hearts.

        The Jacobian treats each sheet's mean stretch as constant. The gradient is nevertheless exact.
        """
        triangles = self.skeleton.control_triangles
        sheets = self.skeleton.control_sheets
        area_vectors = Mesh(atoms.control_points[:, :3], triangles).compute_area_vectors()
        areas = np.linalg.norm(area_vectors, axis=1)
        log_stretches = np.log(areas / self._template_areas)
        sheet_means = np.bincount(sheets, log_stretches) / np.bincount(sheets)

        def compute_jacobian() -> list[JacobianBlock]:
            corners = atoms.control_points[triangles, :3]
            opposite_edges = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)
            normals = normalize_vectors(area_vectors)
            derivatives = np.cross(normals[:, None], opposite_edges) / (2 * areas[:, None, None])
            columns = 4 * triangles[..., None] + np.arange(3)
            return [JacobianBlock(Variable.CONTROL_POINTS, columns.reshape(-1, 9), derivatives.reshape(-1, 9))]

        return Residuals(log_stretches - sheet_means[sheets], compute_jacobian)

    @cached_property
    def _rv_radius_weights(self) -> np.ndarray:
        """The weight that constrains each control point's radius to the template's; 0 in the LV wall."""
        skeleton = self.skeleton
        weights = np.full(skeleton.control_count, RV_RADIUS_WEIGHT)
        touches_seam = np.isin(skeleton.control_edges, skeleton.control_seam).any(axis=1)
        weights[skeleton.control_edges[touches_seam]] = RV_ROOT_RADIUS_WEIGHT
        weights[skeleton.control_triangles[skeleton.control_sheets != RV_SHEET]] = 0
        return weights

    @cached_property
    def _template_areas(self) -> np.ndarray:
        template_mesh = Mesh(self.template[:, :3], self.skeleton.control_triangles)
        return np.linalg.norm(template_mesh.compute_area_vectors(), axis=1)
