"""The conditions under which a cm-rep bounds a solid, as energy terms and as an exact check."""

from dataclasses import dataclass
from enum import StrEnum
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot
from heartfit.geometry.intersection import find_intersecting_triangles
from heartfit.myocardium.cmrep.atoms import MIN_SINE, Atoms, build_jet_block
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.solver import EnergyTerm, Residuals, WeightedTerm


class Violation(StrEnum):
    """A validity condition that a model fails."""

    NON_POSITIVE_RADIUS = "a radius is not positive"
    STEEP_RADIUS_GRADIENT = "the radius changes too fast"
    OPEN_SEAM = "spokes do not coincide at the seam"
    FOLDED_BOUNDARY = "the boundary folds"
    SELF_INTERSECTION = "a wall intersects another"


@dataclass(frozen=True)
class ValidityMargins:
    """The thresholds at which the penalties start. Each `*_cost` is the residual in mm per unit beyond a threshold.

    Attributes:
        radius_mm: Minimum of R.
        gradient_norm_squared: Maximum of |grad R|^2.
        stretch: Minimum ratio of a length on the boundary to that on the skeleton.
        damped_stretch: Below this ratio, a triangle is nearly folded.
        seam_tolerance: The exact check's maximum distance between two unit spokes that must coincide.
        gap_mm: Minimum distance between parts of a surface that face each other.
        gap_search_radius_mm: The distance within which such parts are paired.
    """

    radius_mm: float = 0.6
    radius_cost: float = 10.0
    gradient_norm_squared: float = 0.85
    gradient_cost: float = 20.0
    stretch: float = 0.08
    stretch_cost: float = 10.0
    damped_stretch: float = 0.3
    seam_cost: float = 12.0
    seam_tolerance: float = 0.1
    gap_mm: float = 0.5
    gap_cost: float = 2.0
    gap_search_radius_mm: float = 5.0


