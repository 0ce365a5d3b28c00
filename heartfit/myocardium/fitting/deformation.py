"""Alternating local search and Bayesian deformation (Sun et al., MICCAI 2010, section 2.5)."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from heartfit.errors import FitError
from heartfit.geometry.arrays import dot
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import JacobianBlock, Variable
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.solver import EnergyTerm, GaussianPrior, Residuals, take_gauss_newton_step
from heartfit.myocardium.cmrep.thickness_prior import ThicknessWeights
from heartfit.myocardium.cmrep.validity import build_stretch_damping_term, build_validity_terms, find_violations
from heartfit.myocardium.fitting.extent import build_apex_term, build_rim_term
from heartfit.myocardium.fitting.initialization import initialize_from_fit
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.probes import Evidence, build_likelihood_term
from heartfit.myocardium.fitting.view_evidence import ViewEvidence

logger = logging.getLogger(__name__)

# An invalid model is moved smoothly toward the nearest valid one, in steps with these weights on the penalties.
REPAIR_PENALTY_WEIGHTS = (3, 5, 8, 12, 20, 30, 30, 30, 30, 30)
REPAIR_DAMPING = 1.0
REPAIR_SMOOTHNESS_WEIGHT = 1.0
# If the repair fails, the fit restarts with the weights of its priors and penalties multiplied by the next factor.
RESTART_WEIGHT_FACTORS = (1, 4, 16, 64, 256)
# A `shift_weight` that keeps the slice shifts practically constant.
FIXED_SHIFT_WEIGHT = 1000
MAX_REPEAT_COUNT = 4


@dataclass(frozen=True)
class DeformationStep:
    """One local search, followed by one Gauss-Newton step.

    Attributes:
        search_radius_mm: How far from the boundary the evidence is searched.
        prior_weight: Weight of the priors, relative to the image.
        penalty_weight: Weight of the validity penalties.
        damping: Added to the diagonal of the normal equations.
    """

    search_radius_mm: float
    prior_weight: float
    penalty_weight: float
    damping: float = 0.02


@dataclass(frozen=True)
class DeformationSchedule:
    """The steps of a fit, and the weights of its terms. A weight of 1 equals an error of 1 mm over 20 mm^2 of boundary.

    Attributes:
        steps: The steps, in order.
        thickness_weights: For the thickness prior.
        area_weight: For non-uniform stretching of the sheets.
        shift_weight: For the deviation of the slice shifts from their initial values.
        rim_weight: For the distance of the rim from the base.
        apex_weight: For a shell that extends beyond its last slice.
        stretch_damping_weight: For a step's change of the triangles that are nearly folded.
        tolerance_mm: The last step is repeated, up to `MAX_REPEAT_COUNT` times, while its full length would displace
            the boundary along its normals by a larger root mean square.
        defers_repair: Whether the caller repairs the model, after it has changed it further.
    """

    steps: tuple[DeformationStep, ...]
    thickness_weights: ThicknessWeights = field(default_factory=ThicknessWeights)
    area_weight: float = 3.0
    shift_weight: float = 2.0
    rim_weight: float = 3.0
    apex_weight: float = 1.0
    stretch_damping_weight: float = 0.0
    tolerance_mm: float = np.inf
    defers_repair: bool = False


def deform_model(
    initial_fit: MedialFit,
    evidence: Evidence,
    priors: MedialPriors,
    schedule: DeformationSchedule,
    views: ViewEvidence | None = None,
) -> MedialFit:
    """Fit the model and the slice shifts to the slices' `evidence` and to `views`.

    The returned model is valid, unless `schedule.defers_repair`.

    Raises:
        FitError: The model is invalid even with the largest weights on the priors.
    """
    extent = initial_fit.extent
    if views:
        extent = replace(extent, valve_depth_mm=views.mitral_depth_mm, apex_depths_mm=views.apex_depths_mm)
        initial_fit = initialize_from_fit(initial_fit, extent)
    constraint_terms = [
        (1.0, priors.compute_rv_wall_residuals),
        (schedule.rim_weight, build_rim_term(extent)),
        *((schedule.apex_weight, build_apex_term(extent, label)) for label in extent.last_slices),
    ]
    prior_terms = [
        *priors.build_thickness_terms(schedule.thickness_weights),
        (schedule.area_weight, priors.compute_area_residuals),
        (schedule.shift_weight, build_shift_term(initial_fit.shifts)),
    ]

    def run_step(fit: MedialFit, step: DeformationStep, weight_factor: float) -> tuple[MedialFit, float]:
        prior_weight = weight_factor * step.prior_weight
        terms = [
            (1.0, build_likelihood_term(evidence(fit.atoms, fit.shifts, step.search_radius_mm))),
            *((prior_weight * weight, term) for weight, term in prior_terms),
            *constraint_terms,
            *build_validity_terms(fit.atoms, weight_factor * step.penalty_weight),
        ]
        if views:
            terms.append((1.0, views.build_term(fit.atoms, extent, step.search_radius_mm)))
        if schedule.stretch_damping_weight:
            terms.append((schedule.stretch_damping_weight, build_stretch_damping_term(fit.atoms)))
        atoms, shifts, step_length = take_gauss_newton_step(
            fit.atoms, fit.shifts, terms, priors.gaussian, prior_weight=prior_weight, damping=step.damping
        )
        return replace(fit, atoms=atoms, shifts=shifts), step_length

    for weight_factor in RESTART_WEIGHT_FACTORS:
        fit = initial_fit
        for step in schedule.steps[:-1]:
            fit, _ = run_step(fit, step, weight_factor)
        for _ in range(1 + MAX_REPEAT_COUNT):
            previous_atoms = fit.atoms
            fit, step_length = run_step(fit, schedule.steps[-1], weight_factor)
            displacements_mm = dot(fit.atoms.boundary - previous_atoms.boundary, previous_atoms.normals)
            if step_length == 0 or np.sqrt(np.mean(displacements_mm**2)) <= step_length * schedule.tolerance_mm:
                break
        if schedule.defers_repair:
            return fit
        if atoms := repair_model(fit.atoms, priors):
            return replace(fit, atoms=atoms)
        logger.info("The model is invalid after a fit with weight_factor=%d", weight_factor)
    raise FitError(
        "No valid model of two ventricles fits here. Check that the image is a short-axis stack, "
        "and that the landmarks are placed correctly."
    )


def repair_model(atoms: Atoms, priors: MedialPriors) -> Atoms | None:
    """Return a valid model near `atoms`, or None if the repair steps do not reach one.

    The likelihood term is omitted: with it, a fold that is removed reappears next to its old position.
    """
    no_shifts = np.zeros((0, 2))
    no_modes = np.zeros((0, atoms.control_points.size))
    for penalty_weight in REPAIR_PENALTY_WEIGHTS:
        violations = find_violations(atoms)
        if not violations:
            return atoms
        logger.debug("Repairing the model with penalty_weight=%d: %s", penalty_weight, "; ".join(violations))
        smoothness_prior = GaussianPrior(atoms.control_points.ravel(), priors.gaussian.regularizer, no_modes)
        atoms, _, _ = take_gauss_newton_step(
            atoms,
            no_shifts,
            build_validity_terms(atoms, penalty_weight),
            smoothness_prior,
            prior_weight=REPAIR_SMOOTHNESS_WEIGHT,
            damping=REPAIR_DAMPING,
        )
    return None


def build_shift_term(initial_shifts: np.ndarray) -> EnergyTerm:
    """Build a term that penalizes the deviation of the slice shifts from (slices, 2) `initial_shifts`."""

    def compute_residuals(atoms: Atoms, shifts: np.ndarray) -> Residuals:
        return Residuals(
            (shifts - initial_shifts).ravel(),
            lambda: [JacobianBlock(Variable.SHIFTS, np.arange(shifts.size), np.ones(shifts.size))],
        )

    return compute_residuals
