"""The shape-constrained deformable model (Weese et al., IPMI 2001; Ecabert et al., IEEE TMI 27:1189, 2008).

It minimizes E_ext + prior_weight * E_int. E_ext sums the weighted, squared distances of the triangles' centroids from
the detected planes, along which they may slide. E_int sums the squared differences of all edge and link vectors from
those of a reference: the shape prior's heart under a piecewise affine transform.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from heartfit.geometry.arrays import dot
from heartfit.geometry.mesh import Mesh
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes, BoundaryScorer, BoundaryTargets, search_boundaries
from heartfit.whole_heart.mesh.model import MeshModel, MeshTemplate
from heartfit.whole_heart.mesh.piecewise_affine import fit_affine_to_boundaries, fit_affine_to_points
from heartfit.whole_heart.mesh.priors.factory import get_shape_prior
from heartfit.whole_heart.mesh.schedules import MeshFitSchedule

MAX_SOLVER_ITERATIONS = 25
SOLVER_TOLERANCE = 0.02
# Keeps the pose defined if no boundary was detected at any point.
MIN_POINT_WEIGHT = 1e-3


def fit_mesh(
    model: MeshModel, initial_points: np.ndarray, detector: BoundaryScorer, schedule: MeshFitSchedule
) -> np.ndarray:
    """Deform the model from roughly aligned (N, 3) `initial_points` to the detector's boundaries.

    Returns:
        (N, 3) vertices in mm. Walls may still intersect: see `untangle_mesh`.
    """
    template = model.template
    project_shape = get_shape_prior(schedule.prior, model)
    points = initial_points
    for stage in schedule.stages:
        stage_start_points = points
        scale = compute_relative_scale(points, model)
        for iteration in range(stage.iteration_count):
            triangle_indices = np.arange(iteration % stage.stride, len(template.triangles), stage.stride)
            probes = BoundaryProbes.from_mesh(
                Mesh(points, template.triangles), triangle_indices, stage.step_mm, stage.search_radius, scale
            )
            boundaries = search_boundaries(probes, detector, schedule.distance_penalty)
            if stage.transform == "points":
                weights = _compute_point_weights(template, boundaries)
                reference = fit_affine_to_points(project_shape(points, weights), template, points, weights)
                points = deform_points(points, reference, template, boundaries, stage.prior_weight / stage.stride)
            else:
                points = fit_affine_to_boundaries(
                    stage_start_points,
                    template,
                    boundaries,
                    per_part=stage.transform == "parts",
                    prior_weight=stage.prior_weight,
                )
    return points


def compute_relative_scale(points: np.ndarray, model: MeshModel) -> float:
    """Return the RMS radius of a heart's core vertices, relative to that of the mean heart."""
    core_count = model.template.core.point_count
    return float(np.sqrt(points[:core_count].var(axis=0).sum() / model.shape.mean[:core_count].var(axis=0).sum()))


def deform_points(
    points: np.ndarray, reference: np.ndarray, template: MeshTemplate, boundaries: BoundaryTargets, prior_weight: float
) -> np.ndarray:
    """Return (N, 3) vertices near the minimum of the energy, by conjugate gradients from `points`."""
    probes = boundaries.probes
    triangles = template.triangles[probes.triangle_indices]
    sqrt_weights = np.sqrt(boundaries.weights)
    # One row per probe: the derivative of its weighted plane distance by the nine coordinates of its triangle.
    entries = np.tile(probes.normals * sqrt_weights[:, None] / 3, 3).ravel()
    columns = (3 * triangles[..., None] + np.arange(3)).ravel()
    row_starts = 9 * np.arange(len(triangles) + 1)
    jacobian = sparse.csr_array((entries, columns, row_starts), shape=(len(triangles), points.size))
    jacobian_transpose = jacobian.T
    regularizer = prior_weight * template.laplacian

    def apply_normal_matrix(displacements: np.ndarray) -> np.ndarray:
        return jacobian_transpose @ (jacobian @ displacements) + (regularizer @ displacements.reshape(-1, 3)).ravel()

    residuals = sqrt_weights * dot(boundaries.targets - probes.centers, probes.normals)
    rhs = jacobian_transpose @ residuals + (regularizer @ (reference - points)).ravel()
    normal_matrix = LinearOperator((points.size, points.size), apply_normal_matrix, dtype=float)
    displacements, _ = cg(normal_matrix, rhs, rtol=SOLVER_TOLERANCE, maxiter=MAX_SOLVER_ITERATIONS)
    return points + displacements.reshape(-1, 3)


def _compute_point_weights(template: MeshTemplate, boundaries: BoundaryTargets) -> np.ndarray:
    """Return each vertex's mean weight over its probed triangles."""
    vertex_indices = template.triangles[boundaries.probes.triangle_indices].ravel()
    sums = np.bincount(vertex_indices, weights=boundaries.weights.repeat(3), minlength=template.point_count)
    counts = np.bincount(vertex_indices, minlength=template.point_count)
    return sums / np.maximum(counts, 1) + MIN_POINT_WEIGHT