MARGINS = ValidityMargins()
# Two energy terms and the exact check need the stretches of the same model.
_min_stretches_by_atoms: WeakKeyDictionary[Atoms, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def find_violations(atoms: Atoms) -> list[Violation]:
    """Return the conditions that a model fails. Self-intersection is tested only if all the others hold."""
    first_spokes, second_spokes = atoms.skeleton.seam_spokes.T
    seam_mismatch = np.linalg.norm(atoms.spokes[first_spokes] - atoms.spokes[second_spokes], axis=1)
    conditions = {
        Violation.NON_POSITIVE_RADIUS: atoms.radii > 0,
        Violation.STEEP_RADIUS_GRADIENT: atoms.gradient_norms_squared < 1 - MIN_SINE**2,
        Violation.OPEN_SEAM: seam_mismatch < MARGINS.seam_tolerance,
        Violation.FOLDED_BOUNDARY: _get_min_stretch(atoms)[0] > 0,
    }
    violations = [violation for violation, is_satisfied in conditions.items() if not is_satisfied.all()]
    if not violations and len(find_intersecting_triangles(atoms.build_solid())):
        return [Violation.SELF_INTERSECTION]
    return violations


def build_validity_terms(atoms: Atoms, penalty_weight: float) -> list[WeightedTerm]:
    """Build all penalties. Walls that face each other are paired by their positions in `atoms`."""
    terms = (
        compute_radius_residuals,
        compute_gradient_residuals,
        compute_seam_residuals,
        compute_folding_residuals,
        build_wall_gap_term(atoms),
    )
    return [(penalty_weight, term) for term in terms]


def compute_radius_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
    """Keep R positive."""
    sites = np.flatnonzero(atoms.radii < MARGINS.radius_mm)

    def compute_jacobian() -> list[JacobianBlock]:
        return [JacobianBlock(Variable.JETS, 12 * sites + 3, np.full(len(sites), MARGINS.radius_cost))]

    return Residuals(MARGINS.radius_cost * (atoms.radii[sites] - MARGINS.radius_mm), compute_jacobian)


def compute_gradient_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
    """Keep |grad R| below 1. Otherwise the spoke equation has no solution."""
    sites = np.flatnonzero(atoms.gradient_norms_squared > MARGINS.gradient_norm_squared)

    def compute_jacobian() -> list[JacobianBlock]:
        derivatives = np.zeros((len(sites), 1, 3, 4))
        derivatives[:, 0, 1:, 3] = 2 * MARGINS.gradient_cost * atoms.gradient_uv[sites]
        derivatives[:, 0, 1:, :3] = -derivatives[:, 0, 1:, 3:] * atoms.gradients[sites, None]
        return [build_jet_block(sites[:, None], derivatives)]

    excess = atoms.gradient_norms_squared[sites] - MARGINS.gradient_norm_squared
    return Residuals(MARGINS.gradient_cost * excess, compute_jacobian)


def compute_seam_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
    """Enforce the equality constraint: in each of the three wedges at a seam point, two sheets' spokes coincide."""
    pairs = atoms.skeleton.seam_spokes

    def compute_jacobian() -> list[JacobianBlock]:
        spoke_indices = pairs.repeat(3, axis=0)
        directions = MARGINS.seam_cost * np.tile(np.stack([np.eye(3), -np.eye(3)], axis=1), (len(pairs), 1, 1))
        derivatives = atoms.compute_spoke_derivatives(spoke_indices, directions)
        return [build_jet_block(spoke_indices % atoms.skeleton.site_count, derivatives)]

    mismatch = atoms.spokes[pairs[:, 0]] - atoms.spokes[pairs[:, 1]]
    return Residuals(MARGINS.seam_cost * mismatch.ravel(), compute_jacobian)


def compute_folding_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
    """Keep the length of each boundary triangle positive in every direction of its skeleton triangle."""
    stretches, directions = _get_min_stretch(atoms)
    return _compute_stretch_residuals(atoms, stretches, directions, stretches < MARGINS.stretch, MARGINS.stretch)


def build_stretch_damping_term(initial_atoms: Atoms) -> EnergyTerm:
    """Build a term that resists a change in the stretch of the triangles that are nearly folded in `initial_atoms`.

    The folding penalty has no derivative until it applies, so a Gauss-Newton step would fold some of them.
    """
    initial_stretches, _ = _get_min_stretch(initial_atoms)
    is_damped = (initial_stretches >= MARGINS.stretch) & (initial_stretches < MARGINS.damped_stretch)

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        return _compute_stretch_residuals(atoms, *_get_min_stretch(atoms), is_damped, initial_stretches[is_damped])

    return compute_residuals


def _compute_stretch_residuals(
    atoms: Atoms, stretches: np.ndarray, directions: np.ndarray, is_active: np.ndarray, targets: np.ndarray | float
) -> Residuals:
    """Compare with `targets` those results of `_compute_min_stretch` that the (2, triangles) `is_active` selects."""
    sides, triangles = np.nonzero(is_active)
    active_stretches = stretches[sides, triangles]

    def compute_jacobian() -> list[JacobianBlock]:
        sites = atoms.skeleton.site_triangles[triangles]
        vertices = atoms.skeleton.boundary_triangles[sides, triangles]
        edge_weights = directions[sides, triangles]
        # Weights of the three corners, which give the direction as a unit vector on the skeleton.
        weights = np.column_stack([-edge_weights.sum(axis=1), edge_weights])[..., None]
        weights /= np.linalg.norm((weights * atoms.centers[sites]).sum(axis=1), axis=1)[:, None, None]
        medial_vectors = (weights * atoms.centers[sites]).sum(axis=1, keepdims=True)
        boundary_vectors = (weights * atoms.boundary[vertices]).sum(axis=1, keepdims=True)
        weights *= MARGINS.stretch_cost
        derivatives = np.zeros((*sites.shape, 3, 4))
        derivatives[..., 0, :3] = weights * (boundary_vectors - 2 * active_stretches[:, None, None] * medial_vectors)
        boundary_blocks = atoms.compute_boundary_jacobian(vertices, weights * medial_vectors)
        return [*boundary_blocks, build_jet_block(sites, derivatives)]

    return Residuals(MARGINS.stretch_cost * (active_stretches - targets), compute_jacobian)


def build_wall_gap_term(initial_atoms: Atoms) -> EnergyTerm:
    """Build a term that keeps a gap between parts of one surface that face each other, as across a thin RV cavity."""
    radius_mm = MARGINS.gap_search_radius_mm
    normals = initial_atoms.normals
    # The extra coordinates restrict the search to vertices of the same surface with opposite normals.
    coordinates = np.column_stack([initial_atoms.boundary, 2 * radius_mm * initial_atoms.skeleton.boundary_surfaces])
    scaled_normals = radius_mm / 2 * normals
    tree = KDTree(np.hstack([coordinates, scaled_normals]), leafsize=32, balanced_tree=False)
    distances, nearest = tree.query(np.hstack([coordinates, -scaled_normals]), distance_upper_bound=0.95 * radius_mm)
    paired_vertices = np.flatnonzero(np.isfinite(distances))
    pairs = np.column_stack([paired_vertices, nearest[paired_vertices]])
    pairs = pairs[dot(*normals[pairs.T]) < -0.5]
    gap_directions = (normals[pairs[:, 1]] - normals[pairs[:, 0]]) / 2

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        clearances = dot(gap_directions, atoms.boundary[pairs[:, 0]] - atoms.boundary[pairs[:, 1]]) - MARGINS.gap_mm
        is_active = clearances < 0
        directions = MARGINS.gap_cost * np.stack([gap_directions[is_active], -gap_directions[is_active]], axis=1)
        return Residuals(
            MARGINS.gap_cost * clearances[is_active],
            lambda: atoms.compute_boundary_jacobian(pairs[is_active], directions),
        )

    return compute_residuals


def _get_min_stretch(atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
    if atoms not in _min_stretches_by_atoms:
        _min_stretches_by_atoms[atoms] = _compute_min_stretch(atoms)
    return _min_stretches_by_atoms[atoms]


def _compute_min_stretch(atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
    """Minimize (B x . M x) / (M x . M x), for the edge matrices M of the skeleton and B of the boundary.

    The minimum is the smaller eigenvalue of the map from skeleton to boundary. Where it is positive, so is the
    Jacobian determinant; unlike the determinant, it also detects a patch that is inverted in both directions.

    Returns:
        The (2, triangles) minima by side, and the (2, triangles, 2) minimizers x.
    """
    medial_corners = atoms.centers.take(atoms.skeleton.site_triangles.T, axis=0)
    boundary_corners = atoms.boundary.take(atoms.skeleton.boundary_triangles.transpose(2, 0, 1), axis=0)
    m1, m2 = medial_corners[1:] - medial_corners[0]
    b1, b2 = boundary_corners[1:] - boundary_corners[0]
    # The symmetric matrices [[e, f], [f, g]] of the denominator and [[p, q], [q, r]] of the numerator.
    e, f, g = dot(m1, m1), dot(m1, m2), dot(m2, m2)
    p, q, r = dot(b1, m1), (dot(b1, m2) + dot(b2, m1)) / 2, dot(b2, m2)
    determinants = e * g - f * f
    mean_eigenvalues = (p * g + r * e - 2 * q * f) / (2 * determinants)
    minima = mean_eigenvalues - np.sqrt(np.maximum(mean_eigenvalues**2 - (p * r - q * q) / determinants, 0))
    # The minimizer spans the null space of this singular matrix. Its larger row determines it.
    p, q, r = p - minima * e, q - minima * f, r - minima * g
    return minima, np.stack([np.where(p > r, -q, r), np.where(p > r, p, -q)], axis=-1)
