"""Global affine registration, and locally affine registration (LARM; Zhuang et al., IEEE TMI 29:1612, 2010)."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from heartfit.registration.lbfgs import minimize_lbfgs
from heartfit.registration.objective import PyramidLevel, RegistrationObjective, SimilarityTerm
from heartfit.registration.warp import Warp, compute_jacobian_determinants

logger = logging.getLogger(__name__)

MAX_STEP_VOXELS = 1.0
# A strain is parameterized by the displacement that it causes at this multiple of a region's RMS radius.
STRAIN_RADIUS_FACTOR = 0.8
MIN_STEP_JACOBIAN = 0.5
MAX_PASS_COUNT = 3
MIN_REGION_VOXELS = 4


def register_affine(terms: Sequence[SimilarityTerm], warp: Warp, max_evaluations: int, strain_weight: float) -> Warp:
    """Optimize a warp's matrix and translation, and keep its field.

    Args:
        terms: The similarity terms, on the grid of the warp's field.
        warp: The initial warp.
        max_evaluations: The limit on evaluations of the objective.
        strain_weight: The weight of the penalty on stretch and shear.

    Returns:
        The new warp; or `warp` itself if the atlas lies outside the scan or the update would be a reflection.
    """
    objective = RegistrationObjective(terms, warp)
    if len(objective.active_voxels) < MIN_REGION_VOXELS:
        logger.debug("Affine registration skipped: %d atlas voxels lie in the scan", len(objective.active_voxels))
        return warp
    center, radius = _compute_center_and_radius(objective.indices)
    basis = _build_affine_basis(objective.indices, center, radius)
    parameters, _ = _optimize_parameters(objective, basis, np.array([radius]), max_evaluations, strain_weight)
    strain = parameters[:, :3].astype(float) / radius
    update = np.eye(3) + strain
    if np.linalg.det(update) <= 0:
        logger.debug("Affine update rejected: its determinant is not positive")
        return warp
    translation = parameters[:, 3] * warp.spacing_mm - strain @ warp.field.grid.to_world(center)
    return replace(warp, matrix=warp.matrix @ update, translation=warp.translation + warp.matrix @ translation)


class AffineRegions:
    """Regions of an atlas that each move by one affine map. The maps are blended by inverse squared distance.

    This is LARM's first regularization: voxels adjacent to another region are removed from each region, so that
    the transformed regions cannot overlap.

    Args:
        level: The atlas.
        label_groups: The label values of each region. Regions that are too small at this level are omitted.

    Attributes:
        radii: (R,) radius in voxels at which each region's strain is parameterized.
        basis: (4R, voxels) matrix; `parameters @ basis` gives the (3, voxels) displacements.
    """

    def __init__(self, level: PyramidLevel, label_groups: Sequence[Sequence[int]]) -> None:
        masks = [np.isin(level.labels, group) for group in label_groups]
        masks = [mask for mask in masks if mask.sum() >= MIN_REGION_VOXELS]
        union = np.any(masks, axis=0)
        indices = np.indices(level.grid.shape, np.float32).reshape(3, -1)
        proximities, bases, radii = [], [], []
        for mask in masks:
            core = mask & ~ndimage.maximum_filter(union & ~mask, 3)
            if core.any():
                proximities.append(1 / (ndimage.distance_transform_edt(~core).ravel() ** 2 + 1e-6))
                center, radius = _compute_center_and_radius(indices[:, mask.ravel()])
                bases.append(_build_affine_basis(indices, center, radius))
                radii.append(radius)
        blend_weights = (np.array(proximities) / np.sum(proximities, axis=0)).astype(np.float32)
        weighted_bases = np.array([weights * basis for weights, basis in zip(blend_weights, bases, strict=True)])
        self.radii = np.array(radii)
        self.basis = weighted_bases.reshape(-1, indices.shape[1])


def register_locally_affine(
    terms: Sequence[SimilarityTerm], warp: Warp, regions: AffineRegions, max_evaluations: int, strain_weight: float
) -> Warp:
    """Compose a warp with a blend of one affine map for each region.

    This is LARM's second regularization: a step that would reduce a Jacobian determinant to `MIN_STEP_JACOBIAN`
    ends a pass. That pass's result is composed with the warp, and the next pass starts from the identity.

    Args:
        terms: The similarity terms, on the grid of the warp's field.
        warp: The initial warp. It is returned unchanged if there are fewer than two regions.
        regions: The regions, on the same grid.
        max_evaluations: The limit on evaluations of the objective in each pass.
        strain_weight: The weight of the penalty on the regions' mean stretch and shear.
    """
    if len(regions.radii) < 2:
        return warp
    field_shape = warp.field.values.shape

    def compute_displacements(parameters: np.ndarray) -> np.ndarray:
        return (parameters @ regions.basis).reshape(field_shape)

    def is_feasible(parameters: np.ndarray) -> bool:
        return bool(compute_jacobian_determinants(compute_displacements(parameters)).min() > MIN_STEP_JACOBIAN)

    for _ in range(MAX_PASS_COUNT):
        objective = RegistrationObjective(terms, warp)
        basis = regions.basis.take(objective.active_voxels, axis=1)
        solution, reached_constraint = _optimize_parameters(
            objective, basis, regions.radii, max_evaluations, strain_weight, is_feasible=is_feasible
        )
        warp = warp.compose(compute_displacements(solution))
        if not reached_constraint or not solution.any():
            break
    return warp


def _optimize_parameters(
    objective: RegistrationObjective,
    basis: np.ndarray,
    radii: np.ndarray,
    max_evaluations: int,
    strain_weight: float,
    *,
    is_feasible: Callable[[np.ndarray], bool] | None = None,
) -> tuple[np.ndarray, bool]:
    """Minimize over (3, 4R) parameters: for each region, a matrix times its radius, then a translation."""
    region_count = len(radii)
    inverse_radii = (1 / radii).astype(np.float32)[:, None]
    penalty_weight = strain_weight / region_count

    def evaluate_parameters(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        cost, voxel_gradient = objective.evaluate(parameters @ basis)
        gradient = voxel_gradient @ basis.T
        matrices = parameters.reshape(3, -1, 4)[..., :3] * inverse_radii
        strains = (matrices + matrices.T) / 2
        gradient.reshape(3, -1, 4)[..., :3] += 2 * penalty_weight * strains * inverse_radii
        return cost + penalty_weight * float((strains**2).sum()), gradient

    initial_parameters = np.zeros((3, len(basis)), np.float32)
    max_step = float(MAX_STEP_VOXELS / np.sqrt(region_count))
    return minimize_lbfgs(evaluate_parameters, initial_parameters, max_evaluations, max_step, is_feasible)


def _compute_center_and_radius(indices: np.ndarray) -> tuple[np.ndarray, float]:
    return indices.mean(axis=1), STRAIN_RADIUS_FACTOR * float(np.sqrt(indices.var(axis=1).sum()))


def _build_affine_basis(indices: np.ndarray, center: np.ndarray, radius: float) -> np.ndarray:
    """Return (4, N) homogeneous coordinates of voxel indices (3, N), relative to a center and radius."""
    return np.vstack([(indices - center[:, None]) / radius, np.ones_like(indices[:1])])
